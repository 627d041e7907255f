"""Group commit: all writes that arrive during one sync to disk share the next.

The statements run on the event loop's thread, so they need no locks and never fight it for the interpreter. So does
COMMIT while the disk is quick, since handing it to another thread and back takes as long as the sync itself.

A write that fails does so alone. Where its fault shows only later, in a deferred statement, the group is taken back and
run again without deferring. So any write may run twice, and must change nothing outside the store that it cannot undo.
"""

import asyncio
import contextlib
import contextvars
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

from covey.errors import CoveyError, ShuttingDown, StorageFailed, WrongState
from covey_node.clock import Clock, Stint
from covey_node.store import aside, culprits
from covey_node.store.faults import is_disk_fault, is_passing
from covey_node.store.lines import Lines, Write, serving
from covey_node.store.migrate import migrate
from covey_node.store.reserve import reserve_log
from covey_node.store.transaction import CarefulTx, EndCulprit, Reader, Tx
from covey_node.threads import Threads

T = TypeVar("T")
log = logging.getLogger(__name__)

_FEW_WRITES, _SMALL_GROUP, _MAX_GROUP = 8, 32, 128
_GROUP_S = 0.012
_LONG_S, _MOST_REST_S, _BREATH_S = 0.025, 0.1, 0.004
_SCAN_THREADS = 3
_TURNS_OF_A_CALL = 4
_QUICK_SYNC_S = 0.005
_RETRY_S = 1.0
# How long the loop stands still for another program's lock, such as the one that Litestream takes for a moment.
_BUSY_S = 1.0
# `fullfsync` is for macOS, whose plain sync does not reach the disk.
_DURABLE = ("synchronous=FULL", "fullfsync=ON")
# An upgrade's savepoints and sorts grow with the file, so they do not belong in memory.
_AFTER_MIGRATING = ("foreign_keys=ON", "temp_store=MEMORY", "cache_size=-8192")

# sqlite3 searches for an adapter each time that it binds one of these, which takes longer than the binding.
for _type, _as_it_is in ((bytes, bytes), (bool, int), (NoneType, {None: None}.get)):
    sqlite3.register_adapter(_type, _as_it_is)  # type: ignore[arg-type]


class Later(partial[None]):
    """A write's result that answers its caller itself. It is given the future after the commit, and must not fail."""


