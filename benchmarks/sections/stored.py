"""Throughput on a store that holds very many ended tasks, and on an empty one."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks.load import IN_FLIGHT, TASKS_PER_S, check, new_key, payload_of, require, tasks_per_s, warm_up
from benchmarks.multiplying import multiply_tasks
from benchmarks.nodes import Node, echo_load, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import Servers, fresh_servers
from benchmarks.sizes import Sizes
from covey import State

EMPTY, FILLED = "Empty store", "Filled store"

_WORKERS = python_workers("echo")


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    with fresh_servers() as servers:
        await _fill(servers, sizes.stored_tasks)
        for number, subject in enumerate(interleaved([EMPTY, FILLED], sizes.rounds)):
            node = Node(servers, "full" if subject == FILLED else f"new{number}", _WORKERS)
            async with node.client() as client:
                await warm_up(load := echo_load(client), sizes.warm_up_s)
                yield Reading(subject, TASKS_PER_S, await tasks_per_s(load, sizes.phase_s))
                yield Reading(subject, "Node's MB", node.server.resident_mb())
            node.server.stop()
            yield Reading(subject, "File's MB afterwards", node.home.database_file.stat().st_size / 2**20)


async def _fill(servers: Servers, total: int) -> None:
    node = Node(servers, "full", _WORKERS)
    async with node.client() as client:
        keys = [new_key() for _ in range(IN_FLIGHT)]
        await asyncio.gather(*(client.run("echo", payload_of(key), task_id=key) for key in keys))
    node.server.stop()
    keys = multiply_tasks(node.home.database_file, total)
    node = Node(servers, "full", _WORKERS)
    async with node.client() as client:
        for key in keys:
            task, watcher = await client.get(key), await client.watchers.get(key)
            check(key, task.report)
            require((task.task_id, task.state) == (key, State.COMPLETED), f"the copy {key} is {task}")
            require((watcher.task_id, watcher.state) == (key, "done"), f"the watcher of the copy {key} is {watcher}")
    node.server.stop()
