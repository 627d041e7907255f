"""Pauses a worker whose agent has reached its usage limit or lost its login, and ends that when it works again.

Only a trial decides: one word, asked of the worker's usual model in a session that no task has touched. A task may
name another model, and its tools can spoil its own session or speak in its agent's name.
"""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial

from covey.backoff import Backoff
from covey.errors import ShuttingDown
from covey.v1.node_pb2 import Lapse
from covey_node.clock import Alarm, Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.workers.catalog import Catalog
from covey_node.workers.pauses import Pauses
from covey_node.workers.turn import CannotWork, TurnFailed

log = logging.getLogger(__name__)

# Also before a time that was named, since credit may be bought. A trial that is refused costs nothing.
BACKOFF = Backoff.doubling(15, 900)


class Lapses:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        catalog: Catalog,
        pauses: Pauses,
        trial: Callable[[str], Awaitable[TurnFailed | None]],
    ) -> None:
        self._store, self._clock, self._catalog, self._pauses, self._trial = store, clock, catalog, pauses, trial
        self._under_way: dict[str, asyncio.Task[bool]] = {}
        self._due_at: dict[str, float] = {}
        self._trials_made: dict[str, int] = {}
        self._alarm = Alarm(clock, self._try_those_due)
        self._stopped = False

    async def start(self) -> None:
        """Its environment, and so its keys, may be new."""
        self.try_all_soon()

    async def stop(self) -> None:
        self._stopped = True
        self._alarm.cancel()
        for trial in (trials := list(self._under_way.values())):
            trial.cancel()
        await asyncio.gather(*trials, return_exceptions=True)

    async def works(self, worker: str) -> bool:
        """Whether a trial gets an answer. What else it finds is on disk by then."""
        return await asyncio.shield(self._begin(worker))

    def try_all_soon(self) -> None:
        for worker in (*self._catalog.lapses, *self._under_way):
            self.try_soon(worker)

    def try_soon(self, worker: str) -> None:
        """For a change that may have mended it."""
        if worker in self._catalog.lapses or worker in self._under_way:
            self._trials_made.pop(worker, None)
            self._due_at[worker] = now = self._clock.now()
            self._alarm.set(now)

    def end(self, tx: Tx, worker: str) -> bool:
        """Returns whether it had one."""
        tx.after_commit(partial(self.try_soon, worker))
        return self._pauses.set_lapse(tx, worker, None)

    def _try_those_due(self) -> None:
        now = self._clock.now()
        for worker, at in list(self._due_at.items()):
            if worker in self._under_way or self._stopped:
                continue
            if worker not in self._catalog.lapses:
                del self._due_at[worker]
                self._trials_made.pop(worker, None)
            elif at <= now:
                self._begin(worker)
            else:
                self._alarm.set(at)

    def _begin(self, worker: str) -> asyncio.Task[bool]:
        if worker not in self._under_way:
            self._due_at.pop(worker, None)
            self._under_way[worker] = asyncio.create_task(self._try(worker), context=contextvars.Context())
        return self._under_way[worker]

    async def _try(self, worker: str) -> bool:
        try:
            # A refusal from before a change that may have mended it says nothing.
            while (failure := await self._trial(worker)) and worker in self._due_at and not self._stopped:
                del self._due_at[worker]
            if not self._stopped:
                await self._store.write_until_stored(partial(self._record, worker, failure))
            return failure is None
        except ShuttingDown:
            return False
        finally:
            del self._under_way[worker]
            self._plan_next(worker)

    def _plan_next(self, worker: str) -> None:
        now, made = self._clock.now(), self._trials_made.get(worker, 0)
        self._trials_made[worker] = made + 1
        lapse = self._catalog.lapses.get(worker)
        named = lapse.until if lapse and lapse.until > now else math.inf
        self._due_at.setdefault(worker, min(now + BACKOFF.delay_s(made), named))
        self._try_those_due()

    def _record(self, worker: str, failure: TurnFailed | None, tx: Tx) -> None:
        known = self._catalog.lapses.get(worker)
        if isinstance(failure, CannotWork) and worker in self._catalog.worker_settings():
            since = known.since if known and known.cause == failure.cause else tx.now
            lapse = Lapse(cause=failure.cause, since=since, until=failure.until)
            # "In two hours" gives another second each time, and every waiting task would be told of it.
            if known and tx.now < known.until and abs(known.until - lapse.until) < BACKOFF.steps_s[0]:
                lapse.until = min(known.until, lapse.until)
            if self._pauses.set_lapse(tx, worker, lapse, failure.reason) and since == tx.now:
                log.warning("The worker %s is paused: %s", worker, failure.reason)
        # Any other fault leaves it open whether the lapse is over, so only the agent's own word ends it then.
        elif known and (failure is None or 0 < known.until <= tx.now):
            self._pauses.set_lapse(tx, worker, None)
            log.info("The worker %s is no longer paused", worker)
