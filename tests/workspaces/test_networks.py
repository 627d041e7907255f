"""What turns, setups and checks on a real node reach of the servers that the test has started."""

import asyncio
import base64
import contextlib
import ctypes
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from threading import Thread, get_native_id
from types import SimpleNamespace

import pytest

from covey_node.workspaces.network.gateway import PROXY_PORT
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.checks.parts import acceptance, coder
from tests.cluster import Node, free_address
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.skipif(bool(bubblewrap_fault()), reason="needs bubblewrap")

_CLONE_NEWNET = 0x40000000
PYTHON = f"{shlex.quote(sys.executable)} -ISc"
GET = """import sys, urllib.request
for url in sys.argv[1:]:
    try: print(urllib.request.urlopen(url).read().decode())
    except OSError as error: print(getattr(error, "code", "nothing"))"""

DEV_ADDRESS = free_address()
SERVE = f"""import http.server as h, os
server = h.HTTPServer(("{DEV_ADDRESS.replace(":", '", ')}), h.SimpleHTTPRequestHandler)
os.fork() or server.serve_forever()"""
# Returns once it serves the working folder, or has failed to.
DEV_SERVER = f"{PYTHON} {shlex.quote(SERVE)} >/dev/null 2>&1"


def get(*places):
    return f"{PYTHON} {shlex.quote(GET)} " + " ".join(f"http://{place}/" for place in places)


class Hello(BaseHTTPRequestHandler):
    uploads, proxy_logins = SimpleQueue(), []

    def do_GET(self):
        self.proxy_logins.extend(self.headers.get_all("proxy-authorization", ()))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")

    def do_PUT(self):
        self.uploads.put(sum(map(len, iter(lambda: self.rfile.read(512), b""))))


def serving(host, port=0):
    server = ThreadingHTTPServer((host, port), Hello)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server


@pytest.fixture(scope="module")
def service():
    """The address of one of the owner's services on loopback."""
    with serving("127.0.0.1") as server:
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def node(shared_cluster, service):
    workers = {
        "sh": SANDBOXED_SH,
        "prepared": SANDBOXED_SH | {"setup": f"{get(service)} > seen"},
        "listing": SANDBOXED_SH | {"network": "listed", "reach": [service.replace("127.0.0.1", "localhost")]},
        "model": SANDBOXED_SH | {"network": "none", "env": {"OPENAI_BASE_URL": f"http://{service}/v1"}},
        "sealed": SANDBOXED_SH | {"network": "none", "reach": [service], "env": {"API_URL": "http://$COVEY_TASK_ID"}},
        "cloning": SANDBOXED_SH | {"setup": "no_proxy=* " + get("203.0.113.7") + "; false", "reach": ["[ff02::1]:80"]},
        "open": SANDBOXED_SH | {"network": "host"},
        "coder": coder(),
        "designer": coder("designer"),
    }
    profile = {"name": "page", "roles": ["coder"], "command": [f"{get(service)} | grep hello"], "attempts": 1}
    look = f"{DEV_SERVER}; no_proxy=* {get(DEV_ADDRESS).removesuffix('/')}/page | grep hello"
    served = {"name": "served", "roles": ["designer"], "command": [look], "attempts": 1}
    return shared_cluster.node(workers=workers, task_acceptance=acceptance(profile, served))


@pytest.fixture
async def owner(node):
    async with node.client() as owner:
        yield owner


def refusals(task):
    return [notice.rpartition(" ")[2].strip('"') for notice in task.notices if "`reach`" in notice]


async def test_a_service_on_the_owners_loopback_is_out_of_reach_and_the_task_says_how_to_allow_it(owner, service):
    task = await owner.run("sh", f"{get(service, service)}; no_proxy= NO_PROXY= {get(service)}")
    assert (task.report.split(), refusals(task)) == (["nothing", "nothing", "403"], [service])


async def test_so_it_is_for_a_setup_and_a_check(owner, service, tmp_path):
    repo = Repo(tmp_path / "site", {"page": ""})
    prepared = await owner.run("prepared", "cat seen", worktree=True, repository=repo.path)
    assert (prepared.report, refusals(prepared)) == ("nothing\n", [service])
    checked = await owner.run("coder", "echo broken > page", worktree=True, repository=repo.path)
    assert (checked.state, refusals(checked)) == ("failed", [service])


@pytest.mark.parametrize(
    ("worker", "seen"), {"listing": "hello", "model": "hello", "open": "hello", "sealed": "nothing"}.items()
)
async def test_the_owners_settings_open_a_way(owner, service, worker, seen):
    assert (await owner.run(worker, get(service))).report.strip() == seen


async def test_a_setup_that_fails_for_going_past_the_proxy_is_told_so(owner, tmp_path):
    task = await owner.run("cloning", "true", worktree=True, repository=Repo(tmp_path / "site").path)
    assert (task.reason_code, refusals(task)) == ("setup_failed", ["ADDRESS:PORT"])


async def test_a_refusal_is_noticed_after_many_other_connections(owner, service):
    """More than the kernel keeps for the node. After each batch the script waits until the node has had its turn."""
    script = f"""import socket, time
server = socket.create_server(("127.0.0.1", 3000))
for _ in range(12):
    for _ in range(50): socket.create_connection(server.getsockname()).close(), server.accept()[0].close()
    time.sleep(0.02)
    (proxy := socket.create_connection(("127.0.0.1", {PROXY_PORT}))).sendall(b"?\\r\\n\\r\\n"), proxy.recv(1)"""
    assert refusals(await owner.run("sh", f"{PYTHON} {shlex.quote(script)}; {get(service)}")) == [service]


