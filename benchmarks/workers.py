"""The functions of the benchmarks' `python` workers. They run inside the nodes."""

import asyncio

from covey import Turn

_released = asyncio.Event()


async def echo(turn: Turn) -> str:
    return turn.request


async def count(turn: Turn) -> str:
    return str(sum(handoff.outcome == "completed" for handoff in turn.handoffs))


async def held(turn: Turn) -> str:
    """It waits for `release`, so that what follows can be timed by itself."""
    await _released.wait()
    return turn.request


async def fuse(turn: Turn) -> str:
    await _released.wait()
    raise RuntimeError("this task was made to fail")


async def release(turn: Turn) -> str:
    _released.set()
    return "released"
