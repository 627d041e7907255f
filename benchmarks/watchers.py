"""Measures what watchers cost: for each task, while idle, and when all fire at once.

Run it from the repository's root: python -m benchmarks.watchers
"""

import asyncio
import statistics
import tempfile
import time

import psutil

from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from tests.cluster import SH, Cluster, python_worker

TASKS, ROUNDS, IN_FLIGHT = 3000, 7, 64
OPEN_WATCHERS, PLAN_TASKS, IDLE_S, DUE_IN_S = 100_000, 10_000, 20, 180


def cpu_s(node):
    return sum(psutil.Process(node.process.pid).cpu_times()[:2])


async def each_task(node, covey):
    """CPU time says more than tasks a second on a machine that has other work."""

    async def lane():
        for _ in range(TASKS // IN_FLIGHT):
            await covey.run("echo", "x" * 200)

    costs, rates = {True: [], False: []}, {True: [], False: []}
    for watched in [True, False] * ROUNDS:
        await covey.configure({"watchers.enabled": watched})
        before, began, count = cpu_s(node), time.monotonic(), TASKS // IN_FLIGHT * IN_FLIGHT
        await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
        costs[watched].append((cpu_s(node) - before) / count * 1e6)
        rates[watched].append(count / (time.monotonic() - began))
    for watched, name in ((False, "off"), (True, "on")):
        cost, rate = statistics.median(costs[watched]), statistics.median(rates[watched])
        spread = f"{min(costs[watched]):.0f} to {max(costs[watched]):.0f}"
        print(f"watchers {name}: {cost:.0f} us of the node's CPU for a task ({spread}), {rate:.0f} tasks/s")
    await covey.configure({"watchers.enabled": True})


async def send_plan(covey, name, specs):
    tasks = [PlannedTask(task_id=f"{name}-{number}", spec=spec) for number, spec in enumerate(specs)]
    await covey.send_plan(SendPlanRequest(plan_id=name, tasks=tasks))


async def failing_chain(covey):
    dependents = [TaskSpec(worker="sh", after=[f"chain-{number}"]) for number in range(PLAN_TASKS - 1)]
    await send_plan(covey, "chain", [TaskSpec(worker="sh", prompt="exit 1"), *dependents])
    await covey.wait(f"chain-{PLAN_TASKS - 1}")
    told = (await covey.watchers.notifications()).notifications
    print(f"a chain of {PLAN_TASKS:,} whose first task fails: {len(told)} notification")
    await covey.watchers.done("chain-0")


async def many_open(node, covey):
    await covey.send("sh", "sleep 3600", due="1d")
    due_at = time.time() + DUE_IN_S
    for number in range(OPEN_WATCHERS // PLAN_TASKS):
        await send_plan(covey, f"open{number}", [TaskSpec(worker="sh", due=f"{due_at * 1000:.0f}")] * PLAN_TASKS)
    began = time.monotonic()
    count = (await covey.status()).open_watchers
    print(f"status with {count:,} open watchers: {time.monotonic() - began:.2f} s")
    await asyncio.sleep(2)
    before = cpu_s(node)
    await asyncio.sleep(IDLE_S)
    assert time.time() < due_at, "the machine is too slow for this measurement"
    print(f"idle for {IDLE_S} s: {cpu_s(node) - before:.2f} s of CPU")

    await asyncio.sleep(due_at - time.time())
    before, slowest_s = cpu_s(node), 0
    while (await covey.watchers.notifications(page_size=1)).notifications[0].number <= OPEN_WATCHERS:
        began = time.monotonic()
        await covey.run("echo", "meanwhile")
        slowest_s = max(slowest_s, time.monotonic() - began)
        await asyncio.sleep(0.5)
    print(
        f"all due at once: {time.time() - due_at:.0f} s ({cpu_s(node) - before:.0f} s of CPU); "
        f"the slowest other task took {slowest_s:.2f} s"
    )


async def main():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        try:
            node = cluster.node(workers={"echo": python_worker("echo", concurrency=IN_FLIGHT), "sh": SH})
            async with node.client() as covey:
                await each_task(node, covey)
                await failing_chain(covey)
                await many_open(node, covey)
        finally:
            cluster.close()


if __name__ == "__main__":
    asyncio.run(main())
