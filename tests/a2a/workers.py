"""Workers for the A2A tests."""

import asyncio
from collections import defaultdict

_gates = defaultdict(asyncio.Event)


async def diary(turn):
    """Answers with all that its session has been told."""
    with (turn.session_dir / "diary").open("a") as file:
        file.write(turn.request)
    return (turn.session_dir / "diary").read_text()


async def gate(turn):
    """`open NAME` lets the task whose prompt is NAME go on."""
    if turn.request.startswith("open "):
        _gates[turn.request.removeprefix("open ")].set()
        return "opened"
    await turn.write("before ")
    await _gates[turn.request].wait()
    return "after"
