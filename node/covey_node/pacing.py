"""Shares the event loop among users, where one of them has far more for it to do than the rest."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

T = TypeVar("T")

AT_ONCE = 8
# The loop's timers are no finer.
_REST_S = 0.002
_MOST_REST_S = 0.2


class Turnstile:
    """For many small pieces of work: a few of each user's pass at once, and the rest follow in order, with rests."""

    def __init__(self) -> None:
        self._passed: dict[str, int] = {}
        self._queues: dict[str, deque[Callable[[], object]]] = {}

    def let(self, user: str, work: Callable[[], object]) -> None:
        if user not in self._passed:
            self._passed[user] = 0
            asyncio.get_running_loop().call_soon(self._turn, user)
        if self._passed[user] < AT_ONCE:
            self._passed[user] += 1
            work()
        else:
            self._queues.setdefault(user, deque()).append(work)

    async def wait(self, user: str) -> None:
        passed = asyncio.Event()
        self.let(user, passed.set)
        await passed.wait()

    def _turn(self, user: str) -> None:
        queue = self._queues.get(user, deque())
        for _ in range(min(len(queue), AT_ONCE)):
            queue.popleft()()
        if queue:
            asyncio.get_running_loop().call_later(_REST_S, self._turn, user)
        else:
            self._queues.pop(user, None)
            del self._passed[user]


async def in_one_go(work: Callable[..., T], *arguments: object) -> T:
    """For a large copy or parse, which holds the interpreter even in a thread. Other calls get as long afterwards."""
    began_at = time.monotonic()
    result = await asyncio.to_thread(work, *arguments)
    await asyncio.sleep(min(time.monotonic() - began_at, _MOST_REST_S))
    return result


class _Slices:
    def __init__(self) -> None:
        self.next_of: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.running = asyncio.Lock()
        self.worked_s = 0.0


_slices: WeakKeyDictionary[asyncio.AbstractEventLoop, _Slices] = WeakKeyDictionary()


@contextlib.asynccontextmanager
async def one_slice(user: str) -> AsyncIterator[None]:
    """For a few milliseconds of a long computation, with no `await` in them.

    Users take turns, and the loop rests for as long as it has worked, so that a call which needs it ten times
    does not wait for ten slices.
    """
    slices = _slices.get(loop := asyncio.get_running_loop()) or _slices.setdefault(loop, _Slices())
    async with slices.next_of.setdefault(user, asyncio.Lock()), slices.running:
        if slices.worked_s >= _REST_S:
            rest_s, slices.worked_s = slices.worked_s, 0
            await asyncio.sleep(rest_s)
        began_s = time.thread_time()
        try:
            yield
        finally:
            slices.worked_s += time.thread_time() - began_s


async def wait_for_turn(user: str) -> None:
    """For work that has its slice later on: it need not even begin before the user's earlier slices are done."""
    async with one_slice(user):
        pass
