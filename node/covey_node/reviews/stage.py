"""The stage in which a task's reviewer, a worker or its user, approves its commit or sends it back."""

from collections.abc import Callable
from functools import partial

from covey.words import ME, ReviewStatus
from covey_node.delegation.verdicts import awaits_origin, is_only_a_message, is_to_be_judged
from covey_node.reviews import prompts, records
from covey_node.reviews.records import Records
from covey_node.reviews.reviewers import Opinion, Reviewers
from covey_node.reviews.side_tasks import SideTasks
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.settings import TaskSettings
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result, SendBack
from covey_node.tasks.stages import Finish, Stage, Work


def no_verdict(opinion: Opinion) -> Interrupted:
    return Interrupted(ReviewStatus.NO_VERDICT, f"{opinion.lack[:1500]}; a retry repeats the review alone")


class Reviewing(Stage):
    name = "review"

    def __init__(
        self, sides: SideTasks, reviewers: Reviewers, kept: Records, settings: Callable[[], TaskSettings]
    ) -> None:
        self._sides, self._reviewers, self._records, self._settings = sides, reviewers, kept, settings

    def applies(self, db: Reader, row: Row) -> bool:
        task = row.task
        if not (task.review.reviewer and task.worktree.commit) or is_only_a_message(task, task.worktree):
            return False
        return awaits_origin(db, row) if row.executor else is_to_be_judged(db, row)

    def opened(self, tx: Tx, row: Row) -> str:
        review, commit = row.task.review, row.task.worktree.commit
        if not records.is_approved(review, commit):
            review.status, review.commit, review.task_id, review.by = ReviewStatus.PENDING, commit, "", ""
            review.rounds += 1
            self._records.show(tx, row)
        return "waiting for your review" if review.reviewer == ME else f"being reviewed by {review.reviewer}"

    async def run(self, work: Work) -> Finish:
        task = work.row.task
        if records.is_approved(task.review, task.worktree.commit):
            return lambda tx, row: Pass()
        if task.review.reviewer == ME:
            return await super().run(work)
        return partial(self._decide, await self._reviewers.review(work.row, f"{task.attempt}.{task.turns}", task))

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        self._records.withdraw(tx, row)
        self._sides.stop_all(tx, row)

    def answered(self, tx: Tx, row: Row, commit: str) -> Result:
        """The user's answer is in the record."""
        review = row.task.review
        if review.status == ReviewStatus.APPROVED:
            return Pass()
        return SendBack(prompts.for_author("the user", review.comment, None))

    def _decide(self, opinion: Opinion, tx: Tx, row: Row) -> Result:
        records.note(row, opinion)
        review = row.task.review
        if review.status == ReviewStatus.APPROVED:
            return Pass()
        if review.status == ReviewStatus.NO_VERDICT:
            return no_verdict(opinion)
        if (left := self._settings().review_rounds - review.rounds) > 0:
            return SendBack(prompts.for_author(review.by, review.comment, left))
        said = " ".join((opinion.task.summary if len(review.comment) > 1000 else review.comment).split())
        why = f"{review.by} still asks for changes after review {review.rounds}, the last (tasks.review_rounds)"
        return Fail("review_rejected", why + (said and f": {said[:1000]}"))
