"""Retries that reach any number of tasks: a plan's, and of all that a failure took down. See `arrears.py`."""

import json
from collections.abc import Callable
from functools import partial

from covey.errors import CoveyError, WrongState
from covey.words import State
from covey_node.store import culprits
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import dependencies, kin, rows
from covey_node.tasks.arrears import PAGE, Arrears, Chore, Debt, Steps, act_on, each_task
from covey_node.tasks.dependencies import Upstreams
from covey_node.tasks.intake import Intake
from covey_node.tasks.lifecycle import MAX_REASON_CHARS, Lifecycle
from covey_node.tasks.readiness import why_failed
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller

_NOT_RETRIED = "it could not be retried: "


class Retrying:
    def __init__(
        self,
        lifecycle: Lifecycle,
        arrears: Arrears,
        intake: Intake,
        upstreams: Upstreams,
        place_again: Callable[[Caller, Row], object],
        is_of_first_release: Callable[[str], bool],
    ) -> None:
        self._upstreams, self._is_of_first_release = upstreams, is_of_first_release
        self._lifecycle, self._arrears, self._intake, self._place_again = lifecycle, arrears, intake, place_again

    def owe(self, tx: Tx, scope: str, chosen: list[tuple[int, int]], timeout_s: float) -> None:
        """Each is a seq and the attempt that the user has seen end. One that ends later is not theirs to repeat."""
        parts = (json.dumps([timeout_s, chosen[at : at + PAGE]]) for at in range(0, len(chosen), PAGE))
        self._arrears.owe_in_parts(tx, scope, Chore.RETRY_CHOSEN, parts)

    def retry_chosen(self, tx: Tx, debt: Debt) -> Steps:
        timeout_s, chosen = json.loads(debt.subject)
        retry = partial(self._retry, timeout_s=timeout_s)
        for done, (seq, attempt) in enumerate(chosen[debt.place :], debt.place + 1):
            is_kept = tx.one("SELECT 1 FROM tasks WHERE seq = ? AND attempt = ?", seq, attempt)
            yield done, partial(act_on, retry, seq) if is_kept else lambda _: None

    def reopened(self, tx: Tx, row: Row) -> None:
        if row.task.origin_notices:
            self._note(tx, row, "")
        self._owe_dependents(tx, row)

    def _owe_dependents(self, tx: Tx, row: Row) -> None:
        if dependencies.has_dependents(tx, row):
            self._arrears.owe(tx, row.scope, Chore.REVIVE, row.seq)

    def revive_dependents(self, tx: Tx, debt: Debt) -> Steps:
        """Each that is revived owes the same to its own, so it goes down the whole chain."""
        return each_task(partial(dependencies.failed_after, tx, debt.subject), debt.place, self._revive)

    def set_time_limit(self, tx: Tx, row: Row, timeout_s: float) -> None:
        """Ahead of a retry. The spec stays as it was sent, so that sending it again is still a repeat."""
        if row.executor and self._is_of_first_release(row.executor):
            raise WrongState(f"the Covey on {row.executor} is too old to change a time limit", "Upgrade it.")
        (assignment := row.assignment(tx)).timeout_s = timeout_s
        row.store_assignment(tx, assignment)

    def _revive(self, tx: Tx, row: Row) -> None:
        """It has never run, so nothing is repeated that may have acted."""
        task = row.task
        if not task.caused_by or task.turns or task.cancel_requested or task.cancel_cause:
            return
        if row.parent is not None and rows.get(tx, row.parent).task.state in (State.CANCELLED, State.DROPPED):
            return
        if not (broken := self._upstreams.standing(tx, row).broken):
            self._retry(tx, row)
            return
        cause, reason = why_failed(tx, *broken)
        if cause != task.caused_by:
            # Another failure keeps it down, and that is now the one to retry.
            task.caused_by, task.reason = cause, reason[:MAX_REASON_CHARS]
            self._lifecycle.save(tx, row)
            self._owe_dependents(tx, row)

    def _retry(self, tx: Tx, row: Row, timeout_s: float = 0) -> None:
        """No caller is there to be refused, so the task says why it stays as it is."""

        def retry(tx: Tx) -> None:
            self._place_again(kin.caller_for(row, row.assignment(tx)), row)
            if timeout_s and has_timed_out(tx, row):
                self.set_time_limit(tx, row, timeout_s)
            self._intake.retry(tx, row, row.task.attempt + 1)

        try:
            tx.attempt(retry)
        except CoveyError as refusal:
            if culprits.must_pass(tx, refusal):
                raise
            self._note(tx, rows.get(tx, row.seq), _NOT_RETRIED + refusal.message)

    def _note(self, tx: Tx, row: Row, notice: str) -> None:
        old = row.task.origin_notices
        new = [*(other for other in old if not other.startswith(_NOT_RETRIED)), *filter(None, [notice])]
        if new != list(old):
            old[:] = new
            rows.tie(tx, row)
            self._lifecycle.save(tx, row)


def has_timed_out(db: Reader, row: Row) -> bool:
    """It, its review or one of its candidates."""
    sides = filter(None, [row.task.review.task_id, *(each.task_id for each in row.task.candidates)])
    tried = (row, *(rows.find(db, row.scope, task_id) for task_id in sides))
    return any(each and each.task.state == State.TIMED_OUT for each in tried)


def why_not_retried(row: Row) -> str:
    return next((notice for notice in row.task.origin_notices if notice.startswith(_NOT_RETRIED)), "")
