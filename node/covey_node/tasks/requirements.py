"""Required children: which are unmet, and what meets them besides their own success."""

from collections.abc import Iterator
from itertools import islice

from covey.errors import PermissionDenied, WrongState
from covey.words import RequirementState
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import PAGE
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


def waive(tx: Tx, lifecycle: Lifecycle, row: Row, user: str) -> Row | None:
    """With the work that it continued. Returns as `make_good_followed` does."""
    if not row.task.HasField("requirement"):
        raise WrongState(f"{row.task.task_id} is not required by a parent", "Name the required child.")
    if row.unmet:
        make_good(tx, lifecycle, row, user)
    return make_good_followed(tx, lifecycle, row, user)


def make_good(tx: Tx, lifecycle: Lifecycle, row: Row, waived_by: str) -> None:
    if waived_by:
        row.task.requirement.waived_by = waived_by
    else:
        row.task.requirement.state = RequirementState.SATISFIED
    lifecycle.save(tx, row, moved=bool(waived_by))


def make_good_followed(tx: Tx, lifecycle: Lifecycle, row: Row, waived_by: str = "") -> Row | None:
    """A page of the work that a follow-up continued. Returns the last of it, if more may be left."""
    chain = list(islice(unmet_followed(tx, row), PAGE))
    for earlier in chain:
        make_good(tx, lifecycle, earlier, waived_by)
    return chain[-1] if len(chain) == PAGE else None


def unmet_followed(db: Reader, row: Row) -> Iterator[Row]:
    while row.task.follows and (earlier := rows.find(db, row.scope, row.task.follows)):
        if not (earlier.parent == row.parent and earlier.ended and earlier.unmet):
            break
        yield (row := earlier)
