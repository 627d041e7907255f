"""Nodes that only dial out."""

import pytest

from covey.errors import NoRoute
from tests.cluster import SH


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    laptop = {"listen": {"mesh": "off"}, "workers": {"sh": SH}}
    return shared_cluster.mesh(hub={"workers": {"sh": SH}}, one=laptop, two=laptop)


async def test_a_node_with_its_mesh_listener_off_both_sends_and_takes_work(mesh):
    hub, one, _ = mesh
    async with hub.client() as at_hub, one.client() as at_one:
        assert "mesh" not in (await at_one.status()).listeners
        assert (await at_one.run("sh@hub", "echo sent")).report == "sent\n"
        assert (await at_hub.run("sh@one", "echo taken")).report == "taken\n"


async def test_between_two_such_nodes_the_answer_is_no_route(mesh):
    async with mesh[1].client() as at_one:
        with pytest.raises(NoRoute):
            await at_one.send("sh@two", "true", task_id="nowhere")
        assert "nowhere" not in [task.task_id for task in (await at_one.list_tasks()).tasks]
        assert [peer.reason[:8] for peer in await at_one.peers() if peer.name == "two"] == ["no_route"]


async def test_two_such_nodes_list_each_others_workers_as_unreachable(mesh):
    async with mesh[0].client() as at_hub, mesh[1].client() as at_one:
        await at_hub.workers()
        states = {worker.handle: worker.state for worker in await at_one.workers()}
        assert (states["sh@hub"], states["sh@two"]) == ("asleep", "unreachable")
