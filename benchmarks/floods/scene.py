"""What a flood is, and what it is given: a node, the flooding user's client, and the other user."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.load import require
from benchmarks.nodes import Node, Workers, python_workers
from benchmarks.servers import ROOT, Servers
from covey import Client

MAX_FILES = 1024
OTHERS_WORKER = "bystander"

_SAMPLE_S = 0.1


@dataclass(frozen=True)
class Flood:
    # For `--flood`.
    name: str
    title: str
    # It floods inside `scene.measured()`, and checks its own results with `require`.
    run: Callable[["Scene"], Awaitable[None]]
    workers: Workers = field(default_factory=dict)
    # Further tables of covey.toml.
    settings: Mapping[str, Mapping[str, object]] = field(default_factory=dict)


@dataclass
class Figures:
    longest_wait_s: float = 0
    calls: int = 0
    took_s: float = 0
    peak_mb: float = 0
    family_mb: float = 0


@dataclass
class Scene:
    servers: Servers
    node: Node
    # That of the flooding user, who owns the node.
    client: Client
    # The addresses of `api`, `mesh` and `http`.
    listeners: Mapping[str, str]
    url: str
    scale: float
    figures: Figures

    def scaled(self, count: int) -> int:
        """The count itself, but few in a smoke run."""
        return max(int(count * self.scale), min(count, 2))

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.node.home.token_file.read_text().strip()}"}

    def other_node(self, name: str, workers: Workers) -> Node:
        return Node(self.servers, name, workers, python=self.node.python, max_files=MAX_FILES)

    @contextlib.asynccontextmanager
    async def measured(self, worker: str = OTHERS_WORKER) -> AsyncIterator[None]:
        """Throughout the block, another process sends small tasks to `worker` as another user. Enter it once."""
        user, loop = await self.client.add_user("bystander"), asyncio.get_running_loop()
        other = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.floods.bystander", self.url, self.node.home.ca_file, worker),
            cwd=ROOT,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        assert other.stdin
        assert other.stdout
        other.stdin.write(f"{user.credential}\n".encode())
        require(await other.stdout.readline() == b"ready\n", "the other user could not begin")
        began_at, sampling = loop.time(), asyncio.create_task(self._sample())
        try:
            yield
        finally:
            sampling.cancel()
            self.figures.took_s, self.figures.peak_mb = loop.time() - began_at, self.node.server.peak_mb()
            self.figures.family_mb = max(self.figures.family_mb, self.figures.peak_mb)
            other.stdin.close()
            said = json.loads(await other.stdout.read())
            await other.wait()
            self.figures.longest_wait_s, self.figures.calls = said["longest_wait_s"], said["calls"]
        require(not said["faults"], f"calls of the other user failed: {said['faults'][:3]}")

    async def _sample(self) -> None:
        while True:
            with contextlib.suppress(psutil.Error):
                self.figures.family_mb = max(self.figures.family_mb, self.node.server.resident_mb())
            await asyncio.sleep(_SAMPLE_S)


@contextlib.asynccontextmanager
async def staged(servers: Servers, flood: Flood, python: Path, scale: float, figures: Figures) -> AsyncIterator[Scene]:
    workers = {OTHERS_WORKER: python_workers("echo")["echo"], **flood.workers}
    node = Node(servers, "a", workers, flood.settings, python=python, max_files=MAX_FILES)
    async with node.client() as client:
        listeners = dict((await client.status()).listeners)
        scheme = "https" if flood.settings.get("listen", {}).get("http_tls") else "http"
        yield Scene(servers, node, client, listeners, f"{scheme}://{listeners['http']}", scale, figures)
