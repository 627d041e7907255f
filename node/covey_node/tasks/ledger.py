"""Writes task rows, and counts the open ones. Only `Lifecycle` uses it."""

import itertools
from collections import defaultdict
from functools import partial

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS
from covey_node.store.transaction import Reader, Tx, Values
from covey_node.tasks.blocked import is_left_to_the_user
from covey_node.tasks.rows import OPEN_SQL, Row

# Looking a method up on a message is slow, since its fields are searched first.
_encode = Task.SerializeToString

_CHANGING = "state, attempt, hold, unmet, has_children, has_attention, settled_at, record"
_INSERT = f"""
INSERT INTO tasks
({_CHANGING}, seq, scope, task_id, sender, executor, via_peer, pulled, plain, worker, parent, plan_id, peer_key)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
# An attempt ends once: completion, cancellation and time-out all race through this guard.
_UPDATE_IF_UNCHANGED = f"""
UPDATE tasks SET ({_CHANGING}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE seq = ? AND state = ? AND attempt = ?"""


class Ledger:
    def __init__(self, db: Reader) -> None:
        # Open tasks by their scope, and by their executor and worker.
        self.open_counts = defaultdict[str | tuple[str, str], int](int)
        sql = f"SELECT scope, executor, worker, count(*) FROM tasks WHERE {OPEN_SQL} GROUP BY 1, 2, 3"
        for scope, executor, worker, count in db.all(sql):
            self._add_open(scope, (executor, worker), count)
        (last_seq,) = db.one("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'tasks'")
        self._seqs = itertools.count(last_seq + 1)

    def insert(self, tx: Tx, row: Row, assignment: Assignment, fingerprint: bytes) -> None:
        task = row.task
        seq, task_id = next(self._seqs), task.task_id
        row.seq = seq
        tx.rows[seq] = tx.rows[row.scope, task_id] = row
        place = (seq, row.scope, task_id, row.sender, row.executor, row.via_peer, row.pulled, row.plain, task.worker)
        tx.defer_row(seq, _INSERT, _changing(tx, row), (*place, row.parent, task.plan_id or None, row.peer_key))
        tx.defer("INSERT INTO assignments VALUES (?, ?, ?)", seq, fingerprint, assignment.SerializeToString())
        self.count(tx, row, 1)

    @staticmethod
    def update(tx: Tx, row: Row) -> None:
        guard = (row.seq, *row.stored)
        if tx.rows.get(row.seq) is row:
            tx.defer_row(row.seq, _UPDATE_IF_UNCHANGED, _changing(tx, row), guard)
            return
        tx.untouched.discard(row.seq)
        if tx.execute(_UPDATE_IF_UNCHANGED, _changing(tx, row) + guard).rowcount != 1:
            raise AssertionError(f"task {row.task.task_id} changed behind the ledger")

    def move(self, tx: Tx, row: Row, executor: str, peer_key: str, worker: str) -> None:
        if is_open := not row.ended:
            self.count(tx, row, -1)
        row.executor, row.peer_key, row.task.worker = executor, peer_key, worker
        sql = "UPDATE tasks SET executor = ?, peer_key = ?, worker = ? WHERE seq = ?"
        tx.run(sql, executor, peer_key, worker, row.seq)
        if is_open:
            self.count(tx, row, 1)

    def count(self, tx: Tx, row: Row, change: int) -> None:
        worker = (row.executor, row.task.worker)
        self._add_open(row.scope, worker, change)
        tx.on_rollback(partial(self._add_open, row.scope, worker, -change))

    def _add_open(self, scope: str, worker: tuple[str, str], change: int) -> None:
        self.open_counts[scope] += change
        self.open_counts[worker] += change


def _changing(tx: Tx, row: Row) -> Values:
    """The values of `_CHANGING`, which the caller stores."""
    task = row.task
    state, attempt = row.stored = task.state, task.attempt
    ended = state in ENDINGS
    unmet = None if row.plain or not row.unmet else "ended" if ended else "pending"
    is_left = ended and task.outcome == "blocked" and is_left_to_the_user(row)
    children, attention = 1 if task.children else 0, 1 if is_left or task.attention else 0
    return state, attempt, row.hold, unmet, children, attention, tx.now if ended else None, _encode(task)
