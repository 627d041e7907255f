"""Which base the tasks of one checkout have, since that may be made late, and may move."""

from covey.errors import InvalidArgument
from covey.v1.coding_pb2 import Base
from covey.v1.mesh_pb2 import Assignment
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

_MOST_ASKED = 20


def settled(db: Reader, row: Row) -> Base | None:
    """The newest base of the task's checkout. None while all of its tasks still wait for theirs."""
    where = f"""WHERE seq IN (SELECT task FROM checkout_tasks WHERE name = ? ORDER BY task DESC LIMIT {_MOST_ASKED})
                AND +scope = ?"""
    sharing = [row, *rows.select(db, where, row.assignment(db).base.name, row.scope)]
    bases = [other.assignment(db).base for other in sharing if not other.assignment(db).awaits_base]
    return max(bases, key=lambda base: base.move.number, default=None)


def follow(db: Reader, assignment: Assignment, followed: Row, given: Base | None) -> None:
    """Gives a follow-up the checkout of the task that it follows. A base from `Bases.moved` moves that."""
    current = settled(db, followed)
    assignment.base.CopyFrom(current or followed.assignment(db).base)
    assignment.awaits_base = not current
    if given and given.HasField("move"):
        if not current or given.name != current.name:
            raise InvalidArgument(f"{followed.task.task_id} has no checkout {given.name} to move")
        assignment.base.CopyFrom(given)
        assignment.base.move.number = current.move.number + 1
