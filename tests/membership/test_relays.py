"""Nodes that only dial out, or whose addresses lead nowhere, and the members that relay for them."""

import asyncio
import contextlib
import random
import signal

import psutil
import pytest

from covey.errors import NoRoute
from covey.limits import MIB
from covey.v1.task_service_pb2 import TaskReply, WaitTaskRequest
from covey_node.clock import Clock
from covey_node.users.callers import OWNER, Caller
from tests.app.in_process import serving
from tests.cluster import SH, Cluster, free_address, until, until_linked, until_task
from tests.dashboard.browser import Tab, text_of
from tests.worktrees.repos import SANDBOXED_SH, Repo

LAPTOP = {"listen": {"mesh": "off"}, "workers": {"sh": SH, "boxed": SANDBOXED_SH}}


async def until_peer(client, name, condition):
    async def holds():
        return next((peer for peer in await client.peers() if peer.name == name and condition(peer)), None)

    return await until(client, holds)


async def until_through(client, name, relay):
    await until_peer(client, name, lambda peer: peer.connected and peer.relay == relay)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    """Their homes are longer than the path of a socket may be."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster") / ("long " * 30).strip())
    with_dashboard = LAPTOP | {"listen": {"mesh": "off", "http": free_address()}}
    yield cluster.mesh(hub={"workers": {"sh": SH}}, one=with_dashboard, two=LAPTOP)
    cluster.close()


async def test_a_node_with_its_mesh_listener_off_both_sends_and_takes_work(mesh):
    hub, one, _ = mesh
    async with hub.client() as at_hub, one.client() as at_one:
        assert "mesh" not in (await at_one.status()).listeners
        assert (await at_one.run("sh@hub", "echo sent")).report == "sent\n"
        assert (await at_hub.run("sh@one", "echo taken")).report == "taken\n"


async def test_two_such_nodes_share_work_through_a_third_and_open_no_port(mesh):
    hub, one, two = mesh
    async with hub.client() as at_hub, one.client() as at_one, two.client() as at_two:
        assert (await at_two.run("sh@one", "echo back", task_id="relayed")).report == "back\n"
        assert (await at_one.run("sh@two", "echo there")).report == "there\n"
        assert {peer.name: peer.relay for peer in await at_one.peers()} == {"hub": "", "two": "hub"}
        assert {worker.state for worker in await at_one.workers()} == {"asleep"}
        assert "relayed" not in [task.task_id for task in (await at_hub.list_tasks()).tasks]
    for node in (one, two):
        listening = [end for end in psutil.Process(node.process.pid).net_connections() if end.status == "LISTEN"]
        assert {"{}:{}".format(*end.laddr).removeprefix("::ffff:") for end in listening} == set(
            node.listen.values()
        ) - {"off"}
    assert not (hub.home / "sockets").exists()


async def test_the_list_of_peers_doctor_and_the_map_show_the_way(mesh):
    async with (tab := Tab(mesh[1])).session:
        await tab.sign_in((mesh[1].home / "owner.token").read_text().strip())
        assert "Through hub : two" in text_of(await tab.page(""))
    assert ["two", "connected", "through", "hub"] in [
        line.split()[:4] for line in mesh[1].covey("peer", "list").stdout.splitlines()
    ]
    assert "is linked through hub" in mesh[1].covey("doctor").stdout


@pytest.mark.parametrize(("origin", "executor"), [(1, 2), (2, 1)])
async def test_bundles_go_both_ways_through_the_relay_and_no_sandbox_sees_the_sockets(mesh, tmp_path, origin, executor):
    repo, far = Repo(tmp_path / "repo", {"a": "a"}), mesh[executor]
    repo.commit({"big": random.Random(origin).randbytes(3 * MIB)})
    script = f"cat big big > twice; head -c {2 * MIB} /dev/urandom > new"
    async with mesh[origin].client() as client:
        task = await client.run(f"boxed@{far.name}", f"{script}; ls '{far.home}/sockets' 2>&1 || :", **repo.worktree)
    assert repo.git("cat-file", "-s", f"{task.worktree.branch}:twice") == str(6 * MIB)
    assert any((far.home / "sockets").iterdir()) and "No such file" in task.report


async def test_a_relay_may_decline_and_work_waits_until_it_no_longer_does(mesh):
    hub, one, _ = mesh
    async with hub.client() as at_hub, one.client() as at_one:
        await at_hub.configure({"mesh.relay": False})
        await until_peer(at_one, "two", lambda peer: "hub declines to relay: its `mesh.relay` is off" in peer.reason)
        task = await at_one.send("sh@two", "echo waited")
        await at_hub.configure({"mesh.relay": True})
        assert (await at_one.wait(task.task_id)).report == "waited\n"


async def test_a_relay_that_declines_dies_or_is_removed_is_replaced_and_nothing_runs_twice(cluster, tmp_path):
    off = {"mesh": {"relay": False}}
    founder, first, second, one, two = cluster.mesh(founder=off, first={}, second=off, one=LAPTOP, two=LAPTOP)
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    async with founder.client() as at_founder, one.client() as at_one, two.client() as at_two:
        await until_through(at_one, "two", "first")
        held = await at_one.send("sh@two", f"echo held >> {runs}; until [ -e {gate} ]; do sleep 0.05; done")
        await until_task(at_one, held.task_id, "running")
        # What is sent now goes into the relay, and dies with it.
        first.process.send_signal(signal.SIGSTOP)
        lost = await at_one.send("sh@two", f"echo lost >> {runs}")
        gate.touch()
        async with second.client() as at_second:
            await at_second.configure({"mesh.relay": True})
        first.kill()
        assert [(await at_one.wait(task.task_id)).state for task in (held, lost)] == ["completed"] * 2
        assert runs.read_text() == "held\nlost\n"
        await until_through(at_one, "two", "second")

        await at_founder.configure({"mesh.relay": True})
        await at_founder.remove_peer("second")
        await until_through(at_one, "two", "founder")
        await two.restart()
        assert (await at_one.run("sh@two", "echo again")).report == "again\n"
        await at_founder.remove_peer("two")
        await until_linked(at_two, "one", connected=False)


class Gate:
    """Stands at a node's advertised address. Until it is opened it is a black hole."""

    def __init__(self, target):
        self.target, self.opened = target, asyncio.Event()

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await self.opened.wait()
            their_reader, their_writer = await asyncio.open_connection(*self.target.split(":"))
            await asyncio.gather(self._pump(reader, their_writer), self._pump(their_reader, writer))

    async def _pump(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)


