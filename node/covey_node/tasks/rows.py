"""A task as this node stores it, and the ways to look one up."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from google.protobuf.message import DecodeError

from covey.errors import AmbiguousId, NotFound
from covey.ids import ID_CHARS, ID_GLOB
from covey.limits import MAX_ID_CHARS
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, OPEN_STATES, RequirementState
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import stand_ins
from covey_node.tasks.places import NOWHERE

OPEN_SQL = "state IN ({})".format(", ".join(f"'{state}'" for state in sorted(OPEN_STATES)))
_SELECT = "SELECT seq, scope, sender, executor, via_peer, pulled, plain, parent, hold, peer_key, record FROM tasks"
_BY_SEQ = f"{_SELECT} WHERE seq = ?"
_BY_ID = f"{_SELECT} WHERE scope = ? AND task_id = ?"
_IN_EITHER = " UNION ALL ".join(f"SELECT 1 FROM tasks WHERE scope = ?{at} AND task_id = ?3" for at in (1, 2))
SHORTEST_PREFIX = 4
_decode = Task.FromString


class Hold(StrEnum):
    NONE = ""
    DEPENDENCIES = "dependencies"
    # Its worktree's base is being made from the work of its dependencies.
    BASE = "base"
    SLOT = "slot"
    # Its plan is still arriving, or has only just been accepted.
    PLAN = "plan"
    # It has no place yet, and waits for a worker with room: see placing/.
    WORKER = "worker"


@dataclass(slots=True, eq=False)
class Row:
    """The columns are described in store/migrations/001/tasks.sql."""

    task: Task
    scope: str
    # It is 0 until the ledger has stored it.
    seq: int = 0
    sender: str = ""
    executor: str = ""
    via_peer: bool = False
    pulled: bool = False
    # It is ordinary work in a session of its own, with no worktree, parent, child, dependency, wait or inbox
    # entry, and its watcher is as it was attached. Then there is nothing to look up when it starts or ends.
    plain: bool = False
    parent: int | None = None
    hold: str = ""
    # Which holder of the name of its sender or executor is meant: see `Holders.peer`. Or NOWHERE.
    peer_key: str = ""
    _assignment: Assignment | None = None
    # Its state and attempt as they are in the store, which is what the next write is guarded on.
    stored: tuple[str, int] = ("", 0)

    @property
    def ended(self) -> bool:
        return self.task.state in ENDINGS

    @property
    def is_unplaced(self) -> bool:
        """Its `executor` is then empty, as for a task that runs here."""
        return self.peer_key == NOWHERE

    @property
    def is_at_work(self) -> bool:
        """Whether it or a descendant has not ended."""
        return self.task.state not in ENDINGS or self.task.open_descendants

    @property
    def unmet(self) -> bool:
        """Whether it keeps its parent from completing."""
        if self.parent is None or not self.task.HasField("requirement"):
            return False
        return self.task.requirement.state != RequirementState.SATISFIED and not self.task.requirement.waived_by

    def assignment(self, db: Reader) -> Assignment:
        """It may peek: only a new row's is written late, and that row holds it."""
        if self._assignment is None:
            (stored,) = db.peek("SELECT assignment FROM assignments WHERE task = ?", (self.seq,)).fetchone()
            self._assignment = stand_ins.assignment_in(stored)
            if self._assignment is None:
                stand_ins.needed(db, self.seq)
                return Assignment(task_id=self.task.task_id)
        return self._assignment

    def store_assignment(self, tx: Tx, assignment: Assignment) -> None:
        self._assignment = assignment
        tx.run("UPDATE assignments SET assignment = ? WHERE task = ?", assignment.SerializeToString(), self.seq)


def task_in(db: Reader, seq: int, record: bytes) -> Task:
    try:
        if (task := _decode(record)).attempt:
            return task
    except DecodeError:
        pass
    stand_ins.needed(db, seq)
    return stand_ins.task(db, seq)


def _row(db: Reader, columns: Any) -> Row:
    seq, scope, sender, executor, via_peer, pulled, plain, parent, hold, peer_key, record = columns
    if (row := db.rows.get(seq)) is None:
        task = task_in(db, seq, record)
        row = Row(task, scope, seq, sender, executor, via_peer, pulled, plain, parent, hold)
        row.peer_key = peer_key or sender or executor
        row.stored = (task.state, task.attempt)
        if isinstance(db, Tx):
            db.rows[seq] = row
            db.untouched.discard(seq)
    return row


def select(db: Reader, where: str, *values: object) -> list[Row]:
    return [_row(db, columns) for columns in db.all(f"{_SELECT} {where}", *values)]


def get(db: Reader, seq: int) -> Row:
    """Like `find`, it may peek: a row with a deferred write is in `db.rows`."""
    row: Row | None = db.rows.get(seq)
    if row:
        return row
    if columns := db.peek(_BY_SEQ, (seq,)).fetchone():
        return _row(db, columns)
    raise NotFound("the task is no longer kept")


