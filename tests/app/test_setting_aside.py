"""A task, a record or a step that fails for good is set aside and named, and all other work goes on."""

import contextlib
import sqlite3

import pytest
from google.protobuf.empty_pb2 import Empty

from covey.errors import NotFound
from covey_node.clock import Clock
from covey_node.workers import turns
from tests.app.in_process import serving
from tests.checks.parts import acceptance, coder
from tests.cluster import Node, python_worker, until_task

HANG = "await asyncio.Event().wait()"
GARBAGE = b"\xff\xff damaged"
WORKERS = {"one": python_worker("script", concurrency=1), "many": python_worker("script", concurrency=8)}


def raises(tx):
    raise ValueError("poison")


def recurses(tx):
    tx.attempt(recurses)


def defers_what_cannot_be_encoded(tx):
    tx.defer("INSERT INTO free_time_turns VALUES (?, 0)", "\ud83d")


def poison(hooks, fault=raises, when=lambda task: task.task_id == "bad"):
    """Returns what takes the poison out again."""

    def listener(tx, row):
        if when(row.task):
            fault(tx)

    for listeners in (hooks.all, hooks.for_plain):
        listeners.insert(0, listener)
    return lambda: [listeners.remove(listener) for listeners in (hooks.all, hooks.for_plain)]


async def named(covey):
    return {(entry.kind, entry.name) for entry in (await covey.status()).set_aside}


def sql(node, statement, *values):
    with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db, db:
        return db.execute(statement, values).fetchall()


async def ending(covey, task_id):
    task = await covey.wait(task_id, timeout_s=30)
    return task.state, task.reason_code


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "a", "a", workers=WORKERS)


@pytest.mark.parametrize("fault", [raises, recurses, defers_what_cannot_be_encoded])
async def test_a_task_that_fails_wherever_it_is_touched_takes_no_other_with_it(node, fault):
    async with serving(node, Clock()) as (core, covey):
        for moment in ("released", "moved", "saved", "ended"):
            head, bad, good, after = (f"{name}-{moment}" for name in ("head", "bad", "good", "after"))
            await covey.send("one", HANG, task_id=head)
            for task_id, needs in ((bad, head), (good, head), (after, bad)):
                await covey.send("many", "return 'Done.'", task_id=task_id, after_any=[needs])
            await until_task(covey, head, "running")
            cure = poison(getattr(core.lifecycle, moment), fault, lambda task, bad=bad: task.task_id == bad)
            await covey.cancel(head)
            assert [await ending(covey, task_id) for task_id in (head, good, after, bad)] == [
                ("cancelled", "asked"),
                ("completed", ""),
                ("completed", ""),
                ("interrupted", "set_aside"),
            ]
            (entry,) = (await covey.status()).set_aside
            assert (entry.name, f"covey task retry {bad}" in entry.remedy) == (bad, True)
            cure()
            await covey.retry(bad)
            assert (await ending(covey, bad), await named(covey)) == (("completed", ""), set())
        assert not any(core.lifecycle.open_counts.values()) and not core.dispatcher.active


async def test_a_running_task_that_is_set_aside_gives_up_its_worker(node):
    async with serving(node, Clock()) as (_, covey):
        await covey.send("one", HANG, task_id="bad")
        await until_task(covey, "bad", "running")
        sql(node, "UPDATE tasks SET record = ?", GARBAGE)
        assert (await covey.get("bad")).reason_code == "unreadable"
        assert (await covey.run("one", "return 'Next.'")).report == "Next."
        assert await ending(covey, "bad") == ("interrupted", "unreadable")


async def test_a_user_is_told_of_their_own_alone_and_the_owner_of_all(node):
    async with serving(node, Clock()) as (core, owner):
        poison(core.lifecycle.moved)
        async with node.client(await owner.add_user("al")) as al, node.client(await owner.add_user("bo")) as bo:
            await al.run("many", "return 'Done.'", task_id="bad")
            assert [await named(each) for each in (al, bo, owner)] == [{("task", "bad")}, set(), {("task", "bad")}]
            await bo.call("DismissSetAside", Empty(), Empty)
            assert await named(al)


@pytest.mark.parametrize("error", [ValueError("poison"), NotFound("poison")], ids=["a_fault", "a_refusal"])
async def test_a_task_whose_turn_cannot_begin_keeps_no_other_from_its_worker(node, monkeypatch, error):
    def brief(tx, row, *more, brief=turns.brief):
        if row.task.task_id == "bad":
            raise error
        return brief(tx, row, *more)

    monkeypatch.setattr(turns, "brief", brief)
    async with serving(node, Clock()) as (_, covey):
        for task_id in ("bad", "good"):
            await covey.send("one", "return 'Done.'", task_id=task_id)
        assert [await ending(covey, name) for name in ("good", "bad")] == [
            ("completed", ""),
            ("interrupted", "set_aside"),
        ]
        assert await named(covey) == {("task", "bad")}


async def test_a_damaged_inbox_entry_or_earlier_attempt_is_named_and_its_task_goes_on(node):
    async with serving(node, Clock()) as (_, covey):
        await covey.run("one", "return 'RESULT: failed'", task_id="first")
        await covey.wait((await covey.retry("first")).task_id)
        await covey.send("one", HANG, task_id="head")
        await until_task(covey, "head", "running")
        await covey.follow_up("first", "return turn.prompt", task_id="second")
        assert sql(node, "UPDATE inbox SET entry = ? RETURNING 1", GARBAGE)
        assert sql(node, "UPDATE attempts SET record = ? RETURNING 1", GARBAGE)
        await covey.cancel("head")
        assert "cannot be read" in (await covey.wait("second", timeout_s=30)).report
        (earlier,) = (await covey.get("first", with_attempts=True)).earlier_attempts
        assert (earlier.attempt, earlier.reason_code) == (1, "unreadable")
        await covey.run("one", "return 'Stored by now.'")
        assert await named(covey) == {("record", "inbox entry of second"), ("record", "attempt 1 of first")}


async def test_a_damaged_decision_is_listed_and_the_same_files_are_judged_anew(tmp_path):
    profile = {"name": "unit", "roles": ["coder"], "command": ["false"], "attempts": 1}
    node = Node(tmp_path / "a", "a", workers={"coder": coder()}, task_acceptance=acceptance(profile))
    async with serving(node, Clock()) as (_, covey):
        await covey.run("coder", "touch file", task_id="first")
        sql(node, "UPDATE decisions SET record = ?", GARBAGE)
        (decision,) = await covey.checks.decisions("first")
        assert (await covey.run("coder", "touch file")).reason_code == "exit_status"
        assert await named(covey) == {("record", f"decision {decision.id}")}
