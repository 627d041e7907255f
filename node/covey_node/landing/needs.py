"""What an entry builds on. That lands first, also if no one has asked for it, or the entry is left out with it."""

from collections.abc import Iterator
from functools import partial

from covey.errors import CoveyError
from covey.v1.landing_pb2 import Landing
from covey.words import LandingState as State
from covey.words import Outcome
from covey_node.clock import Clock, Stint
from covey_node.landing import records
from covey_node.landing.entering import Entering
from covey_node.landing.records import Queue, Records, land_again
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

_PAGE = 200
_DUE_AFTER = "queue = ? AND state IN ('queued', 'testing') AND seq > ?"


class Needs:
    def __init__(self, store: Store, clock: Clock, kept: Records, entering: Entering) -> None:
        self._store, self._clock, self._records, self._entering = store, clock, kept, entering

    async def settle(self, queue_id: int) -> None:
        """Goes through the queue in stints. Each change stirs it, so what follows from one is seen the next time."""
        after = 0
        while after := await self._store.write_until_stored(partial(self._look, queue_id, after)):
            pass

    def _look(self, queue_id: int, after: int, tx: Tx) -> int:
        """Returns the last entry that it has got to, or 0 at the end."""
        queue, stint = records.queue(tx, queue_id), Stint(self._clock)
        due = records.select(tx, f"{_DUE_AFTER} ORDER BY seq LIMIT {_PAGE}", queue_id, after)
        for entry in due:
            if not entry.is_placed:
                self._place(tx, queue, entry)
            halted = records.needed_by(tx, entry, State.SENT_BACK, State.LEFT_OUT) if not entry.ended_at else []
            if lost := next((each for each in halted if each.state == State.LEFT_OUT), None):
                self._leave_out(tx, queue, entry, lost)
            elif halted:
                self._records.wait(tx, queue.scope, entry, f"it builds on {halted[0].name}, which was sent back")
            stint.count_step()
            if stint.is_over or entry is due[-1]:
                return entry.id if tx.one(f"SELECT 1 FROM landings WHERE {_DUE_AFTER}", queue_id, entry.id) else 0
        return 0

    def _leave_out(self, tx: Tx, queue: Queue, entry: Landing, lost: Landing) -> None:
        entry.caused_by = lost.caused_by or lost.id
        action = lost.action if lost.caused_by else land_again(queue, lost, entry)
        why = f"it builds on {lost.name}, which was left out"
        self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, action)

    def _place(self, tx: Tx, queue: Queue, entry: Landing) -> None:
        entry.is_placed = True
        for below in self._below(tx, queue, entry):
            try:
                need = records.latest_in(tx, queue, below.task.task_id) or self._entering.add_task(tx, queue, below)
            except CoveyError as error:
                why = f"it builds on {below.task.task_id}, which cannot be queued: {error.message}"
                return self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))
            entry.needs.append(need.id)
        return self._records.put(tx, queue.scope, entry, State.QUEUED)

    @staticmethod
    def _below(db: Reader, queue: Queue, entry: Landing) -> Iterator[Row]:
        """The tasks whose work its checkout began with."""
        if not (row := rows.find(db, queue.scope, entry.name)):
            return
        assignment = row.assignment(db)
        # It may have gone on from a task that has only completed since.
        unfinished = {assignment.base_task}.difference(assignment.base.built_on, [""])
        for name in (*assignment.base.built_on, *unfinished):
            below = rows.find(db, queue.scope, name)
            if below and below.seq != row.seq and (name not in unfinished or below.task.outcome == Outcome.COMPLETED):
                yield below