def keep_running(tx: Tx, begun: Row) -> None:
    """After the commit that began a turn, for `get_running`."""
    if tx.rows.get(begun.seq) is begun:
        tx.untouched.add(begun.seq)


def get_running(tx: Tx, begun: Row) -> Row:
    """`get` for a task that has been running since `begun`. Most have not been touched meanwhile, and need no read."""
    if (seq := begun.seq) not in tx.untouched:
        return get(tx, seq)
    tx.untouched.remove(seq)
    (task := Task()).CopyFrom(begun.task)
    row = Row(task, begun.scope, seq, begun.sender, "", begun.via_peer, begun.pulled, begun.plain, begun.parent)
    tx.rows[seq], row.stored, row.peer_key = row, begun.stored, begun.peer_key
    return row


def tie(tx: Tx, row: Row) -> None:
    """For whoever gives a task a child, a dependent, a wait or an inbox entry, or changes its watcher."""
    if row.plain:
        row.plain = get(tx, row.seq).plain = False
        tx.defer("UPDATE tasks SET plain = 0 WHERE seq = ?", row.seq)


def disown_children(tx: Tx, row: Row) -> None:
    """For one that leaves this node. They have all ended, and stay as tasks of their own."""
    tx.run("DELETE FROM inbox WHERE reader = ?", row.seq)
    if row.task.children:
        tx.run("UPDATE tasks SET parent = NULL, unmet = NULL WHERE parent = ?", row.seq)
        for other in tx.rows.values():
            if other.parent == row.seq:
                other.parent = None


async def written(store: Store, work: Callable[[Tx], Row], line: str = "") -> Row:
    """The row as it was committed. After a refusal in the same group, the object that `work` had is stale."""
    tx, row = await store.write(lambda tx: (tx, work(tx)), line)
    return row if tx.rows.get(row.seq) is row else get(store.reader, row.seq)


def find(db: Reader, scope: str, task_id: str) -> Row | None:
    key = (scope, task_id)
    new: Row | None = db.rows.get(key)
    if new:
        return new
    columns = db.peek(_BY_ID, key).fetchone()
    return _row(db, columns) if columns else None


def find_repeat(db: Reader, scope: str, task_id: str) -> Row | None:
    """`find` for an id that is most likely new. It takes half the time to say so."""
    key = (scope, task_id)
    if key in db.rows or db.peek("SELECT 1 FROM tasks WHERE scope = ? AND task_id = ?", key).fetchone():
        return find(db, scope, task_id)
    return None


def find_repeats(db: Reader, scopes: tuple[str, str], task_id: str) -> list[Row]:
    """`find_repeat` in two scopes, with one statement."""
    is_new = (scopes[0], task_id) not in db.rows and (scopes[1], task_id) not in db.rows
    if is_new and not db.peek(_IN_EITHER, (*scopes, task_id)).fetchone():
        return []
    return [row for scope in scopes if (row := find(db, scope, task_id))]


def resolve(db: Reader, scope: str, given: str) -> Row | None:
    """Finds a task by its id, as `PLAN/ID`, or by the start of an id that Covey generated."""
    row = find(db, scope, given) or _in_plan(db, scope, given)
    if row or not SHORTEST_PREFIX <= len(given) < ID_CHARS:
        return row
    where = "WHERE scope = ? AND task_id > ? AND task_id < ? AND task_id GLOB ? LIMIT 2"
    matches = select(db, where, scope, given, given + "~", ID_GLOB)
    if len(matches) > 1:
        raise AmbiguousId(f"{given} is the start of both {matches[0].task.task_id} and {matches[1].task.task_id}")
    return matches[0] if matches else None


def _in_plan(db: Reader, scope: str, given: str) -> Row | None:
    """A plan's id may have a slash too."""
    at = 0
    while (at := given.find("/", at + 1, MAX_ID_CHARS + 1)) > 0:
        if (row := find(db, scope, given[at + 1 :])) and row.task.plan_id == given[:at]:
            return row
    return None


def no_such_task(given: str) -> NotFound:
    return NotFound(f"there is no task {given!r}", "`covey task list` shows your tasks.")


def require(db: Reader, scope: str, given: str) -> Row:
    if row := resolve(db, scope, given):
        return row
    raise no_such_task(given)


def fingerprint_of(db: Reader, row: Row) -> bytes:
    return bytes(db.one("SELECT fingerprint FROM assignments WHERE task = ?", row.seq)[0])


def listed(task: Task) -> Task:
    """A copy without the parts that can be long, for lists and trees."""
    brief = Task()
    brief.CopyFrom(task)
    for field in ("report", "evidence", "open_points"):
        brief.ClearField(field)
    brief.summary, brief.reason = task.summary[:400], task.reason[:400]
    return brief
