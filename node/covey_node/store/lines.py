"""The writes that wait for a commit, and the order in which they get into one."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from contextvars import ContextVar
from operator import itemgetter
from typing import Any

from covey_node.store.transaction import Tx

_LATELY_S = 5.0

# The line of the user whose call is being served.
serving = ContextVar("serving", default="")
# Its round, its number in order of arrival, its work, and its answer, which is None if it was posted.
Write = tuple[int, int, Callable[[Tx], Any], asyncio.Future[Any] | None]
_ANSWER = itemgetter(3)


class Lines:
    """A user's or a peer's line has one write in each round, so a flood waits only behind itself.

    A write with no line joins the present round, and so nothing overtakes it.
    """

    def __init__(self) -> None:
        self.calls = 0
        self._heap: list[Write] = []
        self._arrivals = itertools.count()
        self._round = 0
        self._next_rounds: dict[str, int] = {}
        self._last_line, self._changed_at = "", -_LATELY_S

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, work: Callable[[Tx], Any], done: asyncio.Future[Any] | None, line: str = "") -> None:
        its_round = self._round
        if line:
            if (next_round := self._next_rounds.get(line, 0)) > its_round:
                its_round = next_round
            self._next_rounds[line] = its_round + 1
            if line != self._last_line:
                self._last_line, self._changed_at = line, time.monotonic() if self._last_line else -_LATELY_S
        heapq.heappush(self._heap, (its_round, next(self._arrivals), work, done))
        self.calls += done is not None

    def has_lately_had_another(self, line: str) -> bool:
        return self._last_line not in ("", line) or time.monotonic() - self._changed_at < _LATELY_S

    def add_last(self, work: Callable[[Tx], Any], done: asyncio.Future[Any]) -> None:
        self._push((max([self._round, *self._next_rounds.values()]), next(self._arrivals), work, done))

    def take(self, count: int) -> list[Write]:
        group = [*map(heapq.heappop, itertools.repeat(self._heap, count))]
        self.calls -= count - [*map(_ANSWER, group)].count(None)
        return group

    def cut(self, group: list[Write], kept: int) -> None:
        """So many of the group have run. The others wait on."""
        while len(group) > kept:
            self._push(group.pop())
        if group:
            self._round = max(self._round, group[-1][0] + 1)

    def _push(self, write: Write) -> None:
        heapq.heappush(self._heap, write)
        self.calls += write[3] is not None
