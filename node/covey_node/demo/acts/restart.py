"""Starts the killed node again, and sees what it makes of its tasks."""

from covey import State
from covey_node.demo.stage import VICTIM, Stage
from covey_node.demo.work import Runs

TITLE = f"{VICTIM} starts again"


async def play(stage: Stage) -> None:
    victim = stage.nodes[VICTIM]
    await victim.start()
    # A process that had outlived its node would now finish, and sign the log.
    stage.work.release(VICTIM)
    cut_off, *queued = await stage.endings([stage.cut_off, *stage.queued])
    stage.narrator.say(f"Process {victim.pid} reads its disk, and finds its peers.")
    stage.narrator.claim(
        f"The {len(queued)} queued tasks survived, and have now completed",
        bool(queued) and all(task.state == State.COMPLETED for task in queued),
    )
    stage.narrator.claim(
        f"{cut_off.task_id} is interrupted. It may have acted, so it was not run again",
        cut_off.state == State.INTERRUPTED and stage.work.runs(cut_off.task_id) == Runs(began=1, finished=0),
    )
