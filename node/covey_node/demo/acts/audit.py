"""Sets what the mesh says of each task beside what the workers wrote down."""

from covey import Outcome
from covey_node.demo.stage import Stage
from covey_node.demo.work import Runs

TITLE = "What became of each task"


async def play(stage: Stage) -> None:
    tasks = await stage.tasks()
    runs = {task.task_id: stage.work.runs(task.task_id) for task in tasks}
    pasts = {stage.cut_off: "interrupted, retried"} | dict.fromkeys(stage.queued, "outlived the kill")
    stage.narrator.table(
        ("task", "worker", "state", "summary", "runs", "on the way"),
        [
            (
                t.task_id,
                f"{t.worker}@{t.node}",
                t.state,
                t.summary,
                str(runs[t.task_id].began),
                pasts.get(t.task_id, ""),
            )
            for t in tasks
        ],
    )
    stage.narrator.say("Runs are counted in files that the workers append to, not asked of the nodes.")
    stage.narrator.claim(
        f"No task was lost: all {len(tasks)} completed", all(task.outcome == Outcome.COMPLETED for task in tasks)
    )
    stage.narrator.claim(
        f"{stage.cut_off} began twice and finished once", runs.pop(stage.cut_off) == Runs(began=2, finished=1)
    )
    stage.narrator.claim("Every other task ran exactly once", set(runs.values()) == {Runs(began=1, finished=1)})
