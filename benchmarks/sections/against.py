"""This checkout's nodes beside those of another, such as the last release's. With none, beside their own like."""

import contextlib
import shutil
import statistics
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from benchmarks.load import tasks_per_s
from benchmarks.nodes import Node, Workers, clients_of, echo_load, join, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.sections.wake import as_task, median_ms
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import Client

ONE_NODE, TWO_NODES, SANDBOXED = "One node, tasks/s", "Across two nodes, tasks/s", "A task in the sandbox, ms"
OWN, OTHER = "This checkout", "The other"

# A shared machine changes its speed within seconds, and two processes of the same code differ by a tenth.
_PHASES, _PART_OF_A_PHASE = 4, 0.1


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    async def throughput(client: Client) -> float:
        return await tasks_per_s(echo_load(client), sizes.phase_s * _PART_OF_A_PHASE)

    async def waking(client: Client) -> float:
        return await median_ms(partial(as_task, client, "echo"), max(sizes.samples // _PHASES, 1))

    boxed = {"echo": {"command": [shutil.which("cat")], "sandbox": "strict"}}
    cases: list[tuple[str, list[Workers], Callable[[Client], Awaitable[float]]]] = [
        (ONE_NODE, [python_workers("echo")], throughput),
        (TWO_NODES, [{}, python_workers("echo")], throughput),
        (SANDBOXED, [boxed], waking),
    ]
    other = Path(sizes.checkout, ".venv/bin/python") if sizes.checkout else Path(sys.executable)
    for subject, workers, read in cases * sizes.new_nodes:
        async with _mesh(Path(sys.executable), workers) as own, _mesh(other, workers) as theirs:
            found: dict[str, list[float]] = {OWN: [], OTHER: []}
            for client in (own, theirs):
                await read(client)
            for side, client in interleaved([(OWN, own), (OTHER, theirs)], _PHASES):
                found[side].append(await read(client))
        for side, values in found.items():
            yield Reading(subject, side, statistics.mean(values))


@contextlib.asynccontextmanager
async def _mesh(python: Path, workers: list[Workers]) -> AsyncIterator[Client]:
    with fresh_servers() as servers:
        nodes = [Node(servers, f"n{number}", own, python=python) for number, own in enumerate(workers)]
        async with clients_of(nodes) as clients:
            await join(clients)
            yield clients[0]
