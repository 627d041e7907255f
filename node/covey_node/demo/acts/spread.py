"""Sends each test file to a role, and shows where the mesh placed it."""

from covey_node.demo.stage import ORIGIN, Stage
from covey_node.demo.work import ROLE

TITLE = "A project's test files are spread over them"


async def play(stage: Stage) -> None:
    tasks = await stage.send_all()
    stage.narrator.say(f"{ORIGIN} sends {len(tasks)} tasks to the role `{ROLE}`. Each goes to the least busy one.")
    shares: dict[str, list[str]] = {}
    for task in tasks:
        shares.setdefault(f"{task.worker}@{task.node}", []).append(task.task_id)
    stage.narrator.table(("worker", "tasks"), [(worker, ", ".join(ids)) for worker, ids in shares.items()])
    stage.narrator.claim("Every node got a share", {task.node for task in tasks} == set(stage.nodes))
