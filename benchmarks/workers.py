"""The functions of the benchmarks' `python` workers. They run inside the nodes."""

import asyncio

from covey import Client, Turn
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest

_released = asyncio.Event()


async def echo(turn: Turn) -> str:
    return turn.request


async def count(turn: Turn) -> str:
    return str(sum(handoff.outcome == "completed" for handoff in turn.handoffs))


async def held(turn: Turn) -> str:
    """It waits for `release`, so that what follows can be timed by itself."""
    await _released.wait()
    return turn.request


async def fuse(turn: Turn) -> str:
    await _released.wait()
    raise RuntimeError("this task was made to fail")


async def parent(turn: Turn) -> str:
    """It sends as many required children as it is asked for. Each needs `root`, and follows the one before."""
    if turn.number == 1:
        plan = SendPlanRequest(plan_id="family")
        for number in range(int(turn.request)):
            spec = TaskSpec(follows=f"c{number - 1}") if number else TaskSpec(worker="echo")
            spec.MergeFrom(TaskSpec(prompt="x", after=["root"], required=True))
            plan.tasks.append(PlannedTask(task_id=f"c{number}", spec=spec))
            await asyncio.sleep(0)
        async with Client() as client:
            await client.send_plan(plan)
    return "done"


async def release(turn: Turn) -> str:
    _released.set()
    return "released"
