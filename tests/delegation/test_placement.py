import asyncio
from collections import Counter

import pytest

from covey.errors import TaskIdConflict, UnknownWorker
from covey.ids import new_id
from tests.app.kit import Gate, PlainPeer, until_held
from tests.cluster import SH, until_linked


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"rook": SH | {"role": "coder"}, "pool": SH | {"persistent": False, "concurrency": 2}}
    return shared_cluster.mesh(
        a={},
        b={"workers": workers},
        c={
            "workers": workers | {"wren": SH | {"role": "critic", "labels": {"os": "x"}}},
            "node": {"labels": {"gpu": "1"}},
        },
    )


@pytest.fixture
def user(mesh):
    with mesh[0].blocking() as owner:
        return owner.add_user(new_id())


@pytest.fixture
async def client(mesh, user):
    async with mesh[0].client(user) as client:
        yield client


async def test_every_worker_of_the_mesh_is_listed_with_handle_role_and_state(client, tmp_path):
    gate = Gate(tmp_path)
    task = await client.send("rook@b", gate.wait)
    await until_held(client, task.task_id)
    listed = {worker.handle: (worker.role, worker.state) for worker in await client.workers()}
    gate.open()
    await client.wait(task.task_id)
    assert listed == {
        "pool@b": ("", "asleep"),
        "rook@b": ("coder", "busy"),
        "pool@c": ("", "asleep"),
        "rook@c": ("coder", "asleep"),
        "wren@c": ("critic", "asleep"),
    }


async def test_a_role_or_labels_choose_the_worker(client):
    by_role, by_labels = (
        await client.run("critic", "true"),
        await client.run("", "true", labels={"os": "x", "gpu": "1"}),
    )
    assert [(task.worker, task.node) for task in (by_role, by_labels)] == [("wren", "c")] * 2
    assert (await client.run("coder", "true", labels={"gpu": "1"})).node == "c"
    with pytest.raises(UnknownWorker, match="gpu=2"):
        await client.send("coder", "true", labels={"gpu": "2"})


@pytest.mark.parametrize(("busy", "free"), ["bc", "cb"])
async def test_a_bare_name_goes_to_the_least_busy_match(mesh, client, tmp_path, busy, free):
    gate = Gate(tmp_path)
    async with mesh[1].client() as other:
        blocker = await other.send(f"rook@{busy}", gate.wait)
        await until_held(other, blocker.task_id)
        await client.workers()
        placed = await client.send("rook", "true")
        gate.open()
        await asyncio.gather(other.wait(blocker.task_id), client.wait(placed.task_id))
    assert placed.node == free


async def test_a_burst_is_spread_evenly(client, tmp_path):
    gate = Gate(tmp_path)
    tasks = await asyncio.gather(*(client.send("pool", gate.wait) for _ in range(4)))
    gate.open(4)
    await asyncio.gather(*(client.wait(task.task_id) for task in tasks))
    assert Counter(task.node for task in tasks) == {"b": 2, "c": 2}


async def test_a_session_begun_through_another_member_wins_over_a_free_worker(mesh, user, client, tmp_path):
    gate = Gate(tmp_path)
    await PlainPeer.enrolled(mesh[0], "other", user.name).enqueue(mesh[2], user.name, gate.wait, worker="rook")
    await client.workers()
    placed = [await client.send(target, "true") for target in ("rook", "coder")]
    gate.open()
    # A role asks for no session.
    assert [(await client.wait(task.task_id)).node for task in placed] == ["c", "b"]


async def test_a_task_is_placed_once_and_a_node_that_is_down_is_passed_over(mesh, client):
    first = await client.run("pool", "true", task_id="placed")
    await client.run(f"rook@{first.node}", "true")
    down, up = mesh[1:] if first.node == "b" else mesh[:0:-1]
    down.kill()
    await until_linked(client, down.name, connected=False)
    assert await client.send("pool", "true", task_id="placed") == first
    with pytest.raises(TaskIdConflict):
        await client.send(f"pool@{first.node}", "true", task_id="placed")
    assert {(await client.run("pool", "true")).node for _ in range(3)} == {up.name}
    with_session = await client.send("rook", "true")
    assert (with_session.node, with_session.reason_code) == (down.name, "in_outbox")
    await down.restart()
    await client.wait(with_session.task_id)
