"""Wakes workers: decides which ready task gets the next turn. A sleeping worker is only its settings."""

import asyncio
import contextvars
import logging
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from google.protobuf.message import DecodeError

from covey.shortage import Resource
from covey.v1.mesh_pb2 import Load
from covey.v1.task_pb2 import Task
from covey.words import CancelCause, State
from covey_node.clock import Clock, Stint
from covey_node.shortages import Patience, Shortages
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.rests import Rests
from covey_node.store.transaction import Tx
from covey_node.tasks import queue_places, rows
from covey_node.tasks.rows import Row
from covey_node.workers.catalog import Catalog
from covey_node.workers.occupancy import Use
from covey_node.workers.put_back import PutBack
from covey_node.workers.queues import FIRST, Entry, Session, WorkerQueue
from covey_node.workers.turn import ActiveTurn, Runner
from covey_node.workers.turns import Turns

log = logging.getLogger(__name__)

_STOP_PATIENCE_S = 10
_MANY_HANDOFFS = 100


@dataclass(slots=True)
class _Seat:
    """What a turn keeps others from."""

    turn: ActiveTurn
    worker: str
    session: Session
    uses_process: bool
    # Of a task that has been put back before.
    patience: Patience | None


class Dispatcher:
    """The queues mirror the store. They are read from it once, and a rollback takes each change of theirs back."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        catalog: Catalog,
        shortages: Shortages,
        halted_scopes: Collection[str],
        turns: Turns,
        run: Runner,
    ) -> None:
        self._clock, self._halted_scopes = clock, halted_scopes
        self._shortages, self._put_back = shortages, PutBack(self._stir)
        self._store, self._catalog, self._turns, self._run = store, catalog, turns, run
        self.on_load_changed: list[Callable[[], None]] = []
        self.active: dict[int, ActiveTurn] = {}
        self._queues: defaultdict[str, WorkerQueue] = defaultdict(WorkerQueue)
        self._processes = 0
        # By worker, the slots that are kept for tasks which are on their way, and the processes that those need.
        self.reserved: dict[str, int] = {}
        self.reserved_processes = 0
        # Workers that may be able to start a task, and those that wait for a process slot, each in turn.
        self._stirred: OrderedDict[str, None] = OrderedDict()
        self._starved: OrderedDict[str, None] = OrderedDict()
        # Those that may have passed over a user who owes a stop: see tasks/arrears.py.
        self._passing_over: dict[str, None] = {}
        # The workers whose last turn took long to begin.
        self._rests = Rests(store, self._stir)
        # Set only while the ending of every turn is on disk.
        self._all_asleep = asyncio.Event()
        self._all_asleep.set()
        self._started = False
        store.after_commit.append(self._committed)

    def load_queues(self, tx: Tx) -> None:
        """Before the node serves."""
        sql = "SELECT seq, scope, worker, record FROM tasks WHERE state = 'queued' AND hold = '' AND executor = ''"
        ready = []
        for seq, scope, worker, record in tx.execute(sql):
            try:
                task = Task.FromString(record)
            except DecodeError:
                task = Task()  # It is set aside when its turn is to begin.
            session, stays_behind = (sys.intern(scope), task.session), queue_places.stays_behind(task)
            ready.append((task.queued_at, seq, sys.intern(worker), session, -task.priority, stays_behind))
        for queue in self._queues.values():
            queue.clear()
        for _, seq, worker, session, rank, stays_behind in sorted(ready):
            self._enqueue(worker, seq, session, rank, stays_behind)

    def start(self) -> None:
        self._started = True
        self._store.stir()

    def start_turns(self, tx: Tx) -> None:
        """Before each commit."""
        if not self._started:
            return
        if self._passing_over:
            self._stirred.update(self._passing_over)
            self._passing_over.clear()
        if self._store.failed_at:
            self._shortages.look(Resource.DISK)
        # The end of a shortage stirs the store.
        if not self._stirred or self._shortages.look():
            return
        tx.on_rollback(partial(self._stirred.update, list(self._stirred.items())))
        for listener in self.on_load_changed:
            tx.after_commit(listener)
        stint = Stint(self._clock)
        while self._stirred and not stint.is_over:
            name, _ = self._stirred.popitem(last=False)
            if name not in self._rests.resting and self._start_next(tx, name):
                self._stirred[name] = None
                stint.count_step()
        if self._stirred:
            tx.after_commit(self._store.stir)

    def settings_changed(self) -> None:
        self._stirred.update(dict.fromkeys(self._queues))
        self._store.stir()

    def load(self) -> Load:
        return Load(
            running={name: len(queue.busy) for name, queue in self._queues.items() if queue.busy},
            queued={name: len(queue) for name, queue in self._queues.items() if queue},
        )

    def uses(self) -> list[Use]:
        return [Use(turn.row, turn.began_at, False, turn.evict) for turn in self.active.values()]

    def tasks_held_by(self, worker: str) -> int:
        queue = self._queues.get(worker)
        return 0 if queue is None else len(queue.busy) + len(queue) + self._put_back.count(worker)

    @property
    def is_started(self) -> bool:
        return self._started

    def turns_of(self, worker: str) -> int:
        return 0 if (queue := self._queues.get(worker)) is None else len(queue.busy)

    def ready_for(self, worker: str) -> int:
        """At most how many of the tasks that named it could start."""
        queue = self._queues.get(worker)
        return (len(queue) if queue and queue.is_ready else 0) + bool(self._put_back.due(worker))

    def idle_processes(self) -> int:
        return self._catalog.node_settings().max_processes - self._processes

    def is_starved(self) -> bool:
        return any(map(self.ready_for, self._starved))

    def is_kept_back(self, row: Row) -> bool:
        return row.seq in self._queues[row.task.worker].kept_back

    def reserve(self, worker: str, change: int, *, uses_process: bool) -> None:
        if count := self.reserved.pop(worker, 0) + change:
            self.reserved[worker] = count
        self.reserved_processes += change * uses_process
        if change < 0:
            self._stirred.update(self._starved if uses_process else {})
            self._stirred[worker] = None

    async def stop(self, grace_s: float, hurry: asyncio.Event) -> None:
        """Starts no more turns, lets the running ones finish within the grace, then interrupts them."""
        self._started = False
        # Turns whose start is being committed count as running.
        await self._store.settled()
        if self.active:
            log.info("Waiting up to %g s for %d running turns", grace_s, len(self.active))
        await self._until_asleep(grace_s, hurry)
        for turn in self.active.values():
            turn.stop(CancelCause.SHUTDOWN)
        await self._until_asleep(_STOP_PATIENCE_S)

    async def _until_asleep(self, timeout_s: float, *unless: asyncio.Event) -> None:
        racers = [asyncio.create_task(event.wait()) for event in (self._all_asleep, *unless)]
        await asyncio.wait(racers, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        for racer in racers:
            racer.cancel()

    def _committed(self, tx: Tx) -> None:
        (self._all_asleep.clear if self.active else self._all_asleep.set)()

    def released(self, tx: Tx, row: Row) -> None:
        if not row.executor and (row.plain or row.task.state == State.QUEUED):
            queue = self._queues[name := row.task.worker]
            if earlier := queue.remove(row.seq):
                tx.on_rollback(partial(self._requeue, name, earlier))
            task = row.task
            is_placed = not (row.plain or task.turns) and row.assignment(tx).HasField("wish")
            stays_behind = not (row.plain or is_placed) and queue_places.stays_behind(task)
            self._enqueue(
                name, row.seq, (row.scope, task.session), FIRST if is_placed else -task.priority, stays_behind
            )
            tx.on_rollback(partial(queue.remove, row.seq))

    def keep_back(self, tx: Tx, row: Row, *, kept: bool) -> None:
        """For a queued task that could not start yet, and so must not take a worker."""
        queue, session = self._queues[name := row.task.worker], (row.scope, row.task.session)
        if kept != (row.seq in queue.kept_back):
            queue.keep_back(row.seq, session, kept=kept)
            tx.on_rollback(partial(queue.keep_back, row.seq, session, kept=not kept))
            self._stirred[name] = None

    def ended(self, tx: Tx, row: Row) -> None:
        if (queue := self._queues.get(name := row.task.worker)) is None:
            return
        if entry := queue.remove(row.seq):
            tx.on_rollback(partial(self._requeue, name, entry))
            self.keep_back(tx, row, kept=False)
            self._stirred[name] = None
        elif self._put_back.has(name, row.seq):
            self._end_put_back(tx, row)
            self._stirred[name] = None

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if turn := self.active.get(row.seq):
            tx.after_commit(lambda: turn.stop(cause))

    def _stir(self, worker: str) -> None:
        self._stirred[worker] = None
        self._store.stir()

    def _enqueue(self, name: str, seq: int, session: Session, rank: int, stays_behind: bool) -> None:
        settings = self._catalog.worker_settings().get(name)
        # A persistent worker keeps strict order. Otherwise users take turns, so that a flood starves no one.
        line = "" if settings and settings.persistent else session[0]
        self._queues[name].add(seq, line, session, rank, stays_behind=stays_behind)
        self._stirred[name] = None

    def _requeue(self, name: str, entry: Entry) -> None:
        self._queues[name].put_back(entry)
        self._stirred[name] = None

    def _end_put_back(self, tx: Tx, row: Row) -> Patience | None:
        if patience := self._put_back.remove(name := row.task.worker, row.seq):
            tx.on_rollback(partial(self._put_back.add, name, row.seq, (row.scope, row.task.session), patience))
        return patience

    def _start_next(self, tx: Tx, name: str) -> bool:
        queue = self._queues[name]
        settings = self._catalog.worker_settings().get(name)
        put_back = self._put_back.count(name)
        if not (queue or put_back) or (
            settings
            and (len(queue.busy) + self.reserved.get(name, 0) >= settings.slots or name in self._catalog.paused)
        ):
            return False
        uses_process = bool(settings and settings.uses_process)
        if uses_process and self.idle_processes() <= self.reserved_processes:
            self._starved[name] = None
            return False
        if (seq := self._next_of(tx, name) if put_back else self._take(tx, name)) is None:
            return False
        self._starved.pop(name, None)
        row = rows.get(tx, seq)
        patience = self._end_put_back(tx, row) if put_back else None
        try:
            turn = self._turns.begin(tx, row) if row.task.state == State.QUEUED else None
        except Exception as error:
            # Or it would be first in the queue at every commit, and no turn would start again.
            culprits.hold_responsible(error, seq)
            raise
        if turn:
            seat = _Seat(turn, name, (row.scope, row.task.session), uses_process, patience)
            self._occupy(seat)
            tx.on_rollback(partial(self._vacate, seat))
            tx.after_commit(partial(self._wake, seat, tx))
        return True

    def _next_of(self, tx: Tx, name: str) -> int | None:
        if (seq := self._put_back.due(name)) or self._put_back.is_full(name):
            return seq
        return self._take(tx, name, self._put_back.sessions(name))

    def _take(self, tx: Tx, name: str, sessions_to_pass: Collection[Session] = ()) -> int | None:
        if entry := self._queues[name].take(self._halted_scopes, sessions_to_pass):
            tx.on_rollback(partial(self._requeue, name, entry))
            return entry.seq
        if self._halted_scopes:
            self._passing_over[name] = None
        return None

    def _occupy(self, seat: _Seat) -> None:
        self.active[seat.turn.row.seq] = seat.turn
        self._queues[seat.worker].occupy(seat.session)
        self._processes += seat.uses_process

    def _vacate(self, seat: _Seat) -> None:
        del self.active[seat.turn.row.seq]
        self._queues[seat.worker].vacate(seat.session)
        if seat.uses_process:
            self._processes -= 1
            # Ahead of a worker that was stirred by an arrival, or a flood would take each freed slot.
            for name in reversed(self._starved):
                self._stirred[name] = None
                self._stirred.move_to_end(name, last=False)
        self._stirred[seat.worker] = None

    def _wake(self, seat: _Seat, tx: Tx) -> None:
        rows.keep_running(tx, seat.turn.row)
        if len(seat.turn.briefing.handoffs) > _MANY_HANDOFFS:
            self._rests.take(seat.worker, seat.session[0])
        # Once it runs, the turn holds on to this task.
        asyncio.Task(self._drive(seat), context=contextvars.Context())

    async def _drive(self, seat: _Seat) -> None:
        turn = seat.turn
        await turn.run(self._run)
        if turn.shortage and not turn.acted:
            seat.patience = seat.patience or Patience(turn.host.clock)
            if not seat.patience.covers(turn.shortage):
                turn.shortage = None
        self._store.post(partial(self._conclude, seat))

    def _conclude(self, seat: _Seat, tx: Tx) -> None:
        self._vacate(seat)
        tx.on_rollback(partial(self._occupy, seat))
        self._turns.conclude(tx, seat.turn)
        seq = seat.turn.row.seq
        if seat.turn.setback and (entry := self._queues[seat.worker].move_to_front(seq)):
            tx.on_rollback(partial(self._requeue, seat.worker, entry))
        elif (
            seat.turn.shortage
            and not seat.turn.acted
            and seat.patience
            and rows.get(tx, seq).task.state == State.QUEUED
        ):
            self._put_back.add(seat.worker, seq, seat.session, seat.patience)
            tx.on_rollback(partial(self._put_back.remove, seat.worker, seq))
