"""Covey through `Client.run`: with the worker on the caller's node, and on its peer."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

from benchmarks.load import Load, System, async_load
from benchmarks.nodes import mesh
from benchmarks.servers import Servers


@contextlib.asynccontextmanager
async def _start(functions_by_node: Mapping[str, Sequence[str]], servers: Servers) -> AsyncIterator[Load]:
    async with mesh(servers, functions_by_node) as client:

        async def run(key: str, payload: str) -> str:
            return (await client.run("echo", payload, task_id=key)).report

        yield async_load(run)


SYSTEMS = [
    System("Covey, one node", partial(_start, {"a": ["echo"]})),
    System("Covey, across two nodes", partial(_start, {"a": [], "b": ["echo"]})),
]
