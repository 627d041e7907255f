"""Starts Covey nodes with their defaults, but for free ports and the workers, and joins them."""

import contextlib
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import tomlkit

from benchmarks.load import IN_FLIGHT, Load, async_load
from benchmarks.servers import ROOT, Servers
from covey import Client
from covey_node.home import Home

Workers = Mapping[str, Mapping[str, object]]

_START_TIMEOUT_S = 300


class Node:
    """Made again with the same name, it starts on the same home."""

    def __init__(
        self,
        servers: Servers,
        name: str,
        workers: Workers,
        settings: Mapping[str, Mapping[str, object]] | None = None,
        *,
        python: Path = Path(sys.executable),
        max_files: int = 0,
    ) -> None:
        self.name, self.home, self.python = name, Home(servers.folder / name), python
        tables = {"node": {"name": name}, "listen": dict.fromkeys(("api", "mesh", "http"), "127.0.0.1:0")}
        given = {key: {**tables.get(key, {}), **table} for key, table in (settings or {}).items()}
        self.home.create(tomlkit.dumps({**tables, **given, "workers": workers}))
        self.home.credential_file.unlink(missing_ok=True)
        limited = ("sh", "-c", f'ulimit -n {max_files} && exec "$@"', "sh") if max_files else ()
        self.server = servers.start(*limited, python, "-m", "covey_node", "serve", "--home", self.home.path)

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """The owner's, once the node answers."""
        await self.server.until(self.home.credential_file.exists)
        async with Client(home=self.home.path, connect_timeout_s=_START_TIMEOUT_S) as client:
            await client.status()
            yield client


def python_workers(*functions: str) -> Workers:
    """Each is named for its function in workers.py."""
    common = {"runner": "python", "path": str(ROOT), "persistent": False, "concurrency": IN_FLIGHT}
    return {function: {"function": f"benchmarks.workers:{function}", **common} for function in functions}


def echo_load(client: Client, worker: str = "echo") -> Load:
    async def run(key: str, payload: str) -> str:
        return (await client.run(worker, payload, task_id=key)).report

    return async_load(run)


@contextlib.asynccontextmanager
async def clients_of(nodes: Sequence[Node]) -> AsyncIterator[list[Client]]:
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(node.client()) for node in nodes]


async def join(clients: Sequence[Client]) -> None:
    """Joins the others to the first, and returns when every node can reach every worker."""
    worker_count = sum([len(await client.workers()) for client in clients])
    founder, *others = clients
    for other in others:
        await other.join((await founder.invite()).invite)
    for client in clients:
        revision = await client.wait_for_change()
        while sum(worker.state == "asleep" for worker in await client.workers()) < worker_count:
            revision = await client.wait_for_change(revision)


@contextlib.asynccontextmanager
async def mesh(servers: Servers, **functions_by_node: Sequence[str]) -> AsyncIterator[Client]:
    """Yields the client of the first node."""
    nodes = [Node(servers, name, python_workers(*functions)) for name, functions in functions_by_node.items()]
    async with clients_of(nodes) as clients:
        await join(clients)
        yield clients[0]
