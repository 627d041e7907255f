"""Measures what watchers cost: for each task, while idle, and when all fire at once.

Run it from the repository's root: python -m benchmarks.watchers
"""

import asyncio
import statistics
import time
from collections.abc import Iterable

from benchmarks.nodes import mesh
from benchmarks.servers import Servers, fresh_servers
from covey import Client
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest

TASKS, ROUNDS, IN_FLIGHT = 3000, 7, 64
OPEN_WATCHERS, PLAN_TASKS, IDLE_S, DUE_IN_S = 100_000, 10_000, 20, 180


async def each_task(servers: Servers, covey: Client) -> None:
    """CPU time says more than tasks a second on a machine that has other work."""

    async def lane() -> None:
        for _ in range(TASKS // IN_FLIGHT):
            await covey.run("echo", "x" * 200)

    costs: dict[bool, list[float]] = {True: [], False: []}
    rates: dict[bool, list[float]] = {True: [], False: []}
    for watched in [True, False] * ROUNDS:
        await covey.configure({"watchers.enabled": watched})
        before, began, count = servers.cpu_s(), time.monotonic(), TASKS // IN_FLIGHT * IN_FLIGHT
        await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
        costs[watched].append((servers.cpu_s() - before) / count * 1e6)
        rates[watched].append(count / (time.monotonic() - began))
    for watched, name in ((False, "off"), (True, "on")):
        cost, rate = statistics.median(costs[watched]), statistics.median(rates[watched])
        spread = f"{min(costs[watched]):.0f} to {max(costs[watched]):.0f}"
        print(f"watchers {name}: {cost:.0f} us of the node's CPU for a task ({spread}), {rate:.0f} tasks/s")
    await covey.configure({"watchers.enabled": True})


async def send_plan(covey: Client, name: str, specs: Iterable[TaskSpec]) -> None:
    tasks = [PlannedTask(task_id=f"{name}-{number}", spec=spec) for number, spec in enumerate(specs)]
    await covey.send_plan(SendPlanRequest(plan_id=name, tasks=tasks))


async def failing_chain(covey: Client) -> None:
    dependents = [TaskSpec(worker="sh", after=[f"chain-{number}"]) for number in range(PLAN_TASKS - 1)]
    await send_plan(covey, "chain", [TaskSpec(worker="sh", prompt="exit 1"), *dependents])
    await covey.wait(f"chain-{PLAN_TASKS - 1}")
    told = (await covey.watchers.notifications()).notifications
    print(f"a chain of {PLAN_TASKS:,} whose first task fails: {len(told)} notification")
    await covey.watchers.done("chain-0")


async def many_open(servers: Servers, covey: Client) -> None:
    await covey.send("sh", "sleep 3600", due="1d")
    due_at = time.time() + DUE_IN_S
    for number in range(OPEN_WATCHERS // PLAN_TASKS):
        await send_plan(covey, f"open{number}", [TaskSpec(worker="sh", due=f"{due_at * 1000:.0f}")] * PLAN_TASKS)
    began = time.monotonic()
    count = (await covey.status()).open_watchers
    print(f"status with {count:,} open watchers: {time.monotonic() - began:.2f} s")
    await asyncio.sleep(2)
    before = servers.cpu_s()
    await asyncio.sleep(IDLE_S)
    assert time.time() < due_at, "the machine is too slow for this measurement"
    print(f"idle for {IDLE_S} s: {servers.cpu_s() - before:.2f} s of CPU")

    await asyncio.sleep(due_at - time.time())
    before, slowest_s = servers.cpu_s(), 0.0
    while (await covey.watchers.notifications(page_size=1)).notifications[0].number <= OPEN_WATCHERS:
        began = time.monotonic()
        await covey.run("echo", "meanwhile")
        slowest_s = max(slowest_s, time.monotonic() - began)
        await asyncio.sleep(0.5)
    print(
        f"all due at once: {time.time() - due_at:.0f} s ({servers.cpu_s() - before:.0f} s of CPU); "
        f"the slowest other task took {slowest_s:.2f} s"
    )


async def main() -> None:
    with fresh_servers() as servers:
        async with mesh(servers, {"a": ["echo"]}) as covey:
            await covey.configure({"workers.sh": {"command": ["sh"], "sandbox": "off"}})
            await each_task(servers, covey)
            await failing_chain(covey)
            await many_open(servers, covey)


if __name__ == "__main__":
    asyncio.run(main())
