"""Two nodes whose commits fail now and then, with refusals in the same groups, still keep every rule."""

import asyncio
import contextlib
import random
import sqlite3
from collections import Counter

import pytest

from covey.errors import NotFound, StorageFailed, TaskIdConflict
from covey_node.clock import Clock
from covey_node.store import database
from tests.app.in_process import serving
from tests.cluster import python_worker, until_linked

starts = Counter()

_REFERRED_TO_BUT_PLAIN = """SELECT task_id FROM tasks WHERE plain AND seq IN (
    SELECT parent FROM tasks UNION SELECT seq FROM tasks WHERE parent UNION SELECT reader FROM inbox
    UNION SELECT task FROM dependencies UNION SELECT needs FROM dependencies
    UNION SELECT task FROM waits UNION SELECT waiter FROM waits
    UNION SELECT task FROM watchers WHERE state IN ('alerted', 'escalated'))"""


async def counted(turn):
    starts[turn.task_id, turn.attempt, turn.number] += 1
    if turn.request == "fail once" and turn.attempt == 1:
        raise ValueError("as asked")
    return turn.request


class HastyClock(Clock):
    """It shortens the pause after a fault."""

    def call_later(self, delay_s, callback):
        return super().call_later(0.01 if delay_s == database._RETRY_S else delay_s, callback)


def fail_some_commits(store, dice, failed):
    sync = store._sync

    async def sometimes():
        if dice.random() >= 0.15:
            return await sync()
        await asyncio.sleep(0)
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_FULL, "SQLITE_FULL"
        failed.append(error)
        raise error

    store._sync = sometimes


async def stored(call, *arguments, **options):
    while True:
        with contextlib.suppress(StorageFailed):
            return await call(*arguments, **options)


async def story(covey, name, dice):
    def worker():
        return dice.choice(["w@a", "w@b"])

    first, kind = worker(), dice.choice(["alone", "after", "follow", "retry", "refused", "cancel"])
    prompt = "fail once" if kind == "retry" else name
    await stored(covey.send, first, prompt, task_id=name)
    last = name
    if kind == "after":
        await stored(covey.send, worker(), prompt, task_id=(last := f"{name}-2"), after=[name])
    elif kind == "follow":
        await stored(covey.follow_up, name, prompt, task_id=(last := f"{name}-2"))
    elif kind == "retry":
        assert (await covey.wait(name)).state == "failed"
        await stored(covey.retry, name, attempt=1)
    elif kind == "refused":
        with pytest.raises(TaskIdConflict):
            await stored(covey.send, first, "other words", task_id=name)
        with pytest.raises(NotFound):
            await stored(covey.send, first, prompt, after=[name, "unknown"])
    elif kind == "cancel":
        await stored(covey.cancel, name)
    task = await covey.wait(last)
    assert (task.state, task.report) == ("completed", prompt) or (kind, task.state) == ("cancel", "cancelled")
    await covey.wait(name)


async def test_no_result_is_lost_and_no_turn_repeated_when_commits_fail(cluster):
    settings = {"workers": {"w": python_worker("store.test_failing_commits:counted", concurrency=4)}}
    a, b = cluster.mesh(a=settings, b=settings)
    a.kill()
    b.kill()
    starts.clear()
    failed = []
    async with serving(a, HastyClock()) as (origin, covey), serving(b, HastyClock()) as (executor, _):
        await until_linked(covey, "b")
        for core in (origin, executor):
            fail_some_commits(core.store, random.Random(core.name), failed)
        async with asyncio.timeout(40):
            for wave in range(2):
                names = [f"t{wave}-{number}" for number in range(50)]
                await asyncio.gather(*(story(covey, name, random.Random(name)) for name in names))
        assert failed
        assert set(starts.values()) == {1}
        assert (await covey.status()).open_watchers == 0
        for core in (origin, executor):
            del core.store._sync
            assert core.store.reader.column(_REFERRED_TO_BUT_PLAIN) == []
        assert not any(origin.lifecycle.open_counts.values())
