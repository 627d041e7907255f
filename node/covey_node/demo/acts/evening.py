"""Makes the repository, and sends its backlog."""

from covey_node.demo.project import BACKLOG
from covey_node.demo.stage import ORIGIN, Stage

TITLE = "The evening: a backlog is sent"


async def play(stage: Stage) -> None:
    await stage.project.create()
    stage.narrator.say(f"{ORIGIN} has a git repository, whose .covey.toml says how to run its tests.")
    await stage.type(f"plan send {BACKLOG.name} --land")
