"""What a task costs the node with its watcher, and without."""

from collections.abc import AsyncIterator

from benchmarks.load import IN_FLIGHT, new_key, require, warm_up
from benchmarks.nodes import Node, echo_load, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    with fresh_servers() as servers:
        node = Node(servers, "a", python_workers("echo"))
        async with node.client() as client:
            await warm_up(load := echo_load(client), sizes.warm_up_s)
            for enabled in interleaved([True, False], sizes.rounds):
                await client.configure({"watchers.enabled": enabled})
                await client.run("echo", "probe", task_id=(key := new_key()))
                watched = bool((await client.watchers.list(task_id=key)).watchers)
                require(watched == enabled, f"with watchers.enabled = {enabled}, watched is {watched}")
                before_s = node.server.cpu_s()
                done = len(await load(IN_FLIGHT, sizes.phase_s / 2))
                cpu_us = (node.server.cpu_s() - before_s) / done * 1e6
                yield Reading("Watchers on" if enabled else "Watchers off", "Node's CPU for a task, µs", cpu_us)