async def test_a_direct_link_takes_over_from_a_relayed_one_and_loses_no_call(cluster, tmp_path):
    hub, one, two = cluster.mesh(hub={}, one=LAPTOP, two=LAPTOP)
    gate, front, finish = Gate(free_address()), free_address(), tmp_path / "finish"
    one.kill()
    async with await asyncio.start_server(gate.serve, *front.split(":")), two.client() as at_two:
        await at_two.configure({"listen.mesh": gate.target, "listen.advertise": front})
        async with hub.client() as at_hub:
            await until_peer(at_hub, "two", lambda peer: peer.address == front)
        async with serving(one, Clock()) as (core, at_one):
            await until_through(at_one, "two", "hub")
            relayed = core.mesh.links.get("two")
            task = await at_one.send("sh@two", f"until [ -e {finish} ]; do sleep 0.05; done; echo done")
            await until_task(at_one, task.task_id, "running")
            request = WaitTaskRequest(task_id=task.task_id, timeout_s=60)
            call = core.forwarding.call(Caller(OWNER, in_person=True), "two", "WaitTask", request, TaskReply)
            waiting = asyncio.ensure_future(call)
            gate.opened.set()
            await until_through(at_one, "two", "")
            await until_through(at_two, "one", "")
            assert (await at_one.run("boxed@two", "echo direct")).report == "direct\n"
            assert not (waiting.done() or relayed.closed.is_set())
            finish.touch()
            assert (await waiting).task.report == "done\n"
            await relayed.closed.wait()
            assert not core.mesh.links.get("two").relay
        two.kill()


async def test_with_no_member_that_listens_the_answer_is_no_route(cluster):
    a, _ = cluster.mesh(a={}, b=LAPTOP)
    async with a.client() as at_a:
        await at_a.configure({"listen.mesh": "off"})
        await until_linked(at_a, "b", connected=False)
        with pytest.raises(NoRoute):
            await at_a.send("sh@b", "true", task_id="nowhere")
        assert not (await at_a.list_tasks()).tasks
        assert [peer.reason[:8] for peer in await at_a.peers()] == ["no_route"]
