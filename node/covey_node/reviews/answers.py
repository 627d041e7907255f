"""The user's own verdict on work that waits for it, at the task's origin."""

from covey.errors import InvalidArgument, LimitExceeded, WrongState
from covey.v1.approval_pb2 import ApprovalRequest
from covey.words import ME, ReviewStatus
from covey_node.audit.entries import Action, append
from covey_node.reviews import records
from covey_node.reviews.choosing import Choosing
from covey_node.reviews.consent import Consenting
from covey_node.reviews.records import Records
from covey_node.reviews.rulings import MAX_COMMENT_CHARS
from covey_node.reviews.stage import Reviewing
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Result
from covey_node.tasks.stages import Stages


class Answers:
    def __init__(
        self, stages: Stages, kept: Records, reviewing: Reviewing, choosing: Choosing, consenting: Consenting
    ) -> None:
        self._stages, self._records, self._reviewing, self._choosing = stages, kept, reviewing, choosing
        self._consenting = consenting

    def answer(self, tx: Tx, row: Row, request: ApprovalRequest, approved: bool) -> None:
        task, commit, comment = row.task, request.request_id, request.comment.strip()
        review, status = task.review, ReviewStatus.APPROVED if approved else ReviewStatus.CHANGES
        if len(comment) > MAX_COMMENT_CHARS:
            raise LimitExceeded(f"a comment may have {MAX_COMMENT_CHARS:,} characters", limit="max_comment_chars")
        is_consent = records.asks_consent(tx, row)
        if (review.reviewer, review.status, review.commit) == (ME, status, commit) and not is_consent:
            return  # The same answer again, after a lost reply.
        if all(entry.request_id != commit for entry in records.requests(tx, row)):
            if self._consenting.was_answered(tx, row, commit, approved):
                return
            raise WrongState(
                f"{task.task_id} does not wait for your review of {commit[:12]}",
                "`covey task show` says how it stands.",
            )
        if not (approved or comment):
            raise InvalidArgument("work is sent back with a comment", "Say what must change, or cancel the task.")
        stage = self._choosing if task.candidates else self._reviewing

        def finish(tx: Tx, row: Row) -> Result:
            append(tx, task.user, Action.WORK_APPROVED if approved else Action.WORK_DENIED, task.task_id, commit=commit)
            if is_consent:
                return self._consenting.answered(tx, row, approved, comment)
            review.status, review.commit, review.comment, review.by = status, commit, comment, task.user
            self._records.show(tx, row)
            return stage.answered(tx, row, commit)

        self._stages.settle(tx, row, self._consenting if is_consent else stage, finish)
