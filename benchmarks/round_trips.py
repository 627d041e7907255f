"""Measures one system once: idle memory, latency with one task in flight, and throughput with many."""

import asyncio
import statistics
import time
from dataclasses import dataclass

import psutil

from benchmarks.load import System
from benchmarks.servers import Servers, fresh_servers

IN_FLIGHT = 64

_SETTLE_S = 1
_WARM_UP_S = 0.5


@dataclass(frozen=True)
class Sample:
    tasks_per_s: float
    p50_ms: float
    idle_mb: float
    # CPU that the rest of the machine used meanwhile, which says how far to trust the others.
    other_cores: float


async def measure(system: System, phase_s: float) -> Sample:
    with fresh_servers() as servers:
        async with system.start(servers) as load:
            await load(1, 0)
            await asyncio.sleep(_SETTLE_S)
            idle_mb = servers.resident_bytes() / 2**20
            await load(IN_FLIGHT, _WARM_UP_S)

            began_at, others_s = time.perf_counter(), _others_cpu_s(servers)
            p50_ms = statistics.median(await load(1, phase_s)) * 1000
            flooded_at = time.perf_counter()
            done = len(await load(IN_FLIGHT, phase_s))
            ended_at = time.perf_counter()
            other_cores = max(_others_cpu_s(servers) - others_s, 0) / (ended_at - began_at)
            return Sample(done / (ended_at - flooded_at), p50_ms, idle_mb, other_cores)


def _others_cpu_s(servers: Servers) -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - servers.cpu_s() - time.process_time()
