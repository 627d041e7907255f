"""Real nodes on which bubblewrap does not work, as in a container, and what a named user's turn can do there."""

import os
import shlex
import socket
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from covey.shortage import Resource, Shortage
from covey_node.workers.catalog import Catalog
from covey_node.workers.settings import NodeSettings, WorkerSettings
from covey_node.workspaces import levels, sandbox
from covey_node.workspaces.landlock.ruleset import SCOPE_ABI
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement
from tests.checks.parts import acceptance, coder
from tests.cluster import Cluster, Node, until_task
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

SH = {"command": ["sh"], "empty_ok": True, "persistent": False}
ACCOUNTS = {"as it is": (), "not root": ("unshare", "--user", "--map-user=1000", "--map-group=1000")}


def python(code):
    return shlex.join([sys.executable, "-Sc", code])


def dial(address):
    return python(f"import socket; socket.create_connection({address!r})")


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"a page")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", autouse=True)
def landlock():
    abi, why_not = levels.tried_landlock()
    if abi < SCOPE_ABI:
        pytest.skip(why_not or "needs the Landlock of Linux 6.12")


@pytest.fixture(scope="module")
def service():
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_address
        server.shutdown()


@pytest.fixture(scope="module", params=list(ACCOUNTS)[: 1 if os.geteuid() else 2])
def node(request, tmp_path_factory, service):
    folder = tmp_path_factory.mktemp("landlock")
    files = {
        "bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1",
        "account/project/.env": "KEY=secret",
        "account/.gitconfig": "[user]\nname = Owner\n[http]\nextraHeader = Authorization: Bearer secret\n",
        "account/.config/git/config": "[user]\nemail = o@example.com\n[credential]\npassword = secret\n",
        "account/data/open": "open",
        "account/data/keys/key": "secret",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/bwrap").chmod(0o755)
    (folder / "tmp").mkdir()
    workers = {
        "sh": SH | {"readable": ["~/data"], "hidden": ["~/data/keys"]},
        "reaching": SH | {"network": "listed", "reach": ["{}:{}".format(*service)]},
        "host": SH | {"network": "host"},
        "coder": coder(),
    }
    env = {"PATH": f"{folder}/bin:{os.defpath}", "HOME": f"{folder}/account", "TMPDIR": f"{folder}/tmp", "K": "secret"}
    profile = {"name": "unit", "command": [f"! cat {folder}/account/project/.env && grep -x good answer"]}
    node = Node(folder / "home", "a", env=env, cold=True, workers=workers, task_acceptance=acceptance(profile))
    node.wrapper, node.account = ACCOUNTS[request.param], folder / "account"
    (cluster := Cluster(folder)).nodes.append(node)
    node.start()
    with node.blocking() as owner:
        node.alice = owner.add_user("alice")
    yield node
    cluster.close()


@pytest.fixture
async def alice(node):
    async with node.client(node.alice) as alice:
        yield alice


async def allowed(client, *scripts, worker="sh"):
    """Those of the scripts that succeed in one turn."""
    lines = (f"({script}) >/dev/null 2>&1 && echo {at}" for at, script in enumerate(scripts))
    task = await client.run(worker, "\n".join([*lines, "true"]))
    assert task.state == "completed", task.reason
    return [scripts[int(at)] for at in task.report.split()]


async def test_a_turn_reads_only_its_allow_list(node, alice):
    account, home = node.account, node.home
    shown = [f"cat {account}/data/open", "cat ~/data/open", f"ls {account}/data", "cat /etc/passwd", "ls /usr/bin"]
    hidden = [f"cat {account}/{name}" for name in ("project/.env", "data/keys/key")]
    hidden += [f"grep secret {account}/.gitconfig"]
    hidden += [f"cat {home}/owner.credential", f"ls {home}", f"ls {account}", "ls /tmp", "cat /etc/shadow"]
    assert await allowed(alice, *shown, *hidden) == shown


async def test_a_turn_changes_only_its_own_files(node, alice):
    def changes(file):
        commands = ("test -w", "chmod 640", "touch -d @5", 'chown "$(id -u)"', "truncate -s 0", "echo x >>")
        return [*(f"{command} {file}" for command in commands), f"mv {file} $TMPDIR"]

    own = ["touch own; ln -s own link; touch -hd @7 link", *changes("own")]
    own += ["test -w /dev/null", '[ "$(stat -c %a $TMPDIR/own) $(stat -c %Y link)" = "640 7" ]']
    foreign = [*changes(node.account / "data/open"), *changes(node.home / "covey.toml")]
    foreign += [f"ln -s {node.home} out; chmod 755 out", f"ln {node.account}/data/open here"]
    foreign += [python(f"import os; os.fchmod(os.open('{node.account}/data/open', 0), 0)")]
    foreign += [python(f"import os; os.setxattr('{node.home}', 'user.x', b'')")]
    assert await allowed(alice, *own, *foreign) == own


async def test_a_turn_can_neither_look_into_the_node_nor_stop_it(node, alice):
    pid = node.process.pid
    own = ["cat /proc/self/environ", "sleep 9 & prlimit --pid $! --nofile=9 && renice 1 $! && kill $!"]
    own += ["grep 'CapEff:\\s*0*$' /proc/self/status"]
    nodes = [f"cat /proc/{pid}/environ", f": < /proc/{pid}/mem", f"readlink /proc/{pid}/fd/0", f"kill -9 {pid}"]
    nodes += [
        f"prlimit --pid {pid} --core=0",
        f"renice 1 {pid}",
        f"echo 1 > /proc/{pid}/oom_score_adj",
        "kill -9 $PPID",
    ]
    assert await allowed(alice, *own, *nodes) == own


async def test_a_turn_reads_the_command_lines_of_its_own_processes_alone(node, alice):
    first = await alice.send("sh", "exec sh -c 'echo $$; sleep 600; : confidential'")
    pid = int((await until_task(alice, first.task_id, lambda task: task.report.endswith("\n"))).report)
    own = ["grep -q mine /proc/self/cmdline", "grep -q mine /proc/thread-self/cmdline", "cd /proc/self; grep x maps"]
    own += ["sh -c 'ps -e -o args | grep ^sh.*mine; exit'", "grep MemTotal /proc/meminfo", "grep proc /etc/mtab"]
    own += ["grep lo /proc/net/dev", "echo piped | grep piped /proc/self/fd/0", f"grep sh /proc/{pid}/comm"]
    ways = (f"/proc/{pid}", f"/proc/{pid}/task/{pid}", f"/proc/self/../{pid}", f"/proc/self/root/proc/{pid}")
    foreign = [f"grep 'confidentia[l]' {way}/cmdline" for way in ways] + ["ps -e -o args | grep 'confidentia[l]'"]
    foreign += [f"grep . /proc/{node.process.pid}/cmdline", "cat /proc/$PPID/maps", f"cat /proc/{pid}/environ"]
    foreign += [f"cat /proc/self/root{node.home}/owner.credential", f"cat /proc/..{node.home}/owner.credential"]
    assert await allowed(alice, *own, *foreign) == own
    await alice.cancel(first.task_id)
    await alice.wait(first.task_id)


async def test_a_turn_has_shared_memory_of_its_own(node, alice):
    def opens(name, flags):
        return python(f"import os, _posixshmem as m; os.ftruncate(m.shm_open('/{name}', {flags}), 9)")

    with tempfile.NamedTemporaryFile(dir="/dev/shm") as theirs:
        name = os.path.basename(theirs.name)
        own = [opens(f"{name}-own", "os.O_RDWR | os.O_CREAT"), opens(f"{name}-own", "os.O_RDWR")]
        own += [python("import multiprocessing as m; assert m.get_context('spawn').Pool(1).map(abs, [-1]) == [1]")]
        foreign = [opens(name, "os.O_RDWR"), f"cat {theirs.name}", f"echo x >> {theirs.name}", f"rm {theirs.name}"]
        foreign += [f"ln -s {node.home}/owner.credential $TMPDIR/../shm/link; cat /dev/shm/link"]
        assert await allowed(alice, *own, *foreign) == own
    assert not os.path.exists(f"{theirs.name}-own")
    assert await allowed(alice, own[1]) == []


async def test_a_program_that_asks_not_to_be_traced_is_still_served(alice):
    code = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.chmod('.', 0o700); open('/proc/self/maps')"
    assert await allowed(alice, python(code))


async def test_tools_find_their_settings_without_the_secrets(node, alice):
    for script in ("git config --list", f"HOME={node.account} git config --list"):
        task = await alice.run("sh", script)
        assert {"user.name=Owner", "user.email=o@example.com"} <= set(task.report.split())
        assert "secret" not in task.report


async def test_a_turn_has_a_temporary_folder_terminals_and_semaphores(node, alice):
    works = [python("import os, _multiprocessing as m; os.openpty(); m.SemLock(1, 1, 1, f'/{os.getpid()}', True)")]
    works += ['mkdir -p "$TMPDIR/a/b" && chmod 0 "$TMPDIR/a"', "covey task list"]
    assert await allowed(alice, *works) == works
    assert not list((node.account.parent / "tmp").iterdir())
    reason = (await alice.run("sh", "echo > /tmp/out")).reason
    assert "$TMPDIR" in reason and "`writable`" not in reason


async def test_a_turn_reaches_no_socket_of_the_machine_but_what_its_worker_names(node, alice, service):
    with socket.socket(socket.AF_UNIX) as docker, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        docker.bind(path := str(node.account / "data/s"))
        docker.listen()
        datagrams.bind(("127.0.0.1", 0))
        unix = python(f"import socket as s; s.socket(s.AF_UNIX).connect({path!r})")
        udp = python(f"import socket as s; s.socket(type=s.SOCK_DGRAM).sendto(b'x', {datagrams.getsockname()})")
        proxied = 'curl -f --noproxy "" http://{}:{}/'.format(*service)
        tries = unix, udp, dial(service), proxied
        assert await allowed(alice, *tries) == []
        assert await allowed(alice, *tries, worker="reaching") == [dial(service), proxied]
        assert await allowed(alice, *tries, worker="host") == [udp, dial(service), proxied]
    (notice,) = (await alice.run("sh", dial(service))).notices
    assert "`reach`" in notice and f"127.0.0.1:{service[1]}" in notice


async def test_a_turn_reaches_its_own_server_and_not_another_turns(alice):
    code = """import socket, time
server = socket.create_server(('', 0)); port = server.getsockname()[1]
for wait_s in (None, 9):
    socket.create_connection(('127.0.0.1', port), wait_s).send(b'x'); assert server.accept()[0].recv(1) == b'x'
print(port, server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16), flush=True); time.sleep(600)"""
    first = await alice.send("sh", python(code))
    first = await until_task(alice, first.task_id, lambda task: task.report.endswith("\n") or task.reason)
    port, device = first.report.split()
    assert device == r"b'lo\x00'"
    assert await allowed(alice, dial(("127.0.0.1", int(port)))) == []
    await alice.cancel(first.task_id)
    await alice.wait(first.task_id)


async def test_a_worktree_task_is_captured_and_checked(alice, tmp_path):
    task = await alice.run("coder", "echo good > answer; chmod +x answer", **Repo(tmp_path / "repo").worktree)
    assert (task.state, task.verification.label) == ("completed", "verified"), task.reason


def test_the_log_and_doctor_name_the_level_and_the_next_step(node):
    assert "Worker sh runs in a Landlock sandbox. It may be used by anyone in the mesh" in node.log()
    said = " ".join(node.covey("doctor").stdout.split())
    assert "is in force. It does not hold: whether a file exists" in said
    assert "Sandbox: Landlock" in said


@pytest.mark.parametrize(("abi", "level", "unix"), [(2, "partial", True), (4, "partial", True), (6, "landlock", False)])
async def test_an_older_kernel_holds_what_it_can(tmp_path, monkeypatch, service, abi, level, unix):
    monkeypatch.setattr(levels, "bubblewrap_fault", lambda: "There is none.")
    monkeypatch.setattr(levels, "tried_landlock", lambda: (abi, ""))
    (tmp_path / "own").mkdir()
    (tmp_path / "secret").touch()

    async def succeeds(script):
        walls = {"cwd": tmp_path / "own", "env": {"PATH": os.defpath}, "confinement": Confinement((tmp_path / "own",))}
        async with process_tree(["sh", "-c", script], **walls) as process:
            return not await process.wait()

    workers = {"sh": WorkerSettings(command=("sh",)), "narrow": WorkerSettings(command=("sh",), network="none")}
    catalog = Catalog("a", NodeSettings, lambda: workers, folders=None)
    assert catalog.get("narrow").sandbox == ("missing" if level == "partial" else level)
    assert (catalog.get("sh").sandbox, catalog.get("sh").users) == (level, ["owner@a" if unix else "*"])
    assert await succeeds("mkdir a; touch b; mv b a; chmod 600 a/b")
    for script in ("cat ../secret", "chmod 0 ../secret", dial(service), python("import socket as s; s.socket(type=2)")):
        assert not await succeeds(script), script
    assert await succeeds(python("import socket as s; s.socket(s.AF_UNIX)")) == unix


def test_a_worker_that_was_opened_during_a_shortage_closes_when_there_turns_out_to_be_no_sandbox(monkeypatch):
    def short():
        raise Shortage(Resource.PROCESSES)

    monkeypatch.setattr(sandbox, "tried_bubblewrap", short)
    catalog = Catalog("a", NodeSettings, lambda: {"sh": WorkerSettings(command=("sh",))}, folders=None)
    assert catalog.get("sh").users == ["*"]
    monkeypatch.setattr(sandbox, "tried_bubblewrap", lambda: "There is none.")
    monkeypatch.setattr(levels, "tried_landlock", lambda: (0, "Nor is there this."))
    assert (catalog.get("sh").sandbox, catalog.get("sh").users) == ("none", ["owner@a"])
