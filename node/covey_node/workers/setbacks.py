"""Decides what becomes of a task whose turn met a usage limit or a lost login."""

import asyncio
import heapq
from collections import deque
from functools import partial

from covey.lapses import own_limit_words
from covey_node.clock import Alarm, Clock
from covey_node.shortages import Say
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher
from covey_node.workers.lapses import Lapses
from covey_node.workers.turn import ActiveTurn, CannotWork, Runner, Setback

_MOST_REMEMBERED = 1000


class Setbacks:
    def __init__(self, store: Store, clock: Clock, catalog: Catalog, lapses: Lapses, dispatcher: Dispatcher) -> None:
        self._store, self._catalog, self._lapses, self._dispatcher = store, catalog, lapses, dispatcher
        # Tasks that wait alone, by when they go on. After a restart each is tried again, and names its time again.
        self._alone: list[tuple[float, int]] = []
        self._alarm = Alarm(clock, lambda: store.post(self._let_go))
        self._clock, self._pauses_changed = clock, asyncio.Event()
        self._had_another_go: deque[tuple[int, int]] = deque(maxlen=_MOST_REMEMBERED)

    def guarding(self, run: Runner) -> Runner:
        """For a runner that raises `CannotWork`, and has a trial."""

        async def guarded(turn: ActiveTurn) -> None:
            try:
                await run(turn)
            except CannotWork as fault:
                with turn.clock_stopped():
                    if (until := await self._judge(turn, fault)) is not None:
                        turn.setback = Setback(until, partial(self._outlast, turn.row.task.worker, until))
                raise

        return guarded

    async def _judge(self, turn: ActiveTurn, fault: CannotWork) -> float | None:
        """The time before which the task is not to go on, or 0. None if it is to fail."""
        worker, attempt = turn.row.task.worker, (turn.row.seq, turn.attempt)
        works = worker not in self._catalog.lapses and await self._lapses.works(worker)
        if worker in self._catalog.lapses:
            return 0
        # The fault is the task's own, such as the limit of a model that it names.
        if fault.until:
            return fault.until
        # Or it was mended between the turn and the trial.
        if works and attempt not in self._had_another_go:
            self._had_another_go.append(attempt)
            return 0
        return None

    def pauses_changed(self) -> None:
        self._pauses_changed.set()
        self._pauses_changed = asyncio.Event()

    async def _outlast(self, worker: str, until: float, say: Say) -> None:
        if until:
            say(own_limit_words(until))
            alarm = Alarm(self._clock, (over := asyncio.Event()).set)
            alarm.set(until)
            try:
                await over.wait()
            finally:
                alarm.cancel()
        while worker in self._catalog.lapses:
            say(self._catalog.why_waiting(worker))
            await self._pauses_changed.wait()

    def hold(self, tx: Tx, row: Row, until: float) -> None:
        self._dispatcher.keep_back(tx, row, kept=True)
        heapq.heappush(self._alone, (until, row.seq))
        self._alarm.set(until)

    def holds(self, seq: int) -> bool:
        return any(held == seq for _, held in self._alone)

    def _let_go(self, tx: Tx) -> None:
        while self._alone and self._alone[0][0] <= tx.now:
            entry = heapq.heappop(self._alone)
            tx.on_rollback(partial(self._hold_again, entry))
            for row in rows.select(tx, "WHERE seq = ? AND state = 'queued'", entry[1]):
                self._dispatcher.keep_back(tx, row, kept=False)
        if self._alone:
            self._alarm.set(self._alone[0][0])

    def _hold_again(self, entry: tuple[float, int]) -> None:
        heapq.heappush(self._alone, entry)
        self._alarm.set(entry[0])
