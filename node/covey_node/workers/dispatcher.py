"""Wakes workers: decides which ready task gets the next turn. A sleeping worker is only its settings."""

import asyncio
import contextvars
import logging
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable

from covey.v1.mesh_pb2 import Load
from covey.words import CancelCause, State
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.ledger import Ledger
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.workers.catalog import Catalog
from covey_node.workers.queues import WorkerQueue
from covey_node.workers.turn import ActiveTurn, Runner
from covey_node.workers.turns import Turns

log = logging.getLogger(__name__)

_STOP_PATIENCE_S = 10


class Dispatcher:
    """The queues mirror the store, and are read from it again after any rollback that touched them."""

    def __init__(
        self, store: Store, ledger: Ledger, stopping: Stopping, catalog: Catalog, turns: Turns, run: Runner
    ) -> None:
        self._store, self._catalog, self._turns, self._run = store, catalog, turns, run
        self.on_load_changed: list[Callable[[], None]] = []
        self.active: dict[int, ActiveTurn] = {}
        self._queues: defaultdict[str, WorkerQueue] = defaultdict(WorkerQueue)
        self._busy_sessions: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._processes = Counter[bool]()
        # Workers that may be able to start a task, and those that wait for a process slot, each in turn.
        self._stirred: OrderedDict[str, None] = OrderedDict()
        self._starved: OrderedDict[str, None] = OrderedDict()
        self._drivers: set[asyncio.Task[None]] = set()
        self._stale = True
        self._started = False
        ledger.on_released.append(self._released)
        ledger.on_ended.append(self._ended)
        stopping.on_stop_asked.append(self._stop_asked)
        store.before_commit.append(self._fill)

    def start(self) -> None:
        self._started = True
        self._store.stir()

    def settings_changed(self) -> None:
        self._stirred.update(dict.fromkeys(self._queues))
        self._store.stir()

    def load(self) -> Load:
        return Load(
            running={name: len(busy) for name, busy in self._busy_sessions.items() if busy},
            queued={name: len(queue) for name, queue in self._queues.items() if queue},
        )

    def tasks_held_by(self, worker: str) -> int:
        return len(self._busy_sessions.get(worker, ())) + len(self._queues.get(worker, ()))

    async def stop(self, grace_s: float, hurry: asyncio.Event) -> None:
        """Starts no more turns, lets the running ones finish within the grace, then interrupts them."""
        self._started = False
        # Turns whose start is being committed count as running.
        await asyncio.wait([self._store.write(lambda _: None)])
        if self._drivers:
            log.info("Waiting up to %g s for %d running turns", grace_s, len(self._drivers))
            racers = [asyncio.create_task(asyncio.wait(self._drivers)), asyncio.create_task(hurry.wait())]
            await asyncio.wait(racers, timeout=grace_s, return_when=asyncio.FIRST_COMPLETED)
            for racer in racers:
                racer.cancel()
        for turn in self.active.values():
            turn.stop(CancelCause.SHUTDOWN)
        if self._drivers:
            await asyncio.wait(self._drivers, timeout=_STOP_PATIENCE_S)

    def _released(self, tx: Tx, row: Row) -> None:
        if not row.executor:
            self._enqueue(row)
            tx.on_rollback(self._mark_stale)

    def _ended(self, tx: Tx, row: Row) -> None:
        if row.seq not in self.active and (queue := self._queues.get(row.task.worker)):
            queue.remove(row.seq)
            tx.on_rollback(self._mark_stale)

    def _stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if turn := self.active.get(row.seq):
            tx.after_commit(lambda: turn.stop(cause))

    def _mark_stale(self) -> None:
        self._stale = True

    def _enqueue(self, row: Row) -> None:
        name = row.task.worker
        settings = self._catalog.worker_settings().get(name)
        # A persistent worker keeps strict order. Otherwise users take turns, so that a flood starves no one.
        line = "" if settings and settings.persistent else row.scope
        self._queues[name].add(row.seq, line, (row.scope, row.task.session))
        self._stirred[name] = None

    def _reload(self, tx: Tx) -> None:
        self._queues.clear()
        ready = rows.select(tx, "WHERE state = 'queued' AND hold = '' AND executor = ''")
        for row in sorted(ready, key=lambda row: (row.task.queued_at, row.seq)):
            self._enqueue(row)
        self._stale = False

    def _fill(self, tx: Tx) -> None:
        if not self._started:
            return
        if self._stale:
            self._reload(tx)
        if self._stirred:
            tx.on_rollback(self._mark_stale)
            for listener in self.on_load_changed:
                tx.after_commit(listener)
        while self._stirred:
            name, _ = self._stirred.popitem(last=False)
            if self._start_next(tx, name):
                self._stirred[name] = None

    def _start_next(self, tx: Tx, name: str) -> bool:
        queue, busy = self._queues[name], self._busy_sessions[name]
        settings = self._catalog.worker_settings().get(name)
        if not queue or (settings and len(busy) >= settings.slots):
            return False
        if settings and settings.uses_process and self._processes[True] >= self._catalog.node_settings().max_processes:
            self._starved[name] = None
            return False
        if (seq := queue.take(busy)) is None:
            return False
        self._starved.pop(name, None)
        row = rows.get(tx, seq)
        if row.task.state == State.QUEUED and (turn := self._turns.begin(tx, row)):
            self._occupy(turn)
            tx.on_rollback(lambda: self._vacate(turn))
            tx.after_commit(lambda: self._wake(turn))
        return True

    def _occupy(self, turn: ActiveTurn) -> None:
        self.active[turn.row.seq] = turn
        self._busy_sessions[turn.row.task.worker].add((turn.row.scope, turn.row.task.session))
        self._processes[turn.settings.uses_process] += 1

    def _vacate(self, turn: ActiveTurn) -> None:
        del self.active[turn.row.seq]
        self._busy_sessions[turn.row.task.worker].remove((turn.row.scope, turn.row.task.session))
        self._processes[turn.settings.uses_process] -= 1
        if turn.settings.uses_process:
            # Ahead of a worker that was stirred by an arrival, or a flood would take each freed slot.
            for name in reversed(self._starved):
                self._stirred[name] = None
                self._stirred.move_to_end(name, last=False)
        self._stirred[turn.row.task.worker] = None

    def _wake(self, turn: ActiveTurn) -> None:
        driver = asyncio.create_task(self._drive(turn), context=contextvars.Context())
        self._drivers.add(driver)
        driver.add_done_callback(self._drivers.discard)

    async def _drive(self, turn: ActiveTurn) -> None:
        def conclude(tx: Tx) -> None:
            self._vacate(turn)
            tx.on_rollback(lambda: self._occupy(turn))
            self._turns.conclude(tx, turn)

        await turn.run(self._run)
        await self._store.write_until_stored(conclude)
