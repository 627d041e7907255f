"""The one source of time and timers, so that tests can replace it."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Iterable
from typing import Protocol

# The loop's timers stand still while a laptop sleeps, so a far deadline is approached in steps.
_LONGEST_STEP_S = 600
_FAR_S, _YOUNG_S = 10, 0.5
_STINT_S, _STINT_STEPS = 0.01, 256
_TURNS_AFTER_A_STINT = 8
_ASK_EVERY_S = 0.004


class Timer(Protocol):
    def cancel(self) -> None: ...


class _FarTimer:
    __slots__ = ("at", "callback", "handle")

    def __init__(self, at: float, callback: Callable[[], object]) -> None:
        self.at = at
        self.callback: Callable[[], object] | None = callback
        self.handle: Timer | None = None

    def cancel(self) -> None:
        self.callback = None
        if self.handle:
            self.handle.cancel()


class Clock:
    """Most far timers are time limits, cancelled within milliseconds. The loop gets only those that last."""

    _young: list[_FarTimer] | None = None
    _asked_at = _worked_s = 0.0

    def now(self) -> float:
        return time.time()

    def worked_s(self) -> float:
        """It runs only while this thread works, so a busy machine does not cut a short `Stint` in two."""
        if (passed_s := time.monotonic() - self._asked_at) < _ASK_EVERY_S:
            return self._worked_s + passed_s
        # Unlike the other clock, this one takes a system call.
        self._asked_at, self._worked_s = time.monotonic(), time.thread_time()
        return self._worked_s

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        if delay_s < _FAR_S:
            return asyncio.get_running_loop().call_later(delay_s, callback)
        if self._young is None:
            self._young = []
            asyncio.get_running_loop().call_later(_YOUNG_S, self._start_survivors, context=contextvars.Context())
        self._young.append(timer := _FarTimer(time.monotonic() + delay_s, callback))
        return timer

    def _start_survivors(self) -> None:
        young, self._young, loop = self._young or [], None, asyncio.get_running_loop()
        for timer in young:
            if timer.callback:
                timer.handle = loop.call_later(timer.at - time.monotonic(), timer.callback)


class Stint:
    """As much as one chore may do before the event loop must serve others. It always has room for one step."""

    def __init__(self, clock: Clock, most_s: float = _STINT_S) -> None:
        self._worked_s = clock.worked_s
        self._ends_at = self._worked_s() + most_s
        self._steps = 0
        self.is_over = False

    def count_step(self) -> None:
        self._steps += 1
        self.is_over = self._steps >= _STINT_STEPS or self._worked_s() >= self._ends_at


async def in_stints(clock: Clock, steps: Iterable[object]) -> None:
    """Runs through long work that needs no transaction. A thread would fight the loop for the interpreter."""
    stint = Stint(clock)
    for _ in steps:
        stint.count_step()
        if stint.is_over:
            await give_way()
            stint = Stint(clock)


async def give_way() -> None:
    """After a stint: a call takes several turns of the loop, and must not wait for another stint at each."""
    for _ in range(_TURNS_AFTER_A_STINT):
        await asyncio.sleep(0)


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
