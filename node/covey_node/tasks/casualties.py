"""Ends a task that the node cannot go on with. store/culprits.py decides which that is."""

import shlex
from dataclasses import replace

from google.protobuf.message import DecodeError

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey_node.store import aside, culprits
from covey_node.store.aside import DISMISS, Entry, Kind
from covey_node.store.database import Store
from covey_node.store.faults import described
from covey_node.store.transaction import Tx
from covey_node.tasks import rows, stand_ins
from covey_node.tasks.changes import Changes
from covey_node.tasks.hooks import Listener
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import OPEN_SQL
from covey_node.users.callers import user_name

SET_ASIDE = "set_aside"


class Casualties:
    def __init__(self, node: str, store: Store, lifecycle: Lifecycle, changes: Changes, recall: Listener) -> None:
        """`recall` stops the turn of a task that has ended, here or on its peer."""
        self._node, self._store, self._lifecycle, self._changes, self._recall = node, store, lifecycle, changes, recall
        store.end_culprit = self._end

    def find_unreadable(self, tx: Tx) -> None:
        """At a start, so that no open task waits with a damaged record until something happens to read it."""
        stored = tx.execute(f"SELECT seq, task_id, state, attempt, record FROM tasks WHERE {OPEN_SQL}")
        for seq in [seq for seq, *columns in stored if not _fits(*columns)]:
            culprits.set_aside(tx, seq, culprits.Unreadable())

    def _end(self, tx: Tx, seq: int, error: Exception) -> None:
        """It is `interrupted`, since it may have acted. One that has ended keeps its ending."""
        damaged = self._replace_damaged(tx, seq)
        row = rows.get(tx, seq)
        task, quoted = row.task, shlex.quote(row.task.task_id)
        code, reason = SET_ASIDE, f"{self._node} could not go on with it: {described(error)}"
        remedy = f"Run {DISMISS}." if row.ended else f"Run it again with `covey task retry {quoted}`, or {DISMISS}."
        if row.sender and not row.ended:
            remedy = f"Run it again with `covey task retry {quoted}` on {row.sender}, or {DISMISS} here."
        if damaged or task.reason_code == stand_ins.CODE:
            code, reason = stand_ins.CODE, stand_ins.REASON
            remedy = f"If you still need it, send it again under another id. Then run {DISMISS}."
        elif isinstance(error, culprits.Unreadable):
            return  # Two reads have found the same damage.
        entry = Entry(Kind.TASK, task.task_id, reason, remedy, row.scope, seq, task.attempt)
        for content in damaged or ([] if task.reason_code == code else [b""]):
            aside.keep(replace(entry, content=content), tx)
        if not row.ended:
            self._lifecycle.apply(tx, row, Event.INTERRUPT, code, reason)
            self._recall(tx, row)
        self._changes.touch(tx, row.scope)
        # What the ending has released may have missed its step of this commit.
        tx.after_commit(self._store.stir)

    def _replace_damaged(self, tx: Tx, seq: int) -> list[bytes]:
        """Returns what was there. No listener is told, so that an update in the outbox, which is whole, stays."""
        sql = "SELECT task_id, state, attempt, record, scope, sender, executor FROM tasks WHERE seq = ?"
        task_id, state, attempt, record, scope, sender, executor = tx.one(sql, seq)
        assignment = b"".join(tx.column("SELECT assignment FROM assignments WHERE task = ?", seq))
        damaged = []
        if _fits(task_id, state, attempt, record):
            task = Task.FromString(record)
        else:
            damaged.append(record)
            task = stand_ins.task(tx, seq)
            task.user, task.node, task.origin = (
                user_name(scope, self._node),
                executor or self._node,
                sender or self._node,
            )
            task.root_node, task.created_at, task.updated_at = task.origin, tx.now, tx.now
        if not stand_ins.assignment_in(assignment):
            damaged.append(assignment)
            task.reason_code, task.reason = stand_ins.CODE, stand_ins.REASON
            tx.run("REPLACE INTO assignments VALUES (?, x'', ?)", seq, Assignment(task_id=task_id).SerializeToString())
        if damaged:
            tx.run("UPDATE tasks SET record = ? WHERE seq = ?", task.SerializeToString(), seq)
            tx.untouched.discard(seq)
            tx.rows.clear()
        return damaged


def _fits(task_id: str, state: str, attempt: int, record: bytes) -> bool:
    try:
        task = Task.FromString(record)
    except DecodeError:
        return False
    return (task.task_id, task.state, task.attempt) == (task_id, state, attempt)
