"""A clock that moves only when a test says so, and a node in the test's own process to give it to."""

import asyncio
import contextlib
import heapq
import itertools
from dataclasses import dataclass, field

from covey_node.app.node import running
from covey_node.clock import Clock
from covey_node.home import Home

MINUTE, HOUR, DAY = 60, 3600, 86_400
# Monday, 2030-01-07T12:00:00Z. In the future, so that certificates made now are good.
START = 1_894_017_600.0


@dataclass(order=True)
class _Timer:
    at: float
    number: int
    callback: object = field(compare=False)

    def cancel(self):
        self.callback = None


class FakeClock(Clock):
    """Like the real one, it has a wall time that can be set, and timers that count elapsed time."""

    def __init__(self, now=START):
        self._offset, self._elapsed = now, 0.0
        self._timers, self._numbers = [], itertools.count()

    def now(self):
        return self._offset + self._elapsed

    def call_later(self, delay_s, callback):
        if delay_s <= 0:
            return asyncio.get_running_loop().call_soon(callback)
        heapq.heappush(self._timers, timer := _Timer(self._elapsed + delay_s, next(self._numbers), callback))
        return timer

    def advance(self, seconds):
        """One leap, after which every timer that has come due rings."""
        self._elapsed += seconds
        while self._timers and self._timers[0].at <= self._elapsed:
            if callback := heapq.heappop(self._timers).callback:
                callback()

    def set(self, now):
        """As when someone sets the machine's clock: no timer notices."""
        self._offset = now - self._elapsed

    @property
    def timers(self):
        return sum(timer.callback is not None for timer in self._timers)


@contextlib.asynccontextmanager
async def in_process(node, clock):
    """Runs a `tests.cluster.Node` here and yields its core. Leaving the block interrupts its turns at once."""
    hurry = asyncio.Event()
    hurry.set()
    async with running(Home(node.home), clock, hurry) as core:
        yield core


async def settled(core):
    """Returns once the writes that are under way, and those that they set off, are committed."""
    for _ in range(3):
        await core.store.write(lambda tx: None)
