"""What a worker is told of the attempt before its own, when a task has been moved to it."""

from covey.endings import place_of
from covey.v1.task_pb2 import Task
from covey.words import State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import attempts
from covey_node.tasks.rows import Row

_MARK = "The user has moved this task to you."
_MAX_QUOTED_CHARS = 1500
_MOST_ASKED = 20


def tell(tx: Tx, row: Row, *, with_children: bool) -> None:
    """While the record is still that of the attempt that has ended."""
    if not (old := _last_that_may_have_acted(tx, row)):
        return
    assignment, found, review = row.assignment(tx), old.verification, old.review
    lines = [
        f"{_MARK} Attempt {old.attempt} was on {place_of(old)}, in a session that you do not have.",
        f"It ended {old.outcome if old.state == State.COMPLETED else old.state}{_quoted(old.reason)}",
        "It may have acted, also in ways of which nothing is known: look before you repeat what cannot be undone.",
        old.summary and f"Its summary{_quoted(old.summary)}",
        found.decision_id and f"Its last check was {found.label}{_quoted(found.reason)}",
        review.status and f"Its last review was {review.status}{_quoted(review.comment)}",
        old.follows and f"The task is a follow-up of {old.follows}.",
        "The tasks that it sent there are stopped. Give new ids to those that you send."
        * bool(old.children and not with_children),
    ]
    if assignment.base.resumes_at:
        lines.append(
            f"Your checkout starts at {assignment.base.resumes_at}, the last commit of this work that came home. "
            f"All since {assignment.base.commit} counts as your change."
        )
    elif row.task.worktree.branch:
        lines.append("No commit of it came home, so your checkout starts where it did.")
    others = [note for note in assignment.notes if not note.startswith(_MARK)]
    assignment.notes[:] = [*others, "\n".join(filter(None, lines))]
    row.store_assignment(tx, assignment)


def _last_that_may_have_acted(db: Reader, row: Row) -> Task | None:
    known = [*attempts.since(db, row, row.task.attempt - _MOST_ASKED), row.task]
    return next((each for each in reversed(known) if each.started_at or each.state == State.INTERRUPTED), None)


def _quoted(text: str) -> str:
    """On one line, so that nothing which a worker wrote can pass for Covey's own words."""
    return f": {' '.join(text[:_MAX_QUOTED_CHARS].split())}" if text else "."
