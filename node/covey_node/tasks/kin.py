"""Which tasks a caller reaches who acts under a grant: those of some families, and no others of the user's.

That holds for the peer's own calls, and for the turns of what it sent, or it could have a turn look for it.
"""

import contextlib

from covey.errors import AmbiguousId
from covey.v1.mesh_pb2 import Assignment
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller


def family_of(origin: str, executor: str, task_id: str) -> str:
    """Names a task that went to a peer, and its descendants. It is how that hop of their grants begins."""
    return f"{origin}\t{executor}\t{task_id}\t"


def is_in(db: Reader, row: Row, families: tuple[str, ...]) -> bool:
    if family_of(row.task.origin, row.task.node, row.task.task_id) in families:
        return True
    grant = f"\n{row.assignment(db).grant}"
    return any(f"\n{family}" in grant for family in families)


def caller_for(row: Row, assignment: Assignment, *, turn_of: int | None = None) -> Caller:
    """For a turn of the task, or for what the node starts in its session."""
    grant, families = assignment.grant, tuple(assignment.families)
    return Caller(row.scope, turn_of=turn_of, via_peer=row.via_peer, grant=grant, families=families)


def reaches(db: Reader, caller: Caller, row: Row) -> bool:
    if not caller.families:
        return True
    is_its_own = caller.turn_of is not None and caller.turn_of in (row.seq, row.parent)
    return is_its_own or is_in(db, row, caller.families)


def resolve(db: Reader, caller: Caller, given: str) -> Row | None:
    if not caller.families:
        return rows.resolve(db, caller.scope, given)
    # That the start of an id is ambiguous would tell of another task.
    with contextlib.suppress(AmbiguousId):
        if (row := rows.resolve(db, caller.scope, given)) and reaches(db, caller, row):
            return row
    return None


def require(db: Reader, caller: Caller, given: str) -> Row:
    if row := resolve(db, caller, given):
        return row
    raise rows.no_such_task(given)
