"""Real node processes for tests, on loopback."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import tomlkit

from covey import BlockingClient, Client
from tests import nursery

ROOT = Path(__file__).parent.parent
SH = {"command": ["sh"], "empty_ok": True, "users": ["*"], "sandbox": "off"}


def python_worker(function, **more):
    """A worker from tests/functions.py, or from `module:name` under tests/."""
    name = function if ":" in function else f"functions:{function}"
    return {"runner": "python", "function": f"tests.{name}", "path": str(ROOT), "persistent": False} | more


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("COVEY_")}


def turn_processes(pid=None):
    """All that runs below a node, but the two processes that fork keepers and porters for all its workers."""
    node, found, shared = psutil.Process(pid), [], []
    for process in node.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if words := process.cmdline():  # One that is exiting has none.
                is_shared = words[-1].endswith(("keeper.py", "porter.py")) and process.ppid() == node.pid
                (shared if is_shared else found).append(process)
    assert len(shared) <= 2
    return found


_ports = iter(range(20_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8 * 1500, 32_000))
# Each test process has a loopback address of its own, so that a killed node finds its ports free again.
_HOST = f"127.{os.getpid() >> 16 & 63 | 64}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"


def free_address():
    for port in _ports:
        with socket.socket() as probe:
            if probe.connect_ex((_HOST, port)):
                return f"{_HOST}:{port}"
    raise RuntimeError("no free port")


class Node:
    # What its command starts with, such as a program that enters a namespace.
    wrapper = ()

    def __init__(self, home, name, env=None, cold=False, python=None, **settings):
        """A `cold` node is started as a user starts one. So is any whose environment Python reads at its start,
        and any that runs, with its commands, on the `python` of another install."""
        self.python = python or sys.executable
        self.cold = cold or bool(python) or any(name.startswith(("PYTHON", "OTEL")) for name in env or ())
        self.home, self.name, self.env, self.process = Path(home), name, env or {}, None
        self.log_file = self.home.with_name(f"{self.home.name}.log")
        self.listen = {door: free_address() for door in ("api", "mesh")} | {"http": "off"} | settings.pop("listen", {})
        settings = {"listen": self.listen, **settings, "node": {"name": name} | settings.get("node", {})}
        self.home.mkdir(parents=True)
        self._first_settings = tomlkit.dumps(settings)
        (self.home / "covey.toml").write_text(self._first_settings)

    def launch(self):
        arguments, env = ["serve", "--home", str(self.home)], clean_environment() | self.env
        with self.log_file.open("a") as log:
            if not (self.cold or self.wrapper):
                self.process = nursery.Forked(arguments, env, log, settings=self._first_settings)
                return
            self.process = subprocess.Popen(
                [*self.wrapper, self.python, "-m", "covey_node", *arguments],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def await_ready(self):
        self.welcome = self.process.stdout.readline()
        assert "is running" in self.welcome, self.log()
        threading.Thread(target=self._drain, args=[self.process.stdout], daemon=True).start()

    def _drain(self, stdout):
        with stdout:
            for line in stdout:
                self.welcome += line

    def start(self):
        self.launch()
        self.await_ready()

    def kill(self, number=signal.SIGKILL):
        """Returns the exit status."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
        return self.process and self.process.wait(60)

    async def restart(self):
        self.kill()
        await asyncio.to_thread(self.start)

    def log(self):
        return self.log_file.read_text()

    def client(self, user=None):
        """The owner's client, or that of a user from `add_user` on any node of the mesh."""
        return Client(credential=user.credential, address=self.listen["api"]) if user else Client(home=self.home)

    def blocking(self):
        return BlockingClient(home=self.home)

    def covey(self, *arguments, input=None, env=None, cwd=None):
        if not (self.cold or input or env):
            return nursery.run(["--home", str(self.home), *map(str, arguments)], clean_environment(), cwd)
        return subprocess.run(
            [self.python, "-m", "covey_node", "--home", self.home, *arguments],
            env=clean_environment() | (env or {}),
            input=input,
            cwd=cwd,
            capture_output=True,
            text=True,
        )


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes = Path(folder), []

    def start(self, **settings_by_name):
        """Starts nodes side by side, each alone: `start(a={"workers": {...}}, b={})`."""
        nodes = [
            Node(self.folder / f"{name}{len(self.nodes)}", name, **dict(s)) for name, s in settings_by_name.items()
        ]
        self.nodes += nodes
        for node in nodes:
            node.launch()
        for node in nodes:
            node.await_ready()
        return nodes

    def node(self, name="a", **settings):
        return self.start(**{name: settings})[0]

    def mesh(self, **settings_by_name):
        """Starts nodes, and joins the others to the first."""
        founder, *others = nodes = self.start(**settings_by_name)
        with founder.blocking() as inviting:
            for node in others:
                with node.blocking() as joining:
                    joining.join(inviting.invite().invite)
        return nodes

    def close(self):
        """No node may have met a fault of its own. A worker's exception is logged as a warning."""
        for node in self.nodes:
            node.kill()
        faults = [node.log() for node in self.nodes if " ERROR " in node.log() and not getattr(node, "may_err", False)]
        assert not faults, "\n".join(faults)


async def until(client, condition):
    """Asks `await condition()` at each change that the client's user can see, and returns its first true answer."""
    revision = ""
    async with asyncio.timeout(60):
        while True:
            revision = await client.wait_for_change(revision)
            if answer := await condition():
                return answer


async def until_task(client, task_id, condition):
    """Waits for a state, given by name, or for any condition on the task."""

    async def holds():
        task = await client.get(task_id)
        return task if (task.state == condition if isinstance(condition, str) else condition(task)) else None

    return await until(client, holds)


def asks(task):
    """Its attention, less the word that its executor is unreachable, which comes and goes with a link."""
    return [need for need in task.attention if need.kind != "unreachable"]


async def until_linked(client, peer, connected=True):
    async def holds():
        return any(p.name == peer and p.connected == connected for p in await client.peers())

    await until(client, holds)
