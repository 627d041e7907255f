"""The memory of two nodes through a long run at full load. Half of the tasks cross from the first to the second."""

import itertools
from collections.abc import AsyncIterator

from benchmarks.load import TASKS_PER_S, async_load, tasks_per_s
from benchmarks.nodes import mesh
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

MEMORIES = ("Origin's anonymous MB", "Peer's anonymous MB")

_PARTS = 10
_SAMPLES_IN_A_PART = 6


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    part_s, workers = sizes.soak_s / _PARTS, itertools.cycle(["echo@a", "echo@b"])
    samples = min(_SAMPLES_IN_A_PART, sizes.samples)
    with fresh_servers(extra_s=sizes.soak_s) as servers:
        async with mesh(servers, a=["echo"], b=["echo"]) as client:

            async def run(key: str, payload: str) -> str:
                return (await client.run(next(workers), payload, task_id=key)).report

            for part in range(_PARTS):
                subject = f"{part * part_s:g} to {(part + 1) * part_s:g} s"
                for _ in range(samples):
                    yield Reading(subject, TASKS_PER_S, await tasks_per_s(async_load(run), part_s / samples))
                    for memory, server in zip(MEMORIES, servers.started, strict=True):
                        yield Reading(subject, memory, server.anonymous_mb())
