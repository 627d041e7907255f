"""What becomes of a task whose worker has answered: it waits for other work, and is resumed."""

import shlex
from collections.abc import Callable
from functools import partial

from covey.limits import MAX_ATTENTION
from covey.v1.task_pb2 import Attention
from covey.words import RequirementState, State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import inbox, requirements, rows, waits
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, act_on, each_task
from covey_node.tasks.family import Family
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.rows import Row
from covey_node.tasks.settings import DelegationSettings

_FOR_AWAITED = "waiting for the tasks that it asked to wait for"
_FOR_REQUIRED = "waiting for its required work"
_FOR_USER = "waiting for the user: required work is unmet"


class Resuming:
    def __init__(
        self,
        lifecycle: Lifecycle,
        arrears: Arrears,
        readiness: Readiness,
        family: Family,
        settings: Callable[[], DelegationSettings],
    ) -> None:
        self._lifecycle, self._arrears = lifecycle, arrears
        self._readiness = readiness
        self._family = family
        self._settings = settings
        family.attention_sources.append(_unmet_attention)

    def goes_on(self, db: Reader, seq: int) -> bool:
        row = rows.get(db, seq)
        return row.task.HasField("waiting") or self.has_more_to_do(db, row)

    def has_more_to_do(self, db: Reader, row: Row) -> bool:
        if row.plain:
            return False
        if waits.has_any(db, row):
            return True
        if not row.task.children:
            return False
        # It is told how required work ended even if that was quicker than its own turn.
        untold = inbox.has_required_to_tell_of(db, row)
        return untold or requirements.any_pending(db, row) or bool(requirements.ended_unmet(db, row, 1))

    def wait(self, tx: Tx, row: Row) -> None:
        """For one that `has_more_to_do`."""
        self._lifecycle.apply(tx, row, Event.WAIT)
        self._reconsider(tx, row)

    def resume(self, tx: Tx, row: Row, event: Event = Event.RESUME) -> None:
        """Queues another turn in the same session. Its inbox says why."""
        if row.task.turns > (limit := self._settings().max_resumes):
            reason = f"it was resumed {limit:,} times, the limit (delegation.max_resumes)"
            self._lifecycle.apply(tx, row, Event.FAIL, "limit_exceeded", reason)
            return
        self._lifecycle.apply(tx, row, event)
        self._family.refresh_attention(tx, row)
        self._readiness.advance(tx, row)

    def waive(self, tx: Tx, row: Row, user: str) -> None:
        was_unmet = row.unmet
        self._owe_the_rest(tx, requirements.waive(tx, self._lifecycle, row, user))
        if was_unmet and row.parent is not None and not (parent := rows.get(tx, row.parent)).ended:
            inbox.add_note(tx, parent, f"The user waived the required task {row.task.task_id}: finish without it.")
            self._reconsider(tx, parent)

    def make_good_the_rest(self, tx: Tx, debt: Debt) -> Steps:
        """Of a long chain of follow-ups. The debt's place is the last task that was made good."""
        for later in rows.select(tx, "WHERE seq = ?", place := debt.place):
            waived_by = later.task.requirement.waived_by
            for earlier in requirements.unmet_followed(tx, later):
                yield (place := earlier.seq), partial(act_on, partial(self._make_good, waived_by), place)
            if later.parent is not None:
                yield place, partial(act_on, partial(self._reconsider, debts_paid=1), later.parent)

    def _make_good(self, waived_by: str, tx: Tx, row: Row) -> None:
        requirements.make_good(tx, self._lifecycle, row, waived_by)

    def _owe_the_rest(self, tx: Tx, last: Row | None) -> None:
        if last:
            self._arrears.owe(tx, last.scope, Chore.MADE_GOOD, f"{last.parent}.{last.seq}", last.seq)

    def _reconsider(self, tx: Tx, row: Row, debts_paid: int = 0) -> None:
        if row.task.state != State.WAITING:
            return
        if waits.has_open(tx, row):
            self._keep_waiting(tx, row, _FOR_AWAITED)
        elif waits.has_any(tx, row):
            self.resume(tx, row)
        elif requirements.any_pending(tx, row):
            self._keep_waiting(tx, row, _FOR_REQUIRED)
        elif not requirements.ended_unmet(tx, row, 1):
            self.resume(tx, row)
        elif self._arrears.count_owed(tx, row.scope, Chore.MADE_GOOD, f"{row.seq}.") > debts_paid:
            self._keep_waiting(tx, row, _FOR_REQUIRED)
        elif row.task.reminders < self._settings().max_turns:
            row.task.reminders += 1
            self.resume(tx, row)
        else:
            self._keep_waiting(tx, row, _FOR_USER)

    def _keep_waiting(self, tx: Tx, row: Row, reason: str) -> None:
        if row.task.reason != reason:
            row.task.reason = reason
            self._lifecycle.save(tx, row)
            self._family.refresh_attention(tx, row)

    def ended(self, tx: Tx, row: Row) -> None:
        if row.parent is not None and row.task.requirement.state == RequirementState.SATISFIED:
            self._owe_the_rest(tx, requirements.make_good_followed(tx, self._lifecycle, row))
        self._changed(tx, row)

    def reopened(self, tx: Tx, row: Row) -> None:
        waits.forget(tx, row)
        self._changed(tx, row)

    def tell_waiters(self, tx: Tx, debt: Debt) -> Steps:
        return each_task(partial(waits.waiters, tx, debt.subject), debt.place, self._reconsider)

    def _changed(self, tx: Tx, row: Row) -> None:
        if waits.mark(tx, row):
            self._arrears.owe(tx, row.scope, Chore.WAITERS, row.seq)
        if row.parent is not None and row.task.HasField("requirement"):
            self._reconsider(tx, rows.get(tx, row.parent))


def _unmet_attention(tx: Tx, row: Row) -> list[Attention]:
    if row.task.state != State.WAITING or row.task.reason != _FOR_USER:
        return []
    return [
        Attention(
            kind="unmet_requirement",
            task_id=task.task_id,
            text=f"{row.task.task_id} cannot complete: its required task {task.task_id} is {task.requirement.state}",
            action=f"covey task retry {shlex.quote(task.task_id)}, or covey task waive {shlex.quote(task.task_id)}",
        )
        for task in (child.task for child in requirements.ended_unmet(tx, row, MAX_ATTENTION))
    ]
