"""Each flood on a node of its own, with the longest wait of another user and the node's memory."""

import asyncio
import resource
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.floods.catalog import FLOODS
from benchmarks.floods.scene import Figures, staged
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

WAIT_MS, PEAK_MB = "Other user's longest wait, ms", "Node's peak MB"
FAILED = "(failed or cut off)"

_CUT_OFF_S = 45


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    python = Path(sizes.checkout, ".venv/bin/python") if sizes.checkout else Path(sys.executable)
    # The flooding user opens more connections than the node may have files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for flood in [FLOODS[name] for name in sizes.floods or FLOODS] * sizes.flood_rounds:
        figures, came_right = Figures(), True
        with fresh_servers() as servers:
            async with staged(servers, flood, python, sizes.flood_scale, figures) as scene:
                try:
                    async with asyncio.timeout(_CUT_OFF_S if sizes.checkout else None):
                        await flood.run(scene)
                except Exception as error:
                    if not sizes.checkout:
                        raise
                    print(f"  {flood.title}: {error!r:.300}", file=sys.stderr)
                    came_right = False
        subject = flood.title if came_right else f"{flood.title} {FAILED}"
        yield Reading(subject, WAIT_MS, figures.longest_wait_s * 1000)
        yield Reading(subject, "Its calls", figures.calls)
        yield Reading(subject, PEAK_MB, figures.peak_mb)
        yield Reading(subject, "With its children, MB", figures.family_mb)
        yield Reading(subject, "Flood, s", figures.took_s)
