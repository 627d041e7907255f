"""Starts Covey nodes with their defaults, but for free ports and the workers, and joins them."""

import contextlib
import sys
from collections.abc import AsyncIterator, Mapping, Sequence

import tomlkit

from benchmarks.servers import ROOT, Servers
from covey import Client

_START_TIMEOUT_S = 60
_CONCURRENCY = 64


@contextlib.asynccontextmanager
async def mesh(servers: Servers, functions_by_node: Mapping[str, Sequence[str]]) -> AsyncIterator[Client]:
    """Each worker is named for its function in workers.py. Yields the client of the first node's owner."""
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for name, functions in functions_by_node.items():
            (home := servers.folder / name).mkdir()
            settings = {
                "node": {"name": name},
                "listen": dict.fromkeys(("api", "mesh", "http"), "127.0.0.1:0"),
                "workers": {function: _worker(function) for function in functions},
            }
            (home / "covey.toml").write_text(tomlkit.dumps(settings))
            servers.start(sys.executable, "-m", "covey_node", "serve", "--home", home)
            clients.append(await stack.enter_async_context(Client(home=home, connect_timeout_s=_START_TIMEOUT_S)))
        first, *others = clients
        for other in others:
            await other.join((await first.invite()).invite)
        revision = await first.wait_for_change()
        while sum(w.state == "asleep" for w in await first.workers()) < sum(map(len, functions_by_node.values())):
            revision = await first.wait_for_change(revision)
        yield first


def _worker(function: str) -> Mapping[str, object]:
    return {
        "runner": "python",
        "function": f"benchmarks.workers:{function}",
        "path": str(ROOT),
        "persistent": False,
        "concurrency": _CONCURRENCY,
    }
