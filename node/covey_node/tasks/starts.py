"""Gives a new task its base. That of a checkout may be made late, from other tasks' work, and may move."""

from covey.errors import InvalidArgument
from covey.v1.coding_pb2 import Base
from covey.v1.mesh_pb2 import Assignment
from covey.words import TASK
from covey_node.store.transaction import Reader
from covey_node.tasks import conversations, kin, rows, specs
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, Caller

_MOST_ASKED = 20


def begin(db: Reader, caller: Caller, assignment: Assignment, given: Base | None) -> None:
    """For a new checkout. If `spec.base` names a task, that is looked up."""
    spec, base = assignment.spec, assignment.base
    if spec.dirty and not (given and given.dirty):
        raise InvalidArgument(
            "uncommitted changes can be sent only by a user's own command, client or `covey mcp`",
            "In a turn, commit them first.",
        )
    if given:
        base.CopyFrom(given)
    if spec.base and spec.base == base.ref:
        if (namesake := rows.find(db, caller.scope, spec.base)) and kin.reaches(db, caller, namesake):
            raise specs.both_ref_and_task(spec.base)
    elif spec.base:
        _begin_after(db, caller, assignment)
    assignment.awaits_base = bool(base.commit and (spec.after or spec.after_any or assignment.base_task))


def _begin_after(db: Reader, caller: Caller, assignment: Assignment) -> None:
    word, base = assignment.spec.base, assignment.base
    if not (other := kin.resolve(db, caller, word.removeprefix(TASK))):
        is_neither = base.commit and not word.startswith(TASK)
        what = "neither a commit of your repository nor a task" if is_neither else "no task"
        raise InvalidArgument(f"the base {word} is {what} of yours", "`git branch -a` and `covey task list` show them.")
    theirs, assignment.base_task = other.assignment(db).base, other.task.task_id
    if not other.task.worktree.branch:
        raise InvalidArgument(f"the base {word} is a task that has no worktree", "To wait for it, use `after`.")
    if not base.commit:
        base.CopyFrom(theirs)
        base.name, base.deliver = "", theirs.deliver and caller.scope == OWNER and caller.in_person
        base.ClearField("notices")
    elif (base.node, base.path, base.cut) != (theirs.node, theirs.path, theirs.cut):
        raise InvalidArgument(
            f"the base {word} is a task of another repository, or of this one at another depth: {theirs.path}",
            "Send it from there, or fetch that task's branch and name the branch.",
        )
    base.uncommitted = False


def sharing(db: Reader, row: Row) -> list[Row]:
    """The task, and the last ones in its checkout."""
    where = f"""WHERE seq IN (SELECT task FROM checkout_tasks WHERE name = ? ORDER BY task DESC LIMIT {_MOST_ASKED})
                AND +scope = ?"""
    last = rows.select(db, where, row.assignment(db).base.name, row.scope)
    return [row, *last, *filter(None, [conversations.successor_of(db, row)])]


def era_of(base: Base) -> tuple[int, int]:
    """It grows whenever the checkout is made anew: on another base, or at another place."""
    return base.move.number, base.generation


def settled(db: Reader, row: Row) -> Base | None:
    """The newest base of the task's checkout. None while all of its tasks still wait for theirs."""
    bases = [other.assignment(db).base for other in sharing(db, row) if not other.assignment(db).awaits_base]
    return max(bases, key=era_of, default=None)


def follow(db: Reader, assignment: Assignment, followed: Row, given: Base | None) -> None:
    """Gives a follow-up the checkout of the task that it follows. A base from `Bases.moved` moves that."""
    if assignment.spec.base or assignment.spec.dirty:
        raise InvalidArgument(f"a follow-up goes on in the checkout of {followed.task.task_id}, and starts there")
    current = settled(db, followed)
    assignment.base.CopyFrom(current or followed.assignment(db).base)
    assignment.awaits_base = not current
    if given and given.HasField("move"):
        if not current or given.name != current.name:
            raise InvalidArgument(f"{followed.task.task_id} has no checkout {given.name} to move")
        assignment.base.CopyFrom(given)
        assignment.base.move.number, assignment.base.generation = current.move.number + 1, current.generation
