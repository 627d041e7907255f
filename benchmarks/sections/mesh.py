"""A mesh of many real nodes: how it forms, what it costs idle, what a busy node broadcasts, and all-to-all work."""

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass

from benchmarks import traffic
from benchmarks.load import IN_FLIGHT, Load, async_load, require, tasks_per_s
from benchmarks.nodes import Node, clients_of, echo_load, join, python_workers
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import Client

_CHANGES = 5


@dataclass(frozen=True)
class Usage:
    """Of one node, in a second. Bytes and packets are those that it sends to its peers."""

    cores: float
    sent_bytes: float
    sent_packets: float


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    for _ in range(sizes.long_rounds):
        with fresh_servers() as servers:
            nodes = [Node(servers, f"n{number}", python_workers("echo")) for number in range(sizes.nodes)]
            async for subject, value in _figures(nodes, sizes):
                yield Reading(subject, f"{sizes.nodes} nodes", value)


async def measure_list(sizes: Sizes) -> AsyncIterator[Reading]:
    """What the list of members and users costs. The bytes are those of all links, with the calls that go with it."""
    for _ in range(sizes.long_rounds):
        with fresh_servers() as servers:
            nodes = [Node(servers, f"n{number}", python_workers("echo")) for number in range(sizes.members)]
            async with clients_of(nodes) as clients:
                async for subject, value in _list_figures(clients, sizes):
                    yield Reading(subject, f"{sizes.members} nodes", value)


async def _list_figures(clients: Sequence[Client], sizes: Sizes) -> AsyncIterator[tuple[str, float]]:
    founder, pairs = clients[0], len(clients) * (len(clients) - 1) // 2
    ports = [int((await client.status()).listeners["mesh"].rpartition(":")[2]) for client in clients]

    async def sent_bytes() -> int:
        await asyncio.sleep(sizes.settle_s)
        require(len(ends := traffic.ends_at(ports)) >= 2 * pairs, "a node lacks a connection to a peer")
        return sum(end.sent_bytes for end in ends)

    began_at = time.perf_counter()
    await join(clients)
    yield "Forming by joins: s", time.perf_counter() - began_at
    yield "Forming: kB on all links, with their handshakes", (before := await sent_bytes()) / 1000
    costs, times = [], []
    for number in range(_CHANGES):
        began_at = time.perf_counter()
        late = (await founder.add_user(f"user{number}")).not_reached
        # All nodes share this machine's cores, so some may answer only after the founder has stopped waiting.
        for client in clients if late else ():
            while len(await client.users()) <= number:
                await asyncio.sleep(0.05)
        times.append(time.perf_counter() - began_at)
        costs.append((after := await sent_bytes()) - before)
        before = after
    require(all([len(await client.users()) == _CHANGES for client in clients]), "a node lacks a user")
    yield "One change: ms until all have it", statistics.median(times) * 1000
    yield "One change: kB on all links", statistics.median(costs) / 1000
    yield "One change: bytes on each link, both ways", statistics.median(costs) / pairs


async def _figures(nodes: Sequence[Node], sizes: Sizes) -> AsyncIterator[tuple[str, float]]:
    pairs = len(nodes) * (len(nodes) - 1) // 2
    async with clients_of(nodes) as clients:
        began_at = time.perf_counter()
        await join(clients)
        yield "Time to form, s", time.perf_counter() - began_at
        links = sum([peer.connected for client in clients for peer in await client.peers()]) // 2
        require(links == pairs, f"there are {links} links for {pairs} pairs of nodes")
        ports = [int((await client.status()).listeners["mesh"].rpartition(":")[2]) for client in clients]
    await asyncio.sleep(2 * sizes.settle_s)

    idle = await _usage(nodes, ports, asyncio.sleep(sizes.idle_s))
    yield "Links", links
    yield "TCP connections", len(traffic.ends_at(ports)) // 2
    yield "Idle: MB for each node", statistics.mean(node.server.resident_mb() for node in nodes)
    yield "Idle: % of a core for each node", statistics.mean(usage.cores for usage in idle) * 100
    yield "Idle: bytes/s that each node sends", statistics.mean(usage.sent_bytes for usage in idle)
    yield "Idle: bytes/s on each link, both ways", sum(usage.sent_bytes for usage in idle) / pairs
    yield "Idle: packets/s on each link, both ways", sum(usage.sent_packets for usage in idle) / pairs

    async with nodes[0].client() as client:
        busy, *others = await _usage(nodes, ports, echo_load(client, f"echo@{nodes[0].name}")(IN_FLIGHT, sizes.phase_s))
    yield "One node busy with its own tasks: bytes/s that it sends", busy.sent_bytes
    yield "One node busy: bytes/s that it sends on each link", busy.sent_bytes / len(others)
    yield "One node busy: % of a core for each other node", statistics.mean(usage.cores for usage in others) * 100

    async with clients_of(nodes) as clients:
        load = _all_to_all(nodes, clients)
        await load(2 * pairs, 0)
        yield f"All to all: tasks/s, {2 * pairs} in flight", await tasks_per_s(load, sizes.phase_s, 2 * pairs)


async def _usage(nodes: Sequence[Node], ports: Sequence[int], work: Awaitable[object]) -> list[Usage]:
    def totals() -> list[tuple[float, int, int]]:
        ends = traffic.ends_at(ports)
        by_node = [(node.server, [end for end in ends if end.pid == node.server.pid]) for node in nodes]
        require(all(len(own) >= len(nodes) - 1 for _, own in by_node), "a node lacks a connection to a peer")
        return [
            (server.cpu_s(), sum(end.sent_bytes for end in own), sum(end.sent_packets for end in own))
            for server, own in by_node
        ]

    began_at, before = time.perf_counter(), totals()
    await work
    span_s, after = time.perf_counter() - began_at, totals()
    return [
        Usage(*((new - old) / span_s for old, new in zip(first, last, strict=True)))
        for first, last in zip(before, after, strict=True)
    ]


def _all_to_all(nodes: Sequence[Node], clients: Sequence[Client]) -> Load:
    routes = itertools.cycle(
        (client, nodes[(number + step) % len(nodes)].name)
        for step in range(1, len(nodes))
        for number, client in enumerate(clients)
    )

    async def run(key: str, payload: str) -> str:
        client, target = next(routes)
        task = await client.run(f"echo@{target}", payload, task_id=key)
        require(task.node == target != task.origin, f"a task for {target} went from {task.origin} to {task.node}")
        return task.report

    return async_load(run)
