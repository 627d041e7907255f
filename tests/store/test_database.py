import asyncio
import contextlib
import errno
import itertools
import sqlite3
import threading
import time

import pytest

from covey.errors import NotFound, ShuttingDown, StorageFailed, WrongState
from covey_node.clock import Clock
from covey_node.store.database import Store
from covey_node.store.migrate import FORMAT_VERSION


class HastyClock(Clock):
    def call_later(self, delay_s, callback):
        return super().call_later(delay_s / 100, callback)


@pytest.fixture
async def store(tmp_path):
    store = Store(tmp_path / "covey.db", HastyClock())
    await store.write(lambda tx: tx.run("CREATE TABLE notes (text TEXT)"))
    yield store
    await store.close()


def note(text):
    return lambda tx: tx.run("INSERT INTO notes VALUES (?)", text).lastrowid


def notes(store):
    return store.reader.column("SELECT text FROM notes ORDER BY rowid")


def limit_pages(count):
    return lambda tx: tx.one(f"PRAGMA max_page_count = {count}")


async def test_every_commit_is_synced_to_a_write_ahead_log(store):
    modes = await store.write(lambda tx: (*tx.one("PRAGMA journal_mode"), *tx.one("PRAGMA synchronous")))
    assert modes == ("wal", 2)


async def test_writes_that_arrive_together_share_one_commit_in_their_order(store):
    commits = []
    store.before_commit.append(commits.append)
    texts = [str(number) for number in range(30)]
    assert await asyncio.gather(*(store.write(note(text)) for text in texts)) == list(range(1, 31))
    assert (len(commits), notes(store)) == (1, texts)


@pytest.mark.parametrize(("writes", "first_groups"), [(64, [32, 32]), (1000, [128, 128, 128, 128])])
async def test_a_burst_of_writes_is_cut_into_bounded_groups(store, writes, first_groups):
    stored = [0]
    store.before_commit.append(lambda tx: stored.append(tx.one("SELECT count(*) FROM notes")[0]))
    await asyncio.gather(*(store.write(note("x")) for _ in range(writes)))
    assert [after - before for before, after in itertools.pairwise(stored)][:4] == first_groups
    assert len(notes(store)) == writes


def bottomless(tx):
    tx.defer("INSERT INTO notes VALUES ('deep')")
    tx.attempt(bottomless)


def raising(error):
    def work(tx, *_):
        raise error

    return work


def aside_names(store):
    return store.reader.column("SELECT name FROM set_aside")


@pytest.mark.parametrize(
    ("culprit", "fault"),
    [
        (lambda tx: tx.defer("INSERT INTO nowhere VALUES (1)"), sqlite3.OperationalError),
        (lambda tx: tx.defer("INSERT INTO notes VALUES (?)", "half a pair: \ud83d"), UnicodeEncodeError),
        (lambda tx: tx.defer("INSERT INTO notes VALUES (?)", 2**64), OverflowError),
        (lambda tx: tx.defer_row(1, "UPDATE notes SET text = ? WHERE rowid = ?", ("x",), (99,)), AssertionError),
        (lambda tx: (note("half")(tx), tx.on_rollback(lambda: 1 / 0), {}["key"]), KeyError),
        (bottomless, RecursionError),
        (raising(MemoryError()), StorageFailed),
        (raising(OSError(errno.EMFILE, "Too many open files")), StorageFailed),
    ],
)
async def test_a_write_that_fails_does_so_alone_even_if_another_meets_its_fault(store, culprit, fault):
    def careless(tx):
        tx.after_commit(lambda: told.append("once"))
        with contextlib.suppress(Exception):
            tx.one("SELECT 1")

    told, group = [], [note("first"), culprit, careless, note("last")]
    results = await asyncio.gather(*map(store.write, group), return_exceptions=True)
    assert [type(result) for result in results] == [int, fault, type(None), int]
    assert (notes(store), told, store.failed_at) == (["first", "last"], ["once"], None)


@pytest.mark.parametrize("steps", ["before_commit", "after_commit", "on_synced"])
async def test_a_step_that_always_fails_is_named_and_stops_no_write(store, steps):
    getattr(store, steps).append(raising(ValueError()))
    assert [await store.write(note(text)) for text in ("first", "second")] == [1, 2]
    await store.settled()
    assert (notes(store), aside_names(store)) == (["first", "second"], ["raising.work"])


