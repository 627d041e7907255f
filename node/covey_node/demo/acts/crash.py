"""Kills an executor that has one turn running and more tasks queued."""

from covey import State, Task
from covey_node.demo.stage import BYSTANDER, ORIGIN, VICTIM, Stage

TITLE = f"{VICTIM} is killed in the middle of a turn"


async def play(stage: Stage) -> None:
    async def running_there() -> Task | None:
        tasks = [task for task in await stage.tasks() if task.node == VICTIM]
        return next((task for task in tasks if task.state == State.RUNNING), None)

    async def all_queued_there() -> bool:
        return any(w.node == VICTIM and w.queued == len(stage.queued) for w in await stage.client.workers())

    stage.cut_off = (await stage.until(running_there)).task_id
    stage.queued = [t.task_id for t in await stage.tasks() if t.node == VICTIM and t.task_id != stage.cut_off]
    # The queue must be on the victim's own disk, or its survival would show nothing.
    await stage.until(all_queued_there)
    # `running` is said before the process starts. Output proves that it has, and its gate keeps it there.
    output = await anext(stage.client.follow(stage.cut_off), "")
    stage.narrator.say(f"Live from {VICTIM}: {output.strip()!r}. Queued behind it: {', '.join(stage.queued)}.")

    victim = stage.nodes[VICTIM]
    victim.kill()
    stage.narrator.say(f"$ kill -9 {victim.pid}")

    for name in (ORIGIN, BYSTANDER):
        stage.work.release(name)
    others = await stage.endings(task.task_id for task in await stage.tasks() if task.node != VICTIM)
    stage.narrator.claim(
        f"{ORIGIN} and {BYSTANDER} carry on, and complete their {len(others)} tasks",
        all(task.state == State.COMPLETED for task in others),
    )
