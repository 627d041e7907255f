"""Starting a node, changing its settings, and stopping it."""

import asyncio
import signal
import socket
import stat

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from covey import Client
from covey.errors import InvalidSettings, PermissionDenied, ShuttingDown, UnknownWorker
from covey_node.config import Settings
from tests.app.kit import Gate, Runs, call, until_held
from tests.cluster import SH, Node, free_address, until


@pytest.fixture(scope="module")
def fresh(shared_cluster):
    """A node whose home did not exist. Only its ports and name are given, by the environment."""
    node = Node(shared_cluster.folder / "fresh", "a", cold=True)
    (node.home / "covey.toml").unlink()
    node.home.rmdir()
    node.env = {"COVEY_NODE__NAME": "a", **{f"COVEY_LISTEN__{door.upper()}": at for door, at in node.listen.items()}}
    shared_cluster.nodes.append(node)
    node.start()
    return node


async def health(node):
    trust = grpc.ssl_channel_credentials((node.home / "ca.pem").read_bytes())
    path = "/grpc.health.v1.Health/Check"
    return (await call(node.listen["api"], trust, path, HealthCheckRequest(), HealthCheckResponse)).status


async def test_the_first_start_makes_a_private_home_and_says_what_to_try(fresh):
    async with fresh.client() as owner:
        assert (await owner.run("shell", "echo hello")).report == "hello\n"
    modes = {name: stat.S_IMODE((fresh.home / name).stat().st_mode) for name in (".", "covey.db", "owner.credential")}
    assert modes == {".": 0o700, "covey.db": 0o600, "owner.credential": 0o600}
    assert (fresh.home / "covey.toml").read_text().startswith("# ")
    for said in (fresh.listen["api"], fresh.listen["mesh"], 'task send shell "echo hello" --wait'):
        assert said in fresh.welcome
    assert "Worker shell runs " in fresh.log()
    assert "It may be used by owner@a, never through a peer" in fresh.log()


async def test_the_first_shell_is_for_the_owner_alone(fresh):
    async with fresh.client() as owner, fresh.client(await owner.add_user("root", admin=True)) as admin:
        with pytest.raises(PermissionDenied):
            await admin.send("shell", "true")


def test_a_node_listens_on_loopback_until_told_otherwise():
    listen = Settings().listen
    assert (listen.api, listen.mesh, listen.http) == ("127.0.0.1:7400", "127.0.0.1:7401", "127.0.0.1:18800")


def test_a_second_node_on_the_same_home_exits_with_the_reason(fresh):
    second = fresh.covey("serve", env=fresh.env)
    assert second.returncode == 1
    assert f"another node (process {fresh.process.pid}) is already running" in second.stderr


def test_a_second_node_on_the_same_port_exits_with_the_reason(fresh, tmp_path):
    second = Node(tmp_path / "b", "b", listen={"api": fresh.listen["api"]}).covey("serve")
    assert second.returncode == 1
    assert f"listen.api: cannot listen on {fresh.listen['api']}: Address already in use" in second.stderr


def test_faulty_settings_stop_the_start_and_name_the_nearest_right_key(tmp_path):
    started = Node(tmp_path / "b", "b", node={"sandbx": "off", "max_processes": 0}, taks={"keep_days": 1}).covey(
        "serve"
    )
    assert started.returncode == 1
    for named in ("node.sandbx", "sandbox", "node.max_processes", "taks", "tasks"):
        assert named in started.stderr


async def test_a_worker_is_added_and_removed_without_a_restart(fresh):
    async with fresh.client() as owner:
        await owner.configure({"workers.late": {"command": ["cat"]}})
        assert (await owner.run("late", "here")).report == "here"
        await owner.configure({"workers.late": None})
        with pytest.raises(UnknownWorker):
            await owner.send("late", "gone")


async def test_a_bad_edit_leaves_the_file_and_the_running_settings(fresh):
    file = fresh.home / "covey.toml"
    async with fresh.client() as owner:
        before, written = await owner.settings(), file.read_text()
        with pytest.raises(InvalidSettings, match=r"node\.max_processes"):
            await owner.configure({"tasks.timeout_s": 5, "node.max_processes": -1})
        assert file.read_text() == written
        file.write_text(written + "[workers.broken\n")
        with pytest.raises(InvalidSettings):
            await owner.configure({})
        file.write_text(written)
        assert await owner.settings() == before


async def test_sighup_puts_an_edit_by_hand_in_force(fresh):
    with (fresh.home / "covey.toml").open("a") as file:
        file.write('\n[workers.by_hand]\ncommand = ["cat"]\n')
    async with fresh.client() as owner:

        async def listed():
            return "by_hand" in [worker.name for worker in await owner.workers()]

        fresh.process.send_signal(signal.SIGHUP)
        await until(owner, listed)
        assert (await owner.run("by_hand", "read")).report == "read"


async def test_a_listener_moves_at_once_and_stays_if_the_new_port_is_taken(cluster):
    node, new = cluster.node(workers={"sh": SH}), free_address()
    host, port = new.split(":")
    async with node.client() as owner:
        with socket.create_server((host, int(port))), pytest.raises(InvalidSettings, match="cannot listen"):
            await owner.configure({"listen.api": new})
        assert await health(node) == HealthCheckResponse.SERVING
        await owner.configure({"listen.api": new})
    async with node.client() as owner:
        assert (await owner.status()).listeners["api"] == new


async def test_sigterm_takes_no_work_lets_turns_finish_and_keeps_the_queue(cluster, tmp_path):
    node, gate, runs = cluster.node(workers={"sh": SH}, node={"shutdown_grace_s": 600}), Gate(tmp_path), Runs(tmp_path)
    async with Client(home=node.home, connect_timeout_s=0) as owner:
        await owner.send("sh", f"{gate.wait}; echo done", task_id="finishing")
        await owner.send("sh", runs.note, task_id="queued")
        await until_held(owner, "finishing")
        node.process.send_signal(signal.SIGTERM)
        while await health(node) == HealthCheckResponse.SERVING:
            pass
        with pytest.raises(ShuttingDown):
            await owner.send("sh", "true")
        gate.open()
        assert await asyncio.to_thread(node.process.wait) == 0
        assert runs.order() == []

        await node.restart()
        assert (await owner.wait("finishing")).report == "held\ndone\n"
        assert (await owner.wait("queued")).state == "completed"


async def test_a_turn_that_outlasts_the_grace_is_interrupted_and_its_origin_is_told(cluster, tmp_path):
    a, b = cluster.mesh(a={}, b={"workers": {"sh": SH}, "node": {"shutdown_grace_s": 0.1}})
    async with a.client() as owner:
        await owner.send("sh@b", Gate(tmp_path).wait, task_id="slow")
        await until_held(owner, "slow")
        processes = psutil.Process(b.process.pid).children(recursive=True)
        assert b.kill(signal.SIGTERM) == 0
        task = await owner.wait("slow")
    assert (task.state, task.cancel_cause, task.report) == ("interrupted", "shutdown", "held\n")
    assert processes
    assert not [process for process in processes if process.is_running() and process.name() == "sh"]
