"""More connections than the node may have files. The clients that matter get through while they are held."""

import asyncio
import contextlib
import resource
import socket
import ssl

import aiohttp
import psutil
import pytest

from covey.errors import LimitExceeded
from covey_node.clock import Clock
from covey_node.membership import crowd
from covey_node.membership.settings import split_address
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.app.in_process import serving
from tests.cluster import SH, Node, free_address, python_worker
from tests.http.web import Web, first, with_http

FILES = 400
# Seven eighths of three quarters.
ROOM = 262
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\0\0\4\1\0\0\0\0"
HALF_A_HELLO = b"\x16\x03\x01\x02\x00\x01"
HALF_A_HEADER = b"GET /healthz HTTP/1.1\r\nHo"
A_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def limited(cluster, name, limits, **settings):
    node = Node(cluster.folder / name, name, **settings)
    node.wrapper = ("sh", "-c", f'{limits} && exec "$@"', "sh")
    cluster.nodes.append(node)
    node.start()
    return node


@pytest.fixture(scope="module")
def node(shared_cluster):
    workers = {"echo": python_worker("echo"), "sh": SH}
    return limited(shared_cluster, "a", f"ulimit -n {FILES}", **with_http(workers=workers))


def trust(node):
    context = ssl.create_default_context(cafile=node.home / "ca.pem")
    context.check_hostname = False
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


@contextlib.contextmanager
def idlers(node, door, says=b"", *, tls=False, count=FILES + 26):
    context = trust(node)
    with contextlib.ExitStack() as held:
        for _ in range(count):
            end = held.enter_context(socket.create_connection(split_address(node.listen[door]), timeout=30))
            # The node may have closed this one already.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                (held.enter_context(context.wrap_socket(end)) if tls else end).sendall(says)
        yield


@pytest.mark.parametrize(
    ("door", "says", "tls"),
    [
        ("api", b"", False),
        ("api", HALF_A_HELLO, False),
        ("api", HTTP2_PREFACE, True),
        ("mesh", b"", False),
        ("http", b"", False),
        ("http", HALF_A_HEADER, False),
        ("http", A_REQUEST, False),
    ],
    ids=["silent at api", "half a hello", "no call", "silent at mesh", "silent at http", "half a header", "no token"],
)
async def test_idle_connections_shut_out_no_client_and_cut_off_none(node, door, says, tls):
    web = Web(node)
    async with node.client() as early, web.events("/v1/events") as events:
        await early.status()
        own = {c.raddr for c in psutil.Process(node.process.pid).net_connections() if c.raddr}
        with idlers(node, door, says, tls=tls):
            async with node.client() as late:
                task = await late.run("sh", "echo through")
            assert task.report == "through\n"
            assert (await web.get("/healthz")).ok
            await first(events, "task", task_id=task.task_id, state="completed")
            left = {c.raddr for c in psutil.Process(node.process.pid).net_connections()}
            assert len(own & left) >= 2


async def test_a_peer_joins_and_keeps_its_link_among_idle_connections(node, cluster):
    other = cluster.node("b", listen={"mesh": "off"})
    async with node.client() as founder, other.client() as joiner:
        with idlers(node, "mesh"):
            await joiner.join((await founder.invite()).invite)
            assert (await joiner.run("echo@a", "before")).report == "before"
        links = node.log().count("Linked to b")
        with idlers(node, "mesh"):
            assert (await joiner.run("echo@a", "after")).report == "after"
        assert node.log().count("Linked to b") == links
        await founder.remove_peer("b")


async def test_a_user_who_has_all_the_room_is_refused_and_makes_way_for_another(node):
    async with node.client() as owner:
        greedy, modest = await owner.add_user("greedy"), await owner.add_user("modest")
    headers, streams = {"Authorization": f"Bearer {greedy.token}"}, []
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        while (answer := await http.get(f"{Web(node).url}/v1/events")).status == 200:
            streams.append(answer)
        assert answer.status == 429
        assert (await answer.json())["details"]["limit"] == "max_connections"
        assert ROOM - 2 <= len(streams) <= ROOM
        async with node.client(greedy) as client:
            with pytest.raises(LimitExceeded, match=f"room for {ROOM} connections"):
                await client.status()
        async with node.client(modest) as client:
            assert (await client.run("echo", "let in")).report == "let in"
        for stream in streams:
            stream.close()
    async with asyncio.timeout(30):
        while (await Web(node, greedy.token).get("/v1/tasks")).status != 200:
            pass


async def test_a_users_connections_have_a_limit_of_their_own_however_many_files_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr(crowd, "MAX_PLAIN", 3)
    monkeypatch.setattr(crowd, "_RECOUNT_AFTER_S", 0)
    node = Node(tmp_path / "a", "a", **with_http(workers={"echo": python_worker("echo")}))
    async with serving(node, Clock()) as (_, owner), contextlib.AsyncExitStack() as held:
        web, other = Web(node), Web(node, (await owner.add_user("other")).token)
        streams = [await held.enter_async_context(web.events("/v1/events")) for _ in range(3)]
        refused = await web.get("/v1/tasks")
        assert (refused.status, refused.json["limit"]) == (429, "max_connections")
        assert (await other.get("/v1/tasks")).status == 200
        task = await owner.run("echo", "still heard")
        for stream in streams:
            await first(stream, "task", task_id=task.task_id, state="completed")
        await held.aclose()
        async with asyncio.timeout(30):
            while (await web.get("/v1/tasks")).status != 200:
                pass


async def test_idle_connections_do_not_shut_https(cluster):
    listen = {"http": free_address(), "http_tls": True}
    node = limited(cluster, "secure", "ulimit -n 128", listen=listen)
    web = Web(node, url=f"https://{listen['http']}", ssl=trust(node))
    for says, tls in ((b"", False), (HALF_A_HELLO, False), (HALF_A_HEADER, True)):
        with idlers(node, "http", says, tls=tls, count=135):
            assert (await web.get("/v1/tasks")).status == 200


async def test_a_node_raises_its_own_limit_but_not_that_of_its_commands(cluster):
    workers = {"plain": SH} | ({} if bubblewrap_fault() else {"boxed": SH | {"sandbox": "strict"}})
    node = limited(cluster, "raised", "ulimit -Sn 200 && ulimit -Hn 900", workers=workers)
    assert resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE) == (900, 900)
    async with node.client() as client:
        for worker in workers:
            assert (await client.run(worker, "ulimit -Sn; ulimit -Hn")).report.split() == ["200", "900"]
