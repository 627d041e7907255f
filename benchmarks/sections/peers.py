"""Covey beside other systems: idle memory, the round trip of one task, and throughput with many."""

import asyncio
import gc
import statistics
from collections.abc import AsyncIterator

from benchmarks.load import TASKS_PER_S, tasks_per_s, warm_up
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from benchmarks.systems import catalog

ROUND_TRIP_MS = "Round trip, ms"

_LATENCY_SHARE = 0.5


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    for system in interleaved(catalog.chosen(sizes.systems), sizes.rounds):
        with fresh_servers() as servers:
            async with system.start(servers) as load:
                await load(1, 0)
                await asyncio.sleep(sizes.settle_s)
                idle_mb = sum(server.resident_mb() for server in servers.started)
                # No caller should pay for walking the libraries of the other systems.
                gc.collect()
                gc.freeze()
                await warm_up(load, sizes.warm_up_s)
                round_trip_s = statistics.median(await load(1, sizes.phase_s * _LATENCY_SHARE))
                rate = await tasks_per_s(load, sizes.phase_s)
        yield Reading(system.name, TASKS_PER_S, rate)
        yield Reading(system.name, ROUND_TRIP_MS, round_trip_s * 1000)
        yield Reading(system.name, "Idle MB", idle_mb)
