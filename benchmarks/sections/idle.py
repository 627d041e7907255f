"""What a node costs while nothing happens: with one sleeping worker, and with very many more."""

import asyncio
import time
from collections.abc import AsyncIterator

from benchmarks.load import check, new_key, payload_of, require
from benchmarks.nodes import Node
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

MB, CORE_PERCENT = "MB", "% of a core"


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    """Idle nodes do not disturb each other, so all rounds share one window."""
    counts = [1, 1 + sizes.workers] * sizes.long_rounds
    with fresh_servers() as servers:
        nodes = [
            Node(servers, f"n{number}", {f"worker{n}": {"command": ["cat"]} for n in range(count)})
            for number, count in enumerate(counts)
        ]
        for node, count in zip(nodes, counts, strict=True):
            async with node.client() as client:
                key = new_key()
                check(key, (await client.run(f"worker{count - 1}", payload_of(key))).report)
        await asyncio.sleep(2 * sizes.settle_s)
        began_at, before_s = time.perf_counter(), [node.server.cpu_s() for node in nodes]
        await asyncio.sleep(2 * sizes.idle_s)
        for node, count, cpu_s in zip(nodes, counts, before_s, strict=True):
            subject = "One sleeping worker" if count == 1 else f"{sizes.workers:,} more"
            yield Reading(subject, MB, node.server.resident_mb())
            yield Reading(subject, CORE_PERCENT, (node.server.cpu_s() - cpu_s) / (time.perf_counter() - began_at) * 100)
        for node, count in zip(nodes, counts, strict=True):
            async with node.client() as client:
                asleep = (await client.status()).workers["asleep"]
                require(asleep == count, f"{asleep} of {count} workers sleep")
