"""The functions of the benchmarks' `python` workers. They run inside the nodes."""

import asyncio

from covey import Turn

_released = asyncio.Event()


async def echo(turn: Turn) -> str:
    return turn.request


async def count(turn: Turn) -> str:
    return str(sum(handoff.outcome == "completed" for handoff in turn.handoffs))


async def fuse(turn: Turn) -> str:
    """The prompt `hold` fails as soon as another task has come, so that a failure can be timed by itself."""
    if turn.request != "hold":
        _released.set()
        return "released"
    await _released.wait()
    raise RuntimeError("this task was made to fail")
