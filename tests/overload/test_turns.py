"""In the store, one user's backlog of writes or scans is not ahead of another's."""

import asyncio
import itertools
import threading
import time

import pytest

from covey_node.clock import Clock
from covey_node.store.database import Store
from covey_node.store.lines import serving


class WorkedClock(Clock):
    worked = 0.0

    def worked_s(self):
        return self.worked


@pytest.fixture
async def store(tmp_path):
    store = Store(tmp_path / "covey.db", WorkedClock())
    yield store
    await store.close()


async def test_a_write_passes_another_users_backlog_and_each_line_keeps_its_order(store):
    ran = []
    flood = [store.write(lambda _, number=number: ran.append(number), "ada") for number in range(2000)]
    await flood[0]
    before = len(ran)
    await asyncio.gather(store.write(lambda _: ran.append("node")), store.write(lambda _: ran.append("bob"), "bob"))
    assert ran.index("node") < ran.index("bob") <= before + 3 < 1000
    await store.settled()
    assert [entry for entry in ran if isinstance(entry, int)] == list(range(2000))


async def test_a_group_of_heavy_writes_is_cut_and_the_loop_turns_between_its_parts(store):
    ran = []

    def heavy(tx):
        store._clock.worked += 0.008
        ran.append(tx)

    written, seen = asyncio.gather(*(store.write(heavy) for _ in range(100))), set()
    while not written.done():
        seen.add(len(ran))
        await asyncio.sleep(0)
    assert [len(list(group)) for _, group in itertools.groupby(ran)] == [2] * 50
    assert seen >= set(range(2, 100, 2))


async def test_long_work_rests_after_a_long_commit_only_beside_another_user(store):
    def slow(tx):
        time.sleep(0.03)

    await store.write(slow, "ada")
    assert store.rest_s("ada") == 0
    await store.write(slow, "bob")
    assert store.rest_s("ada") > 0


async def test_a_scan_does_not_wait_for_another_users_scans(store):
    free = threading.Event()
    serving.set("ada")
    slow = asyncio.gather(*(store.scan(lambda _: free.wait(60)) for _ in range(10)))
    serving.set("bob")
    await asyncio.sleep(0)
    try:
        async with asyncio.timeout(30):
            assert await store.scan(lambda db: db.one("SELECT count(*) FROM tasks")) == (0,)
    finally:
        free.set()
    assert all(await slow)
