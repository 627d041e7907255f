"""The time to work off a long queue, and one a tenth as long."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence

from benchmarks.load import check, new_key, payload_of, require
from benchmarks.nodes import Node, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import Client, State
from covey.limits import MAX_LIST_PAGE

DRAIN_S = "Drained in, s"

_SENDERS = 500


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    for count in interleaved([sizes.queued_tasks // 10, sizes.queued_tasks], sizes.long_rounds):
        subject, keys = f"{count:,} queued tasks", [new_key() for _ in range(count)]
        with fresh_servers() as servers:
            node = Node(servers, "a", python_workers("held", "release"))
            async with node.client() as client:
                await _queue(client, keys)
                status = await client.status()
                waiting = sum(status.open_tasks.values())
                require(waiting == status.open_watchers == count, f"{waiting} of {count} tasks wait: {status}")
                await asyncio.sleep(sizes.settle_s)
                waiting_mb, cpu_s = node.server.resident_mb(), node.server.cpu_s()
                await asyncio.sleep(sizes.phase_s)
                waiting_cores = (node.server.cpu_s() - cpu_s) / sizes.phase_s
                drain_s = await _drain(client, keys[-1])
                await _check_all(client, keys)
        yield Reading(subject, DRAIN_S, drain_s)
        yield Reading(subject, "Tasks/s", count / drain_s)
        yield Reading(subject, "MB while they wait", waiting_mb)
        yield Reading(subject, "% of a core while they wait", waiting_cores * 100)


async def _queue(client: Client, keys: Sequence[str]) -> None:
    unsent = iter(keys)

    async def sender() -> None:
        for key in unsent:
            await client.send("held", payload_of(key), task_id=key)

    await asyncio.gather(*(sender() for _ in range(_SENDERS)))


async def _drain(client: Client, last_key: str) -> float:
    began_at = time.perf_counter()
    await client.send("release", "now")
    await client.wait(last_key)
    while left := (await client.list_tasks(states=[State.QUEUED, State.RUNNING], page_size=1)).tasks:
        await client.wait(left[0].task_id)
    return time.perf_counter() - began_at


async def _check_all(client: Client, keys: Sequence[str]) -> None:
    unseen, token = set(keys), ""
    while True:
        page = await client.list_tasks(states=[State.COMPLETED], page_size=MAX_LIST_PAGE, page_token=token)
        for task in page.tasks:
            if task.task_id in unseen:
                check(task.task_id, task.summary)
                unseen.remove(task.task_id)
        if not (token := page.next_page_token):
            break
    require(not unseen, f"{len(unseen)} of {len(keys)} tasks did not complete")