async def test_a_posted_write_outlasts_a_shortage_and_is_named_if_it_can_never_be_made(store):
    def short_once(tx):
        if not tries.append(tx) and len(tries) == 1:
            raise MemoryError
        note("in the end")(tx)
        tx.after_commit(stored.set)

    tries, stored = [], asyncio.Event()
    store.post(short_once)
    store.post(raising(ValueError()))
    await stored.wait()
    assert (notes(store), aside_names(store)) == (["in the end"], ["raising.work"])


async def test_after_a_slow_sync_the_loop_does_not_wait_for_the_next(store):
    class SlowDisk:
        def __getattr__(self, name):
            return getattr(writer, name)

        def commit(self):
            threads.append(threading.current_thread())
            time.sleep(0.01)
            writer.commit()

    writer, store._writer, threads = store._writer, SlowDisk(), []
    await store.write(note("slow"))
    await store.write(note("next"))
    assert threads[-1] is not threading.current_thread()
    assert notes(store) == ["slow", "next"]


async def test_nothing_is_seen_or_said_before_its_commit(store):
    seen = {}

    def work(tx):
        note("news")(tx)
        seen["during"] = notes(store)
        tx.after_commit(lambda: seen.update(effect=notes(store)))

    await store.write(work)
    assert seen == {"during": [], "effect": ["news"]}


async def test_a_refused_write_is_undone_alone_and_its_group_is_stored(store):
    events = []

    def refused(tx):
        note("refused")(tx)
        tx.after_commit(lambda: events.append("told"))
        tx.on_rollback(lambda: events.append("first undone"))
        tx.on_rollback(lambda: events.append("second undone"))
        raise NotFound("no")

    def kept(tx):
        tx.on_rollback(lambda: events.append("wrongly undone"))
        return note("before")(tx)

    answers = await asyncio.gather(*map(store.write, (kept, refused, note("after"))), return_exceptions=True)
    assert isinstance(answers[1], NotFound)
    assert notes(store) == ["before", "after"]
    assert events == ["second undone", "first undone"]


async def test_a_full_disk_refuses_the_whole_group_and_the_store_goes_on(store):
    events = []

    def small(tx):
        note("small")(tx)
        tx.after_commit(lambda: events.append("told"))
        tx.on_rollback(lambda: events.append("undone"))

    await store.write(limit_pages(1))
    answers = await asyncio.gather(store.write(small), store.write(note("x" * 100_000)), return_exceptions=True)
    assert [type(answer) for answer in answers] == [StorageFailed, StorageFailed]
    assert (notes(store), events) == ([], ["undone"])
    await store.write(small)
    assert notes(store) == ["small"]


async def test_a_fact_that_nobody_would_send_again_is_stored_once_there_is_room(store):
    failed = asyncio.Event()

    def large(tx):
        tx.on_rollback(failed.set)
        note("x" * 100_000)(tx)

    await store.write(limit_pages(1))
    storing = asyncio.create_task(store.write_until_stored(large))
    await failed.wait()
    await store.write_until_stored(limit_pages(100_000))
    await storing
    assert len(notes(store)) == 1


async def test_a_write_is_stored_although_its_caller_has_gone(store):
    store.write(note("abandoned")).cancel()
    await store.write(note("next"))
    assert notes(store) == ["abandoned", "next"]


async def test_closing_stores_what_was_waiting_and_refuses_the_rest(tmp_path, store):
    waiting = store.write(note("last"))
    await store.close()
    assert await waiting == 1
    with pytest.raises(ShuttingDown):
        await store.write(note("late"))
    with contextlib.closing(sqlite3.connect(tmp_path / "covey.db")) as db:
        assert db.execute("SELECT text FROM notes").fetchall() == [("last",)]


def test_a_file_from_a_newer_covey_is_refused_and_left_as_it_is(tmp_path):
    path = tmp_path / "covey.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(WrongState, match="newer Covey"):
        Store(path, Clock())
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_named(tmp_path):
    (path := tmp_path / "covey.db").write_text("not a database " * 100)
    with pytest.raises(StorageFailed, match=r"covey\.db cannot be opened"):
        Store(path, Clock())
