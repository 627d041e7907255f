"""Kills the origin while its tasks run on the other nodes, and starts it again when their turns have ended."""

import asyncio

from covey import State, Task
from covey_node.demo.project import PLAN
from covey_node.demo.stage import ORIGIN, Stage

TITLE = f"{ORIGIN} is killed while the others work"

_LOOK_EVERY_S = 0.05


async def play(stage: Stage) -> None:
    ids = [row.task_id for row in (await stage.client.plans.get(PLAN)).rows]

    async def all_have_started() -> list[Task]:
        tasks = [task for task in await asyncio.gather(*map(stage.client.get, ids)) if not task.after]
        return [] if any(task.state == State.QUEUED for task in tasks) else tasks

    started = await stage.until(all_have_started)
    stage.kill_origin()
    stage.work.release()
    running = [task for task in started if task.state == State.RUNNING]
    # The node that would announce a change is dead.
    while len(stage.work.turns()) < len(running):
        await asyncio.sleep(_LOOK_EVERY_S)
    nodes = " and ".join(sorted({task.node for task in running}))
    stage.narrator.claim(f"{nodes} finish {len(running)} turns without it", running == started)
    await stage.nodes[ORIGIN].start()
    stage.narrator.say(f"{ORIGIN} starts again, as process {stage.nodes[ORIGIN].pid}.")
