"""A worker for nodes in the test's own process, which does what the test tells it, a step at a time."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from covey import Client


@dataclass
class Stage:
    # By task id: async functions of `turn` and a client. The first that returns text ends the turn.
    steps: dict = field(default_factory=lambda: defaultdict(asyncio.Queue))
    # By task id: what each of its turns was told.
    prompts: dict = field(default_factory=lambda: defaultdict(list))
    alerts: asyncio.Queue = field(default_factory=asyncio.Queue)
    alerts_fail: bool = False


stage = Stage()


async def act(turn):
    stage.prompts[turn.task_id].append(turn.prompt)
    if turn.task_id.startswith("alert-"):
        stage.alerts.put_nowait(turn.prompt)
        assert not stage.alerts_fail
        if turn.task_id not in stage.steps:
            return ""
    elif turn.request == "fail":
        raise RuntimeError("it broke")
    elif turn.request != "hold":
        return turn.request
    async with Client() as covey:
        while (answer := await (await stage.steps[turn.task_id].get())(turn, covey)) is None:
            pass
        return answer
