"""Covey through `Client.run`: with the worker on the caller's node, and on its peer."""

import contextlib
from collections.abc import AsyncIterator

from benchmarks.load import Load
from benchmarks.nodes import echo_load, mesh
from benchmarks.servers import Servers


@contextlib.asynccontextmanager
async def one_node(servers: Servers) -> AsyncIterator[Load]:
    async with mesh(servers, a=["echo"]) as client:
        yield echo_load(client)


@contextlib.asynccontextmanager
async def two_nodes(servers: Servers) -> AsyncIterator[Load]:
    async with mesh(servers, a=[], b=["echo"]) as client:
        yield echo_load(client)
