"""The checks that run or wait on this node. They run side by side up to a setting, and users take turns."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from covey_node.checks import benches
from covey_node.checks.cases import Case
from covey_node.clock import Clock
from covey_node.workers.occupancy import Use


class Evicted(Exception):
    """The node's owner has stopped the check."""


class Line:
    def __init__(self, clock: Clock, most: Callable[[], int]) -> None:
        self._clock, self._most = clock, most
        self._uses: dict[Case, Use] = {}
        self._waiting: dict[Case, asyncio.Event] = {}
        self._lanes: dict[Case, int] = {}
        # By user: the number of their last turn.
        self._served: dict[str, int] = {}
        self._turns = itertools.count(1)
        self.on_changed: list[Callable[[], None]] = []

    def uses(self) -> list[Use]:
        return list(self._uses.values())

    async def let_copy(self, workspace: Path) -> None:
        """A check that is about to copy a workspace goes ahead of the next turn there. One that queues does not."""
        for case in [case for case in self._uses if case.is_put_off or case in self._lanes]:
            if case.workspace == workspace:
                await case.copied.wait()

    @contextlib.asynccontextmanager
    async def joined(self, case: Case) -> AsyncIterator[None]:
        task, stay = asyncio.current_task(), asyncio.timeout(None)

        def evict() -> asyncio.Task[object] | None:
            if case in self._uses and not stay.expired():
                stay.reschedule(0)
            return task

        self._uses[case] = Use(case.row, self._clock.now(), True, evict)
        self._tell()
        try:
            async with stay:
                yield
        except TimeoutError:
            if stay.expired():
                raise Evicted from None
            raise
        finally:
            del self._uses[case]
            case.copied.set()
            self._tell()

    @contextlib.asynccontextmanager
    async def lane(self, case: Case) -> AsyncIterator[int]:
        """Waits for its turn. No other check that would use the same caches has this number meanwhile."""
        admitted = self._waiting[case] = asyncio.Event()
        self.admit()
        try:
            await admitted.wait()
            yield self._lanes[case]
        finally:
            self._waiting.pop(case, None)
            self._lanes.pop(case, None)
            self.admit()

    def admit(self) -> None:
        while len(self._lanes) < self._most() and (case := self._next()):
            caches = benches.caches_of(case)
            taken = {lane for other, lane in self._lanes.items() if benches.caches_of(other) == caches}
            self._lanes[case] = next(lane for lane in itertools.count() if lane not in taken)
            self._served[case.row.scope] = next(self._turns)
            self._waiting.pop(case).set()

    def _next(self) -> Case | None:
        """The oldest of the user who has the fewest running. A `cache` that the owner names has only one lane."""
        running = Counter(case.row.scope for case in self._lanes)
        in_use = set(filter(None, map(benches.named_cache, self._lanes)))
        ready = (case for case in self._waiting if benches.named_cache(case) not in in_use)
        return min(ready, key=lambda case: (running[case.row.scope], self._served.get(case.row.scope, 0)), default=None)

    def _tell(self) -> None:
        for listener in self.on_changed:
            listener()
