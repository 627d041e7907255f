"""Nodes inside the test's process, for what needs a clock that can jump or a look between two commits."""

import asyncio
import contextlib
import time

from covey_node.app.node import running
from covey_node.clock import Clock
from covey_node.home import Home


class JumpingClock(Clock):
    def __init__(self):
        self._ahead_s = 0
        self._timers = {}

    def now(self):
        return time.time() + self._ahead_s

    def call_later(self, delay_s, callback):
        def ring():
            del self._timers[timer]
            callback()

        timer = asyncio.get_running_loop().call_later(delay_s, ring)
        self._timers[timer] = (self.now() + delay_s, ring)
        return timer

    def jump(self, days):
        self._ahead_s += days * 86_400
        for timer, (at, ring) in list(self._timers.items()):
            if at <= self.now() and not timer.cancelled():
                timer.cancel()
                ring()


@contextlib.asynccontextmanager
async def serving(node, clock):
    """Runs a `tests.cluster.Node` that has no process. Yields its core and its owner's client."""
    hurry = asyncio.Event()
    hurry.set()
    async with running(Home(node.home), clock, hurry) as core, node.client() as client:
        yield core, client
