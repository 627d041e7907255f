"""Keeps `Task.review` true. It is the origin's to write, and an executor is not believed on it."""

import shlex

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.limits import MAX_ATTENTION
from covey.v1.task_pb2 import Attention, Review, Task, TaskSpec
from covey.words import ME, NEEDS_APPROVAL, REVIEW, Outcome, ReviewStatus, State
from covey_node.delegation.origin import REVIEW_ONLY
from covey_node.delegation.verdicts import is_only_a_message
from covey_node.reviews import candidates, side_tasks
from covey_node.reviews.reviewers import Opinion
from covey_node.reviews.side_tasks import SideTasks
from covey_node.store.transaction import Tx
from covey_node.tasks import rows, stage_rows
from covey_node.tasks.kinds import SIDE_KINDS, Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row

# The stage in which its user is asked about a change to old tests.
CONSENT = "consent"


def is_approved(review: Review, commit: str) -> bool:
    return review.status == ReviewStatus.APPROVED and review.commit == commit


def note(row: Row, opinion: Opinion) -> None:
    show_verdict(row.task.review, opinion)
    side_tasks.add_usage(row.task.review.usage, opinion.task.usage)


def show_verdict(review: Review, opinion: Opinion) -> None:
    task = opinion.task
    review.status, review.comment = opinion.ruling.status, opinion.ruling.comment
    review.task_id, review.by = task.task_id, task.node and f"{task.worker}@{task.node}"


def asks_consent(tx: Tx, row: Row) -> bool:
    if row.task.verification.label != NEEDS_APPROVAL:
        return False
    return bool((stage := stage_rows.of_answer(tx, row).get(CONSENT)) and stage.is_open)


def attention(tx: Tx, row: Row) -> list[Attention]:
    """Whoever waits for the task is also shown what its reviewer or its candidates ask."""
    task = row.task
    sides = side_tasks.of(tx, row, "+has_attention") if task.candidates or task.review.task_id else []
    return [*requests(tx, row), *(entry for side in sides for entry in side.task.attention)]


def requests(tx: Tx, row: Row) -> list[Attention]:
    """For its user's own verdict."""
    task = row.task
    if asks_consent(tx, row):
        what = f"your approval of a change to old tests: {task.verification.reason}"
        return [_of_own(task, task.worktree.commit, what)]
    if (task.review.reviewer, task.review.status) != (ME, ReviewStatus.PENDING):
        return []
    if task.candidates:
        return [
            _request(task, commit, f"your choice: {each.task_id} on {each.node}, {each.diffstat}", each.task_id)
            for commit, each in candidates.to_choose_from(task).items()
        ]
    return [_of_own(task, task.review.commit, f"your review of {task.review.commit[:12]}: {task.title}")]


def _of_own(task: Task, commit: str, what: str) -> Attention:
    entry = _request(task, commit, what, task.task_id)
    entry.action += f"\ncovey task deny --comment TEXT {_word(task.task_id)}"
    return entry


def _request(task: Task, commit: str, what: str, to_read: str) -> Attention:
    return Attention(
        kind=REVIEW,
        task_id=task.task_id,
        request_id=commit,
        text=f"{task.task_id} waits for {what}",
        action=f"covey task diff {_word(to_read)}\ncovey task approve --request {commit} {_word(task.task_id)}",
    )


def _word(task_id: str) -> str:
    return "-- " * task_id.startswith("-") + shlex.quote(task_id)


