"""Required children: which are unmet, and what meets them besides their own success."""

from covey.errors import PermissionDenied, WrongState
from covey.words import RequirementState
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller


def any_pending(db: Reader, parent: Row) -> bool:
    return bool(db.one("SELECT 1 FROM tasks WHERE parent = ? AND unmet = 'pending'", parent.seq))


def ended_unmet(db: Reader, parent: Row, limit: int) -> list[Row]:
    return rows.select(db, "WHERE parent = ? AND unmet = 'ended' ORDER BY seq LIMIT ?", parent.seq, limit)


def require_may_redo(caller: Caller, row: Row) -> None:
    """Work that may have acted is redone only on the user's word, by retry or by follow-up."""
    if row.task.requirement.state == RequirementState.INDETERMINATE and not caller.in_person:
        raise PermissionDenied(
            f"{row.task.task_id} was cut off and may have acted, so a worker may not redo it",
            "End your turn and say so. The user can retry or waive it.",
        )


def waive(tx: Tx, lifecycle: Lifecycle, row: Row, user: str) -> None:
    if not row.task.HasField("requirement"):
        raise WrongState(f"{row.task.task_id} is not required by a parent", "Name the required child.")
    for step in [row, *_followed(tx, row)]:
        if step.unmet:
            step.task.requirement.waived_by = user
            lifecycle.save(tx, step, moved=True)


def satisfy_followed(tx: Tx, lifecycle: Lifecycle, row: Row) -> None:
    """A follow-up that succeeds makes good the work that it continued."""
    if row.task.requirement.state == RequirementState.SATISFIED:
        for step in _followed(tx, row):
            step.task.requirement.state = RequirementState.SATISFIED
            lifecycle.save(tx, step)


def _followed(tx: Tx, row: Row) -> list[Row]:
    chain = []
    while row.task.follows and (earlier := rows.find(tx, row.scope, row.task.follows)):
        if not (earlier.parent == row.parent and earlier.ended and earlier.unmet):
            break
        chain.append(row := earlier)
    return chain
