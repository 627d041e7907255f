"""Calls that share a commit with a refused one."""

import asyncio

import pytest

from covey.errors import NotFound
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import AttemptRequest, ReadOutputRequest, SendTaskRequest
from covey.words import CancelCause
from covey_node.clock import Clock
from covey_node.tasks import rows
from covey_node.users.callers import OWNER, Caller
from tests.app.in_process import serving
from tests.cluster import Node, python_worker, until_task

CALLER = Caller(OWNER, in_person=True)
QUEUED = SendTaskRequest(task_id="queued", spec=TaskSpec(worker="one", prompt="pass"), wait=True)


@pytest.fixture
async def core(tmp_path):
    """A node with a task that stays queued."""
    node = Node(tmp_path / "a", "a", workers={"one": python_worker("script", persistent=True)})
    async with serving(node, Clock()) as (core, client):
        await client.send("one", "await asyncio.Event().wait()", task_id="blocker")
        await client.send("one", "pass", task_id="queued")
        await until_task(client, "blocker", "running")
        yield core


def refuse(tx):
    raise NotFound("no")


async def in_one_commit(core, first, *works):
    """Makes a call, and has the writes follow its own in the same group."""
    calling = asyncio.ensure_future(first)
    await asyncio.sleep(0)
    await asyncio.gather(*map(core.store.write, works), return_exceptions=True)
    return await asyncio.wait_for(calling, 10)


def cancel_queued(core):
    return lambda tx: core.stopping.stop(tx, rows.require(tx, OWNER, "queued"), CancelCause.ASKED)


async def test_a_repeated_send_sees_the_ending_that_shared_its_commit(core):
    repeat = core.operations.call(CALLER, "SendTask", QUEUED)
    assert (await in_one_commit(core, repeat, refuse, cancel_queued(core))).task.state == "cancelled"


async def test_a_follower_sees_the_ending_that_shared_a_commit_with_an_earlier_change(core):
    def save(tx):
        core.lifecycle.save(tx, rows.require(tx, OWNER, "queued"))

    following = core.operations.call(CALLER, "ReadOutput", ReadOutputRequest(task_id="queued", wait=True))
    assert (await in_one_commit(core, following, save, refuse, cancel_queued(core))).done


async def test_no_caller_is_told_of_a_change_that_was_rolled_back(core):
    def cancel_then_refuse(tx):
        cancel_queued(core)(tx)
        refuse(tx)

    repeat = core.operations.call(CALLER, "SendTask", SendTaskRequest(task_id="queued", spec=QUEUED.spec))
    assert (await in_one_commit(core, repeat, cancel_then_refuse)).task.state == "queued"


async def test_a_cancel_of_a_task_that_is_just_being_pruned_cannot_hit_the_next_one(core):
    def replace(tx):
        tx.run("DELETE FROM tasks WHERE task_id = 'queued'")
        core.intake.accept(tx, Caller("bob"), "bobs", QUEUED.spec)

    await core.store.write(cancel_queued(core))
    cancelling = asyncio.ensure_future(core.operations.call(CALLER, "CancelTask", AttemptRequest(task_id="queued")))
    await core.store.write(replace)
    with pytest.raises(NotFound):
        await cancelling
    assert rows.require(core.store.reader, "bob", "bobs").task.state == "queued"