async def test_what_a_command_sent_just_before_it_ended_arrives_whole(owner, service):
    script = f"""import os, socket
out = socket.create_connection({tuple(service.split(":"))})
out.sendall(b"PUT / HTTP/1.0\\r\\n\\r\\n" + bytes(30_000_000))
os._exit(0)"""
    assert (await owner.run("listing", f"{PYTHON} {shlex.quote(script)}")).state == "completed"
    assert await asyncio.to_thread(Hello.uploads.get, timeout=60) == 30_000_000


async def test_the_node_logs_in_to_a_proxy_that_only_a_settings_file_names(cluster, service, tmp_path):
    (tmp_path / ".npmrc").write_text(f"proxy=http://me:hunter2@{service}\n")
    unset = dict.fromkeys((name for name in os.environ if name.lower().endswith("_proxy")), "")
    node = cluster.node(workers={"sh": SANDBOXED_SH}, env={"HOME": str(tmp_path)} | unset)
    async with node.client() as owner:
        task = await owner.run("sh", f"{get('203.0.113.7')}; env | cat - ~/.npmrc | grep hunter2; true")
    assert (task.report, Hello.proxy_logins) == ("hello\n", [f"Basic {base64.b64encode(b'me:hunter2').decode()}"])


async def test_a_tasks_own_server_answers_at_any_loopback_address(owner):
    task = await owner.run("sh", f"touch page; {DEV_SERVER}; curl -fsS http://{DEV_ADDRESS}/ | grep -c page")
    assert (task.report, refusals(task)) == ("1\n", [])


async def test_covey_works_in_a_turn_with_no_network(owner):
    assert "sealed" in (await owner.run("sealed", "covey worker list")).report


async def test_two_tasks_use_the_same_port_and_the_machines_too(owner, service):
    script = f"""import os, socket, time
socket.socket().connect_ex(place := ("127.0.0.1", {service.partition(":")[2]}))
with socket.create_server(place), socket.create_connection(place):
    open(os.environ["COVEY_TASK_ID"] + ".up", "w")
    while not all(os.path.exists(name + ".up") for name in "ab"): time.sleep(0.01)"""
    tasks = await asyncio.gather(
        *(owner.run("sh", f"{PYTHON} {shlex.quote(script)}", task_id=name, timeout_s=30) for name in "ab")
    )
    assert [(task.state, refusals(task)) for task in tasks] == [("completed", [])] * 2


async def test_a_check_is_not_answered_by_another_tasks_server(owner, tmp_path):
    repo = Repo(tmp_path / "site", {"page": "hello"})
    other = await owner.send("sh", f"{DEV_SERVER}; echo up; sleep 600", **repo.worktree)
    async with contextlib.aclosing(owner.follow(other.task_id)) as output:
        assert "up" in await anext(output)
    tasks = [await owner.run("designer", f"echo {page} > page", **repo.worktree) for page in ("broken", "hello again")]
    await owner.cancel(other.task_id)
    assert [task.verification.label == "verified" for task in tasks] == [False, True]


@pytest.mark.skipif(bool(os.geteuid()), reason="network namespaces need root")
def test_by_default_the_public_internet_is_reached_and_nothing_else(cluster):
    public, private, database, own = "203.0.113.7", "10.9.0.7", "10.9.0.8", "203.0.113.1"

    def enter_a_new_network(commands):
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
        subprocess.run(["ip", "-batch", "-"], input=f"link set lo up\n{commands}", text=True, check=True)

    def on_the_machine(world_thread):
        card = f"link add out type veth peer name in netns {world_thread}\nlink set out up\n"
        enter_a_new_network(f"{card}address add {own}/24 dev out\nroute add default dev out")

    def in_the_world():
        addresses = "".join(f"address add {each}/32 dev in\n" for each in (public, private, database))
        subprocess.run(["ip", "-batch", "-"], input=f"link set in up\n{addresses}route add default dev in", text=True)
        return serving("0.0.0.0", 80)

    with ThreadPoolExecutor(1) as world, ThreadPoolExecutor(1) as machine:
        world.submit(enter_a_new_network, "").result()
        machine.submit(on_the_machine, world.submit(get_native_id).result()).result()
        servers = [world.submit(in_the_world).result(), machine.submit(serving, own, 80).result()]
        node = Node(
            cluster.folder / "lent", "lent", cold=True, workers={"sh": SANDBOXED_SH | {"reach": [f"{database}:80"]}}
        )
        cluster.nodes.append(node)
        machine.submit(node.start).result()
        script = f"{get(public, private, own)}; no_proxy=* {get(public, database)}; exit 1"
        task = json.loads(machine.submit(node.covey, "--json", "task", "send", "sh", script, "--wait").result().stdout)
        for server in servers:
            server.shutdown()
            server.server_close()
    assert task["report"].split() == ["hello", "403", "403", "nothing", "hello"]
    assert refusals(SimpleNamespace(**task)) == [f"{private}:80", f"{own}:80", "ADDRESS:PORT"]
