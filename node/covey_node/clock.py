"""The one source of time and timers, so that tests can replace it."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# The loop's timers stand still while a laptop sleeps, so a far deadline is approached in steps.
_LONGEST_STEP_S = 600


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        return time.time()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay_s, callback)


class Alarm:
    """Rings once at the earliest time that it was set to. A chore keeps its deadlines in the store and
    sets one alarm for the first, so that any number of them costs nothing while idle."""

    def __init__(self, clock: Clock, ring: Callable[[], object]) -> None:
        self._clock = clock
        self._ring = ring
        self._at = float("inf")
        self._timer: Timer | None = None

    def set(self, at: float) -> None:
        if at < self._at:
            self.cancel()
            self._at = at
            delay_s = min(max(at - self._clock.now(), 0), _LONGEST_STEP_S)
            self._timer = self._clock.call_later(delay_s, self._wake)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = float("inf"), None

    def _wake(self) -> None:
        at = self._at
        self.cancel()
        if self._clock.now() >= at:
            self._ring()
        else:
            self.set(at)
