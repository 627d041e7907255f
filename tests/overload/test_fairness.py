"""A full queue and a flood. These tests look at the order of events, never at their times."""

import asyncio
import os

import pytest

from covey.errors import QueueFull
from covey.v1.task_pb2 import TaskSpec
from covey_node.clock import Clock
from covey_node.users.callers import OWNER, Caller
from tests.app.in_process import serving
from tests.cluster import SH, Node, python_worker, until_task

FLOOD = 6
FINITE_SH = SH | {"persistent": False, "concurrency": 8}
WORKERS = {"one": python_worker("script", concurrency=1), "sh": FINITE_SH, "other-sh": FINITE_SH}
FOREVER = {"one": "await asyncio.Event().wait()", "sh": "exec sleep 600"}
QUICK = {"one": "return 'done'", "sh": ":", "other-sh": ":"}


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(workers=WORKERS, node={"max_processes": 1}, tasks={"max_open": FLOOD + 1})


@pytest.fixture
async def users(node):
    async with node.client() as owner:
        first, second = [await owner.add_user(f"user-{os.urandom(4).hex()}") for _ in range(2)]
    async with node.client(first) as alice, node.client(second) as bob:
        yield alice, bob


async def flood(client, worker):
    """Takes the worker's only slot with the task `plug`, and fills the user's queue behind it."""
    await client.send(worker, FOREVER[worker], task_id="plug")
    await until_task(client, "plug", "running")
    return await asyncio.gather(*(client.send(worker, QUICK[worker], task_id=f"flood-{n}") for n in range(FLOOD)))


async def test_a_full_queue_refuses_with_a_retry_hint_and_only_its_own_user(users):
    alice, bob = users
    queued = await flood(alice, "one")
    with pytest.raises(QueueFull) as refused:
        await alice.send("one", QUICK["one"], task_id="late")
    assert refused.value.details["limit"] == "tasks.max_open"
    assert float(refused.value.details["retry_after_s"]) > 0
    assert (await alice.send("one", QUICK["one"], task_id="flood-0")).created_at == queued[0].created_at
    assert (await bob.send("one", QUICK["one"])).state == "queued"
    await alice.cancel("plug")
    await alice.wait("plug")
    assert (await alice.run("one", QUICK["one"], task_id="late")).outcome == "completed"


@pytest.mark.parametrize(("flooded", "wanted"), [("one", "one"), ("sh", "sh"), ("sh", "other-sh")])
async def test_one_users_flood_does_not_starve_another(users, flooded, wanted):
    alice, bob = users
    queued = await flood(alice, flooded)
    late = await bob.send(wanted, QUICK[wanted])
    await alice.cancel("plug")
    late, *ended = await asyncio.gather(bob.wait(late.task_id), *(alice.wait(task.task_id) for task in queued))
    assert {task.outcome for task in [late, *ended]} == {"completed"}
    assert sum(task.started_at < late.started_at for task in ended) <= 1


async def test_a_flood_that_keeps_arriving_does_not_take_each_freed_process_slot(tmp_path):
    node = Node(tmp_path / "a", "a", workers=WORKERS, node={"max_processes": 1})
    async with serving(node, Clock()) as (core, owner):
        await owner.send("sh", FOREVER["sh"], task_id="plug")
        await until_task(owner, "plug", "running")
        await owner.send("other-sh", ":", task_id="waiting")
        store_ending, arrived = core.store.post, []

        def arrive(tx):
            arrived.append(task_id := f"flood-{len(arrived)}")
            core.intake.accept(tx, Caller(OWNER, in_person=True), task_id, TaskSpec(worker="sh", prompt=":"))

        def behind_an_arrival(work):
            # Under a flood, the commit that frees a slot has nearly always just accepted more.
            if len(arrived) < 5:
                core.store.write(arrive)
            store_ending(work)

        core.store.post = behind_an_arrival
        await owner.cancel("plug")
        waiting = await owner.wait("waiting")
        assert waiting.started_at < (await owner.wait("flood-0")).started_at
