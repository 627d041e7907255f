"""Retries that reach any number of tasks, and so are debts: see `arrears.py`."""

import json
from collections.abc import Callable
from functools import partial

from covey.errors import CoveyError
from covey_node.store import culprits
from covey_node.store.transaction import Tx
from covey_node.tasks import kin, rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, act_on
from covey_node.tasks.intake import Intake
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller

_NOT_RETRIED = "it could not be retried: "


class Retrying:
    def __init__(
        self, lifecycle: Lifecycle, arrears: Arrears, intake: Intake, place_again: Callable[[Caller, Row], object]
    ) -> None:
        self._lifecycle, self._arrears, self._intake, self._place_again = lifecycle, arrears, intake, place_again

    def owe(self, tx: Tx, scope: str, chosen: list[tuple[int, int]]) -> None:
        """Each is a seq and the attempt that the user has seen end. One that ends later is not theirs to repeat."""
        self._arrears.owe(tx, scope, Chore.RETRY_CHOSEN, json.dumps(chosen))

    def retry_chosen(self, tx: Tx, debt: Debt) -> Steps:
        for done, (seq, attempt) in enumerate(json.loads(debt.subject)[debt.place :], debt.place + 1):
            is_kept = tx.one("SELECT 1 FROM tasks WHERE seq = ? AND attempt = ?", seq, attempt)
            yield done, partial(act_on, self._retry, seq) if is_kept else lambda _: None

    def reopened(self, tx: Tx, row: Row) -> None:
        if row.task.origin_notices:
            self._note(tx, row, "")

    def _retry(self, tx: Tx, row: Row) -> None:
        """No caller is there to be refused, so the task says why it stays as it is."""

        def retry(tx: Tx) -> None:
            self._place_again(kin.caller_for(row, row.assignment(tx)), row)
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
            self._lifecycle.save(tx, row)


def why_not_retried(row: Row) -> str:
    return next((notice for notice in row.task.origin_notices if notice.startswith(_NOT_RETRIED)), "")
