"""Shows the plan's table, and sets it beside git."""

from covey.words import LandingState
from covey_node.demo.project import PLAN
from covey_node.demo.stage import Stage

TITLE = "The morning"


async def play(stage: Stage) -> None:
    await stage.type(f"plan show {PLAN}")
    rows = (await stage.client.plans.get(PLAN)).rows
    landed = {row.commit for row in rows if row.landing == LandingState.LANDED}
    *on_main, _first = (await stage.project.run("rev-list", "main")).split()
    stage.narrator.claim(
        "What it calls landed is what main has, and the rest has its next command",
        landed == set(on_main) and all(row.needs.action for row in rows if row.commit not in landed),
    )
