"""Retries the interrupted task, then repeats every request as a client that lost its answers would."""

from covey import State
from covey_node.demo.stage import Stage

TITLE = "Only a retry runs a task again"


async def play(stage: Stage) -> None:
    stage.narrator.say(f"That is the user's decision, as in `covey task retry {stage.cut_off}`.")
    await stage.client.retry(stage.cut_off)
    task = await stage.client.wait(stage.cut_off)
    stage.narrator.claim("Its second attempt completed", (task.attempt, task.state) == (2, State.COMPLETED))

    before, after = await stage.tasks(), await stage.send_all()
    stage.narrator.claim(
        f"Sending all {len(after)} requests once more returns the same results",
        [(t.state, t.ended_at, t.report) for t in before] == [(t.state, t.ended_at, t.report) for t in after],
    )
