"""The whole process of `covey task list`, beside a Python that only imports gRPC."""

import asyncio
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.load import new_key, payload_of, require
from benchmarks.nodes import Node, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

LIST, IMPORT = "`covey task list`", '`python -c "import grpc"`'
MS = "Whole process, ms"

_TASKS = 100
_NEWEST = "newest"


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    with fresh_servers() as servers:
        node = Node(servers, "a", python_workers("echo"))
        async with node.client() as client:
            await asyncio.gather(*(client.run("echo", payload_of(new_key())) for _ in range(_TASKS - 1)))
            await client.run("echo", payload_of(_NEWEST), task_id=_NEWEST)
        covey = Path(sysconfig.get_path("scripts"), "covey")
        commands = {
            LIST: [str(covey), "--home", str(node.home.path), "task", "list"],
            IMPORT: [sys.executable, "-c", "import grpc"],
        }
        for _ in range(sizes.rounds):
            took_s: dict[str, list[float]] = {LIST: [], IMPORT: []}
            for subject in interleaved([LIST, IMPORT], max(sizes.samples // 8, 1)):
                began_at = time.perf_counter()
                printed = subprocess.run(commands[subject], check=True, capture_output=True, text=True).stdout
                took_s[subject].append(time.perf_counter() - began_at)
                require(subject == IMPORT or _NEWEST in printed, f"the list lacks the newest task: {printed}")
            for subject, samples in took_s.items():
                yield Reading(subject, MS, statistics.median(samples) * 1000)
