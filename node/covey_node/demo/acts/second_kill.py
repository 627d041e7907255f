"""Kills the origin while its landing queue tests the last work, and lets the queue finish."""

from covey.v1.landing_pb2 import Landing
from covey.words import LandingState
from covey_node.demo.project import PLAN
from covey_node.demo.stage import ORIGIN, Stage

TITLE = f"{ORIGIN} is killed again, while it lands work"


async def play(stage: Stage) -> None:
    async def testing_has_begun() -> list[Landing]:
        entries = list((await stage.landings()).values())
        states = {entry.state for entry in entries}
        return entries if LandingState.TESTING in states or LandingState.QUEUED not in states else []

    entries = await stage.until(testing_has_begun)
    stage.kill_origin()
    before = await stage.project.tasks_on_main()
    left = ", ".join(f"{entry.name} ({entry.state})" for entry in entries if not entry.ended_at)
    stage.narrator.say(f"main has {len(before)} tasks. In the queue: {left or 'none'}.")
    await stage.nodes[ORIGIN].start()
    await stage.client.plans.wait(PLAN)
    since = (await stage.project.tasks_on_main())[len(before) :]
    stage.narrator.say(
        f"{ORIGIN} starts again, as process {stage.nodes[ORIGIN].pid}, and lands {', '.join(since) or 'no more'}."
    )
