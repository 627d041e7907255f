"""What an entry builds on. That lands first, also if no one has asked for it, or the entry is left out with it."""

from collections.abc import Iterator

from covey.errors import CoveyError
from covey.v1.landing_pb2 import Landing
from covey.words import LandingState as State
from covey.words import Outcome
from covey_node.clock import Clock, Stint
from covey_node.landing import records
from covey_node.landing.entering import Entering, land_again
from covey_node.landing.records import Queue, Records
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

_MOST_SEARCHED = 200


class Needs:
    def __init__(self, clock: Clock, kept: Records, entering: Entering) -> None:
        self._clock, self._records, self._entering = clock, kept, entering

    def look(self, queue_id: int, tx: Tx) -> bool:
        """Does a part of the work, and says whether another may be left."""
        queue, stint, is_changed = records.queue(tx, queue_id), Stint(self._clock), False
        due = records.in_states(tx, queue_id, State.QUEUED, State.TESTING)
        halted = {each.id: each for each in records.in_states(tx, queue_id, State.SENT_BACK, State.LEFT_OUT)}
        for entry in due:
            needed = [halted[need] for need in entry.needs if need in halted]
            if not entry.is_placed:
                self._place(tx, queue, entry)
            elif lost := next((each for each in needed if each.state == State.LEFT_OUT), None):
                self._leave_out(tx, queue, halted.setdefault(entry.id, entry), lost)
            elif reason := needed and f"it builds on {needed[0].name}, which was sent back":
                self._records.wait(tx, queue.scope, entry, reason)
                continue
            else:
                continue
            is_changed = True
            stint.count_step()
            if stint.is_over:
                break
        return is_changed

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
        # With each name: whether it is of the entry's own checkout.
        names, seen, passed = [(entry.name, True)], {entry.name}, 0
        for name, is_own in names:
            if not (row := rows.find(db, queue.scope, name)):
                continue
            task = row.task
            has_work = task.outcome == Outcome.COMPLETED and task.worktree.commit and not row.sender
            if not is_own and has_work and self._entering.is_of(queue, row.assignment(db).base):
                yield row
            elif (passed := passed + 1) <= _MOST_SEARCHED:
                more = (
                    [(task.follows, is_own)] if task.follows else [(n, False) for n in (*task.after, *task.after_any)]
                )
                names += [each for each in more if each[0] not in seen]
                seen.update(each for each, _ in more)
