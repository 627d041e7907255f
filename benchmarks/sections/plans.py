"""Times Covey on large plans: a failure that runs down a chain, and a fan-out over three nodes."""

import itertools
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from benchmarks.load import IN_FLIGHT, require
from benchmarks.nodes import mesh
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import State
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest


@dataclass(frozen=True)
class Timing:
    accept_s: float
    finish_s: float


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    large, small = sizes.plan_tasks, sizes.plan_tasks // 10
    cases = [
        (f"Chain of {small:,} whose head fails", small, _failing_chain),
        (f"Chain of {large:,} whose head fails", large, _failing_chain),
        (f"{small:,}-way fan-out and join, three nodes", small, _fan_out),
    ]
    for subject, count, run in interleaved(cases, sizes.long_rounds):
        timing = await run(count)
        yield Reading(subject, "Accepted, ms", timing.accept_s * 1000)
        yield Reading(subject, "Then ended, ms", timing.finish_s * 1000)
        yield Reading(subject, "In all, µs for each task", (timing.accept_s + timing.finish_s) / count * 1e6)


def _task(task_id: str, worker: str, prompt: str, after: Sequence[str] = ()) -> PlannedTask:
    return PlannedTask(task_id=task_id, spec=TaskSpec(worker=worker, prompt=prompt, after=after))


async def _failing_chain(length: int) -> Timing:
    ids = [f"link-{number}" for number in range(length)]
    links = [_task(task_id, "echo", "never run", [before]) for before, task_id in itertools.pairwise(ids)]
    plan = SendPlanRequest(plan_id="chain", tasks=[_task(ids[0], "fuse", "hold"), *links])
    with fresh_servers() as servers:
        async with mesh(servers, a=["echo", "fuse", "release"]) as client:
            await client.run("echo", "warm up")
            sent_at = time.perf_counter()
            await client.send_plan(plan)
            accepted_at = time.perf_counter()
            await client.send("release", "now")
            await client.wait(ids[-1])
            timing = Timing(accepted_at - sent_at, time.perf_counter() - accepted_at)
            # The same plan again changes nothing, and returns its tasks as they stand.
            head, *rest = (await client.send_plan(plan)).tasks
    require(head.state == State.FAILED, f"the head of the chain is {head.state}")
    ended = sum(task.caused_by == head.task_id and not task.turns for task in rest)
    require(ended == length - 1, f"the failure ended {ended} of {length - 1} dependents")
    return timing


async def _fan_out(width: int) -> Timing:
    ids = [f"branch-{number}" for number in range(width)]
    branches = [_task(task_id, "echo", task_id, ["root"]) for task_id in ids]
    tasks = [_task("root", "echo@a", "root"), *branches, _task("join", "count", "count them", ids)]
    with fresh_servers() as servers:
        async with mesh(servers, a=["echo", "count"], b=["echo"], c=["echo"]) as client:
            for node in "abc":
                await client.run(f"echo@{node}", "warm up")
            sent_at = time.perf_counter()
            await client.send_plan(plan := SendPlanRequest(plan_id="fan", tasks=tasks))
            accepted_at = time.perf_counter()
            join = await client.wait("join")
            timing = Timing(accepted_at - sent_at, time.perf_counter() - accepted_at)
            nodes = {task.node for task in (await client.send_plan(plan)).tasks}
    # One worker could take all of a smaller one at once.
    require(nodes == set("abc") or width <= 3 * IN_FLIGHT, "the branches did not use all three nodes")
    require(join.report == str(width), f"the join is {join.state}, with {join.report!r} of {width} handoffs")
    return timing
