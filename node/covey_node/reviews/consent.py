"""The stage in which the user allows what work has cost its repository's old tests, or sends it back."""

from collections.abc import Callable

from covey.words import ME, NEEDS_APPROVAL, ReviewStatus
from covey_node.reviews import prompts
from covey_node.reviews.records import CONSENT, Records
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import stage_rows
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Interrupted, Pass, Result, SendBack, Status
from covey_node.tasks.stages import Stage


class Consenting(Stage):
    name = CONSENT

    def __init__(self, kept: Records, tell_checks: Callable[[Tx, Row, bool], None]) -> None:
        self._records, self._tell_checks = kept, tell_checks

    def applies(self, db: Reader, row: Row) -> bool:
        """Only on this node's own finding about this answer."""
        return row.task.verification.label == NEEDS_APPROVAL and "check" in stage_rows.of_answer(db, row)

    def opened(self, tx: Tx, row: Row) -> str:
        self._records.show(tx, row)
        return "waiting for your approval of a change to old tests"

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        if not row.ended:
            self._records.show(tx, row)

    def answered(self, tx: Tx, row: Row, approved: bool, comment: str) -> Result:
        task, review = row.task, row.task.review
        asked = task.verification.reason
        self._tell_checks(tx, row, approved)
        if approved and review.reviewer == ME:
            # The user is not asked twice about one commit.
            review.status, review.commit = ReviewStatus.APPROVED, task.worktree.commit
            review.by, review.comment, review.rounds = task.user, comment, review.rounds + 1
        self._records.show(tx, row)
        return Pass() if approved else SendBack(prompts.for_refused_tests(asked, comment))

    def was_answered(self, db: Reader, row: Row, commit: str, approved: bool) -> bool:
        said = (self.name, commit, Status.PASSED if approved else Status.SENT_BACK)
        return any((stage.name, stage.commit, stage.status) == said for stage in stage_rows.of_task(db, row))