def _connect(path: Path, *pragmas: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_BUSY_S, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _close_untouched(connection: sqlite3.Connection, path: Path) -> None:
    """The last connection to close folds the write-ahead log into the file, unless it may only read."""
    with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as last:
        last.execute("PRAGMA user_version").fetchone()
        connection.close()


def _attempt_each(tx: Tx, group: list[Write], stint: Stint) -> list[Any]:
    """The result or the refusal of each write for which there is time."""
    results = []
    for _, _, work, done in group:
        try:
            results.append(tx.attempt(work))
        except Exception as error:
            results.append(_after_fault(tx, work, error, posted=done is None))
        stint.count_step()
        if stint.is_over:
            break
    return results


def _after_fault(tx: Tx, work: Callable[[Tx], Any], error: Exception, *, posted: bool) -> Any:
    """A caller is simply told. A posted write has nobody to tell, so what is in its way is set aside."""
    in_the_way = Exception if posted else culprits.Unreadable
    try:
        if culprits.must_pass(tx, error) or not (isinstance(error, in_the_way) and culprits.cleared(tx, error)):
            raise error
        return culprits.insist(tx, work, only=in_the_way)
    except Exception as last:
        if tx.fault or is_disk_fault(last):
            raise
        if is_passing(last):
            return _not_stored(last)
        return aside.keep(aside.failed_step(work, last), tx) if posted else last


def _not_stored(cause: Exception) -> StorageFailed:
    refusal = StorageFailed(f"the node could not store this: {str(cause) or type(cause).__name__}")
    refusal.__cause__ = cause
    return refusal


class Store:
    def __init__(self, path: Path, clock: Clock) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        try:
            self._writer = _connect(path, *_DURABLE)
            migrate(self._writer, path)
            for pragma in _AFTER_MIGRATING:
                self._writer.execute(f"PRAGMA {pragma}")
        except WrongState:
            _close_untouched(self._writer, path)
            raise
        except sqlite3.DatabaseError as error:
            raise StorageFailed(f"{path} cannot be opened: {error}", "Check the disk and the file.") from None
        self._reading = _connect(path, "query_only=ON")
        reserve_log(path)
        self._connect_to_scan = partial(_connect, path, "query_only=ON", "cache_size=-512")
        self._scanning = self._connect_to_scan()
        self._idle_scanners = [self._scanning]
        self._scan_lines = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.reader = Reader(self._reading, self.post)
        # These run at the end of every group, in order, inside its transaction.
        self.before_commit: list[Callable[[Tx], None]] = []
        # These run after a group's own effects.
        self.after_commit: list[Callable[[Tx], None]] = []
        # Each is told how many seconds a commit took to reach the disk.
        self.on_synced: list[Callable[[float], None]] = []
        # Ends a task that is set aside.
        self.end_culprit: EndCulprit = lambda *_: None
        # When a commit last failed, and why, if none has reached the disk since.
        self.failed_at: float | None = None
        self.failure: Exception | None = None
        self._clock = clock
        self._sync_s = self._took_s = 0.0
        self._commit_thread = Threads("covey-commit", 1)
        self._scan_threads = Threads("covey-scan", _SCAN_THREADS)
        self._waiting = Lines()
        self._untouched: set[int] = set()
        self._failed_effects: set[str] = set()
        self._committer: asyncio.Task[None] | None = None
        self._stirred = self._closed = self._retry_set = False

    def write(self, work: Callable[[Tx], T], line: str = "") -> asyncio.Future[T]:
        """Runs `work` all or nothing. Its result or refusal comes after the commit.

        Each line is in order of arrival. By default it is that of the user who is being served.
        """
        done: asyncio.Future[T] = asyncio.Future()
        if self._closed:
            done.set_exception(ShuttingDown("the node is stopping"))
        else:
            self._waiting.add(work, done, line or serving.get())
            if not self._committer:
                self.stir()
        return done

    async def write_until_stored(self, work: Callable[[Tx], T]) -> T:
        """For a fact that nobody would send again, such as the end of a turn. A task in its way is set aside."""
        while True:
            try:
                return await self.write(partial(culprits.insist, work=work))
            except StorageFailed:
                await asyncio.sleep(_RETRY_S)

    def post(self, work: Callable[[Tx], object]) -> None:
        """`write_until_stored` for a caller that does not wait."""
        if not self._closed:
            self._waiting.add(work, None)
            if not self._committer:
                self.stir()

    def rest_s(self, line: str) -> float:
        """How long work of many commits should pause after this one. Another user's call needs several in a row."""
        is_due = self._took_s >= _LONG_S and self._waiting.has_lately_had_another(line)
        return min(2 * self._took_s, _MOST_REST_S) if is_due else 0

    async def settled(self) -> None:
        """Returns when every write so far has been stored or has failed."""
        if not self._closed:
            self._waiting.add_last(lambda _: None, done := asyncio.Future[None]())
            self.stir()
            with contextlib.suppress(CoveyError):
                await done

    def stir(self) -> None:
        """Has the `before_commit` steps run soon, even if nothing is written."""
        self._stirred = True
        if self._committer is None and not self._closed:
            # It works for every writer, so it takes nothing from the context of the one that happened to start it.
            self._committer = asyncio.create_task(self._commit_groups(), context=contextvars.Context())

    async def scan(self, read: Callable[[Reader], T]) -> T:
        """Runs a read that may visit many rows off the event loop. A user has one thread at a time."""
        loop = asyncio.get_running_loop()

        def run() -> T:
            try:
                connection = self._idle_scanners.pop()
            except IndexError:
                connection = self._connect_to_scan()
            try:
                return read(Reader(connection, lambda work: loop.call_soon_threadsafe(self.post, work)))
            finally:
                self._idle_scanners.append(connection)

        async with self._scan_lines[serving.get()]:
            return await loop.run_in_executor(self._scan_threads, run)

    async def close(self) -> None:
        self._closed = True
        if self._committer:
            await self._committer
        self._commit_thread.shutdown()
        self._scan_threads.shutdown()
        for connection in (*self._idle_scanners, self._reading, self._writer):
            connection.close()

    async def _commit_groups(self) -> None:
        try:
            while self._waiting or self._stirred:
                self._stirred, stint = False, Stint(self._clock)
                taken = len(group := self._next_group())
                await self._commit(group)
                stint.count_step()
                # Not after each half of a burst of calls, or the halves would grow together again.
                is_behind = self._stirred or len(group) < min(taken, _FEW_WRITES) or len(self._waiting) > _MAX_GROUP
                if stint.is_over and (is_behind or self._took_s >= _LONG_S):
                    # A mere turn of the loop is too short for gRPC's threads to get the interpreter.
                    await asyncio.sleep(_BREATH_S)
                    continue
                # What the commit set off gets to add its writes to the next group. Under load, so do calls that
                # arrived meanwhile, which take a few turns of the loop to get here.
                for _ in range(_TURNS_OF_A_CALL if len(group) >= _SMALL_GROUP else 1):
                    await asyncio.sleep(0)
        finally:
            self._committer = None

    def _next_group(self) -> list[Write]:
        """A burst of calls is cut in two, so that a caller or a peer can work on one half meanwhile."""
        calls = self._waiting.calls
        size = min(len(self._waiting) - calls + max(calls // 2, _SMALL_GROUP), len(self._waiting), _MAX_GROUP)
        return self._waiting.take(size)

    async def _commit(self, group: list[Write]) -> None:
        began_at = time.monotonic()
        for kind in (Tx, CarefulTx):
            tx = kind(self._writer, self._clock.now(), self.post, self.end_culprit, self._untouched)
            try:
                changes = self._writer.total_changes
                results = self._run(tx, group)
                if self._writer.total_changes == changes:
                    self._writer.commit()
                else:
                    await self._sync()
                    self.failed_at = self.failure = None
                    tx.effects += [partial(listener, self._sync_s) for listener in self.on_synced]
            except Exception as error:
                self._writer.rollback()
                tx.undo()
                tx.release()
                # What follows from a spoilt transaction may hide the fault that spoilt it.
                cause = tx.fault or error
                if kind is CarefulTx or is_passing(cause):
                    self._answer(group, [self._failed(cause)] * len(group))
                    return
            else:
                self._took_s = time.monotonic() - began_at
                self._take_effect(tx)
                self._answer(group, results)
                return

    def _run(self, tx: Tx, group: list[Write]) -> list[Any]:
        self._writer.execute("BEGIN IMMEDIATE")
        results = _attempt_each(tx, group, Stint(self._clock, _GROUP_S))
        self._waiting.cut(group, len(results))
        for step in self.before_commit:
            culprits.as_step(tx, step)
        tx.catch_up()
        return results

    def _take_effect(self, tx: Tx) -> None:
        tx.effects += [partial(step, tx) for step in self.after_commit]
        for effect in tx.effects:
            try:
                effect()
            except Exception as error:
                entry = aside.failed_step(effect, error)
                # Or one that fails after every commit would cause commits without end.
                if entry.name not in self._failed_effects:
                    self._failed_effects.add(entry.name)
                    self.post(partial(aside.keep, entry))
        tx.release()

    def _answer(self, group: list[Write], results: list[Any]) -> None:
        for (_, _, work, done), result in zip(group, results, strict=True):
            if not isinstance(result, Exception):
                if not done or done.cancelled():
                    continue
                if result.__class__ is Later:
                    result(done)
                else:
                    done.set_result(result)
            elif not done:
                self._clock.call_later(_RETRY_S, partial(self.post, work))
            elif not done.cancelled():
                done.set_exception(result)

    async def _sync(self) -> None:
        # On a slow disk, or with a backlog, the loop must get to serve others meanwhile.
        if self._sync_s < _QUICK_SYNC_S and len(self._waiting) <= _SMALL_GROUP:
            self._timed_commit()
        else:
            await asyncio.get_running_loop().run_in_executor(self._commit_thread, self._timed_commit)

    def _timed_commit(self) -> None:
        began = time.monotonic()
        try:
            self._writer.commit()
        finally:
            self._sync_s = time.monotonic() - began

    def _failed(self, error: Exception) -> CoveyError:
        self.failed_at, self.failure = self._clock.now(), error
        if not self._retry_set:
            self._retry_set = True
            self._clock.call_later(_RETRY_S, self._retry)
            log.error("Nothing can be stored: %s", error, exc_info=None if is_passing(error) else error)
        return _not_stored(error)

    def _retry(self) -> None:
        self._retry_set = False
        self.stir()
