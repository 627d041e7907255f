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

_MOST_SEARCHED = 200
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

    def _below(self, db: Reader, queue: Queue, entry: Landing) -> Iterator[Row]:
        """The tasks whose work its checkout began with, found as worktrees/stacking.py finds them."""
        # With each name: whether it is of the entry's own checkout, and whether the entry waited for it to complete.
        names, seen, passed = [(entry.name, True, False)], {entry.name}, 0
        for name, is_own, has_completed in names:
            if not (row := rows.find(db, queue.scope, name)):
                continue
            task = row.task
            # A recheck may have taken that back.
            has_work = (has_completed or task.outcome == Outcome.COMPLETED) and task.worktree.commit and not row.sender
            if not is_own and has_work and self._entering.is_of(queue, row.assignment(db).base):
                yield row
            elif (passed := passed + 1) <= _MOST_SEARCHED:
                more = [(task.follows, is_own, False)] if task.follows else []
                more = more or [
                    (each, False, at < len(task.after)) for at, each in enumerate([*task.after, *task.after_any])
                ]
                names += [each for each in more if each[0] not in seen]
                seen.update(each for each, *_ in more)
