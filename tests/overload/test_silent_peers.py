"""A peer that is frozen or dead holds up only the work that needs it."""

import asyncio
import signal

import pytest

from tests.cluster import python_worker, until_linked

ECHO = {"workers": {"echo": python_worker("echo", concurrency=64), "script": python_worker("script")}}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(a={"workers": {"local": python_worker("echo")}}, b=ECHO, c=ECHO)


@pytest.fixture
async def owner(mesh):
    """Of `a`, which is linked to `b` and to `c`, and has not yet noticed that `c` is frozen."""
    a, _, c = mesh
    async with a.client() as owner:
        for peer in "bc":
            await owner.run(f"echo@{peer}", "hello")
        c.process.send_signal(signal.SIGSTOP)
        try:
            yield owner
        finally:
            if c.process.poll() is None:
                c.process.send_signal(signal.SIGCONT)


async def is_linked(owner, name):
    return any(peer.name == name and peer.connected for peer in await owner.peers())


async def test_a_descendant_is_found_without_the_answer_of_a_frozen_peer(owner):
    await owner.run("script@b", "await covey.send('echo@b', 'hi', task_id='child'); return 'sent'")
    # Only all peers together can deny an id, so this call waits for the frozen one. The later one must overtake it.
    denial = asyncio.create_task(owner.get("no-such-task"))
    await owner.status()
    assert (await owner.wait("child")).report == "hi"
    assert not denial.done()
    denial.cancel()


async def test_a_burst_for_a_bare_name_stops_going_to_a_frozen_peer(owner):
    placed = []
    for _ in range(30):
        placed.append(task := await owner.send("echo", "hi"))
        if task.node != "c":
            await owner.wait(task.task_id)
    # What a peer last said of its load may be a quarter of a second old, which can send it a task or two more.
    assert sum(task.node == "c" for task in placed) <= 3


async def test_work_for_others_passes_the_backlog_of_a_frozen_and_then_dead_peer(mesh, owner):
    async def others_work():
        tasks = await asyncio.gather(*(owner.run(worker, "hi") for worker in ["local", "echo@b"] * 25))
        return {task.report for task in tasks} == {"hi"}

    # More than the link's window, and than the sockets take.
    backlog = await asyncio.gather(*(owner.send("script@c", f"return 'late' #{'x' * 1_000_000}") for _ in range(8)))
    assert await others_work()
    assert await is_linked(owner, "c"), "the others had to wait until the frozen peer was given up"
    mesh[2].kill()
    await until_linked(owner, "c", connected=False)
    assert await others_work()
    assert {(await owner.get(task.task_id)).state for task in backlog} == {"queued"}
    await mesh[2].restart()
    assert {(await owner.wait(task.task_id)).report for task in backlog} == {"late"}
