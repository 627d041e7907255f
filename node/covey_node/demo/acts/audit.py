"""Asks no node: checks the promises against git, the tests and the workers' own log."""

from collections import Counter

from covey.plans import read_plan
from covey_node.demo.project import BACKLOG, NEVER_RIGHT
from covey_node.demo.stage import Stage

TITLE = "Every commit that main ever pointed to is tested again"


async def play(stage: Stage) -> None:
    narrator, project = stage.narrator, stage.project
    retests = await project.retest()
    narrator.table(
        ("reflog of main", "tests", "result"),
        [(each.commit[:12], str(each.tests), "passed" if each.passed else "failed") for each in retests],
    )
    narrator.claim(f"All {len(retests)} pass, in a fresh clone", all(each.passed for each in retests))
    good = sorted({task.task_id for task in read_plan(BACKLOG).tasks} - {NEVER_RIGHT})
    narrator.claim(
        f"main has {len(good)} tasks, each as one commit, and not {NEVER_RIGHT}",
        sorted(await project.tasks_on_main()) == good,
    )
    narrator.claim("The files in its checkout moved with it", not await project.run("status", "--porcelain"))
    runs = Counter((turn.task_id, turn.number) for turn in stage.work.turns())
    narrator.claim(f"By the workers' own log, each of {len(runs)} turns ran once", set(runs.values()) == {1})