class Records:
    def __init__(self, lifecycle: Lifecycle, sides: SideTasks) -> None:
        self._lifecycle, self._sides = lifecycle, sides

    def accepted(self, tx: Tx, row: Row) -> None:
        assignment, task = row.assignment(tx), row.task
        asked = assignment.spec.review
        if row.sender:
            if asked and not assignment.review:
                raise InvalidArgument(f"a review is its origin's to see to, and {row.sender} does not; upgrade it")
            _hold_for_review(tx, row)
            return
        followed = rows.find(tx, row.scope, task.follows) if task.follows else None
        if followed and followed.task.kind == Kind.REVIEW:
            raise WrongState(f"{task.follows} is a review, whose checkout is thrown away", "Send a new task.")
        if followed and followed.task.kind == Kind.CANDIDATE:
            followed = side_tasks.served_by(tx, followed)
        inherited = followed.assignment(tx).review if followed else ""
        if not (reviewer := asked or inherited):
            return
        if inherited and reviewer != inherited and task.parent_id:
            raise PermissionDenied(f"{task.follows} is reviewed by {inherited}, and a worker cannot change that")
        if not task.worktree.branch:
            raise InvalidArgument(f"a review needs a worktree, and {task.follows} has none", "Add --worktree.")
        if reviewer != ME:
            self._sides.places(tx, row, TaskSpec(worker=reviewer), 1)
        assignment.review = task.review.reviewer = reviewer
        row.store_assignment(tx, assignment)
        self._lifecycle.save(tx, row)

    def reopened(self, tx: Tx, row: Row) -> None:
        if row.sender:
            _hold_for_review(tx, row)
        elif (review := row.task.review).reviewer:
            if review.status != ReviewStatus.APPROVED:
                review.CopyFrom(Review(reviewer=review.reviewer))
            review.ClearField("usage")
            self._lifecycle.save(tx, row)

    def side_moved(self, tx: Tx, side: Row) -> None:
        if side.task.kind in SIDE_KINDS and (row := side_tasks.served_by(tx, side)) and not row.ended:
            self.show(tx, row)

    def withdraw(self, tx: Tx, row: Row) -> None:
        if row.task.review.status == ReviewStatus.PENDING:
            row.task.review.status = ReviewStatus.NO_VERDICT
            # An ending has cleared what it needed, and is not stored yet.
            if not row.ended:
                self.show(tx, row)

    def show(self, tx: Tx, row: Row) -> None:
        """After a change of whether it waits for its user. What its executor says that it needs stays."""
        entries = _with_own(tx, row, row.task)
        if entries != list(row.task.attention):
            del row.task.attention[:]
            row.task.attention.extend(entries)
            self._lifecycle.save(tx, row, moved=True)


def _with_own(tx: Tx, row: Row, record: Task) -> list[Attention]:
    task = row.task
    others = (
        entry
        for entry in (() if task.candidates else record.attention)
        if (entry.kind, entry.task_id) != (REVIEW, task.task_id) and entry.task_id != task.review.task_id
    )
    return [*attention(tx, row), *others][:MAX_ATTENTION]


def _hold_for_review(tx: Tx, row: Row) -> None:
    """That word is for an older executor. This one holds the task anyway, and lets its own profile judge first."""
    if (assignment := row.assignment(tx)).origin_profile == REVIEW_ONLY and assignment.review:
        assignment.origin_profile = ""
        row.store_assignment(tx, assignment)


def vet(tx: Tx, row: Row, run: Task) -> None:
    task, review = row.task, row.task.review
    if task.kind == Kind.REVIEW and run.kind != Kind.REVIEW and run.state == State.COMPLETED:
        _fail(run, WrongState.code, f"the Covey on {row.executor} is too old to give a review a session of its own")
    if is_asking := asks_consent(tx, row):
        run.reason = task.reason if run.state == State.CHECKING else run.reason
    if is_asking or review.reviewer:
        entries = _with_own(tx, row, run)
        del run.attention[:]
        run.attention.extend(entries)
    if not review.reviewer:
        return
    if run.verification.profile == REVIEW_ONLY:
        run.awaits_verdict = run.state == State.CHECKING
        run.ClearField("verification")
        run.verification.label = "unchecked"
    if review.status == ReviewStatus.PENDING and run.state == State.CHECKING:
        run.reason = task.reason
    is_let_through = is_approved(review, run.worktree.commit) or is_only_a_message(task, run.worktree)
    if run.outcome == Outcome.COMPLETED and not is_let_through:
        _fail(run, "not_approved", f"{row.executor} says that it completed, but its commit has not been approved")


def _fail(run: Task, code: str, reason: str) -> None:
    run.state, run.outcome, run.reason_code, run.reason = State.FAILED, Outcome.FAILED, code, reason


def ending(tx: Tx, row: Row) -> None:
    """An approval is for one commit."""
    review = row.task.review
    if review.status == ReviewStatus.APPROVED and review.commit != row.task.worktree.commit:
        review.status = ReviewStatus.OUT_OF_DATE
