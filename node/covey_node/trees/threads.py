"""Runs work on a tree off the event loop, and ends it when its caller is cancelled."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

from covey_node.trees.walking import abandoned

T = TypeVar("T")


async def off_loop(work: Callable[[], T]) -> T:
    """However it ends, the thread has let go of the tree by then, so whoever touches that next does not race it."""
    context = contextvars.copy_context()
    context.run(abandoned.set, unwanted := threading.Event())
    running = asyncio.get_running_loop().run_in_executor(None, context.run, work)
    try:
        return await asyncio.shield(running)
    finally:
        unwanted.set()
        while not running.done():
            with contextlib.suppress(Exception, asyncio.CancelledError):
                await asyncio.shield(running)
