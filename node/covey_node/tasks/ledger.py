"""The one place that writes task rows, and tells listeners, in the same transaction, what changed."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, Outcome, RequirementState, State
from covey_node.store.transaction import Reader, Tx, Values
from covey_node.tasks.blocked import is_left_to_the_user
from covey_node.tasks.hooks import Hooks
from covey_node.tasks.rows import OPEN_SQL, Hold, Row
from covey_node.tasks.states import TRANSITIONS, outcome_of, requirement_of

Listener = Callable[[Tx, Row], None]

_MAX_REASON_CHARS = 2000
_FIRST_RUN_FIELD = 30
_ORIGIN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number < _FIRST_RUN_FIELD]
_RUN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number >= _FIRST_RUN_FIELD]
_KEPT_ACROSS_ATTEMPTS = {"session", "children", "family_revision", "notices", "worktree"}
# Looking a method up on a message is slow, since its fields are searched first.
_encode = Task.SerializeToString
_clear: Callable[[Task, Any], None] = Task.ClearField

_CHANGING = "state, attempt, hold, unmet, has_children, has_attention, settled_at, record"
_INSERT = f"""
INSERT INTO tasks ({_CHANGING}, seq, scope, task_id, sender, executor, via_peer, pulled, plain, worker, parent, plan_id)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
# An attempt ends once: completion, cancellation and time-out all race through this guard.
_UPDATE_IF_UNCHANGED = f"""
UPDATE tasks SET ({_CHANGING}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE seq = ? AND state = ? AND attempt = ?"""


class Ledger:
    def __init__(self, db: Reader) -> None:
        self.on_accepted = Hooks[Listener]()
        # The task may go to its worker, here or on a peer.
        self.on_released = Hooks[Listener]()
        # Any change of the record, report text included.
        self.on_saved = Hooks[Listener]()
        # A change of state, or of what the task's ancestors show of it.
        self.on_moved = Hooks[Listener]()
        self.on_ended = Hooks[Listener]()
        self.on_reopened = Hooks[Listener]()
        # Open tasks by their scope, and by their executor and worker.
        self.open_counts = defaultdict[str | tuple[str, str], int](int)
        sql = f"SELECT scope, executor, worker, count(*) FROM tasks WHERE {OPEN_SQL} GROUP BY 1, 2, 3"
        for scope, executor, worker, count in db.all(sql):
            self._add_open(scope, (executor, worker), count)
        (last_seq,) = db.one("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'tasks'")
        self._seqs = itertools.count(last_seq + 1)
        self._worklist: deque[tuple[Listener, Row]] = deque()

    def insert(self, tx: Tx, row: Row, assignment: Assignment, fingerprint: bytes) -> None:
        task = row.task
        task.state = State.QUEUED
        task.created_at = task.queued_at = task.updated_at = tx.now
        task.verification.label = "unchecked"
        seq, task_id = next(self._seqs), task.task_id
        row.seq = seq
        tx.rows[seq] = tx.rows[row.scope, task_id] = row
        place = (seq, row.scope, task_id, row.sender, row.executor, row.via_peer, row.pulled, row.plain, task.worker)
        tx.defer_row(seq, _INSERT, _changing(tx, row), (*place, row.parent, task.plan_id or None))
        tx.defer("INSERT INTO assignments VALUES (?, ?, ?)", seq, fingerprint, assignment.SerializeToString())
        self._count(tx, row, 1)
        _tell(self.on_accepted, tx, row)
        _tell(self.on_saved, tx, row)

    def save(self, tx: Tx, row: Row, *, moved: bool = False) -> None:
        row.task.updated_at = tx.now
        guard = (row.seq, *row.stored)
        if tx.rows.get(row.seq) is row:
            tx.defer_row(row.seq, _UPDATE_IF_UNCHANGED, _changing(tx, row), guard)
        elif tx.execute(_UPDATE_IF_UNCHANGED, _changing(tx, row) + guard).rowcount != 1:
            raise AssertionError(f"task {row.task.task_id} changed behind the ledger")
        _tell(self.on_saved, tx, row)
        if moved:
            _tell(self.on_moved, tx, row)

    def release(self, tx: Tx, row: Row) -> None:
        _tell(self.on_released, tx, row)

    def move(self, tx: Tx, row: Row, state: State, reason: str = "") -> None:
        """From one open state to another."""
        _check(row, state)
        row.task.state, row.task.reason = state, reason[:_MAX_REASON_CHARS]
        if state == State.QUEUED:
            row.task.queued_at = tx.now
        self.save(tx, row, moved=True)

    def end(self, tx: Tx, row: Row, ending: State, code: str = "", reason: str = "", *, outcome: str = "") -> None:
        """Does nothing to an attempt that has ended."""
        if row.ended:
            return
        if not row.executor:
            _check(row, ending)
        task = row.task
        outcome = outcome or outcome_of(ending, task.reported_outcome)
        if outcome == Outcome.NO_RESULT:
            code, reason = "no_result", "the worker answered nothing"
        task.state, task.outcome, task.reason_code, task.reason = ending, outcome, code, reason[:_MAX_REASON_CHARS]
        task.ended_at = tx.now
        task.ClearField("attention")
        self._ended(tx, row)

    def copy_run(self, tx: Tx, row: Row, run: Task) -> None:
        """Takes the executor's word on how a task stands, and keeps what is the origin's to write."""
        task = row.task
        moved = (task.state, task.family_revision, task.attention) != (run.state, run.family_revision, run.attention)
        task.attempt = run.attempt
        for field in _ORIGIN_FIELDS:
            _clear(run, field)
        for field in _RUN_FIELDS:
            _clear(task, field)
        task.MergeFrom(run)
        if row.ended:
            task.ended_at = task.ended_at or tx.now
            self._ended(tx, row)
        else:
            self.save(tx, row, moved=moved)

    def reopen(self, tx: Tx, row: Row, attempt: int, hold: Hold) -> None:
        """Starts another attempt of an ended task."""
        assert row.ended
        task = row.task
        for field in _RUN_FIELDS:
            if field not in _KEPT_ACROSS_ATTEMPTS:
                _clear(task, field)
        task.state, task.attempt, task.queued_at, task.cancel_requested = State.QUEUED, attempt, tx.now, False
        task.verification.label = "unchecked"
        if row.unmet:
            task.requirement.state = RequirementState.PENDING
        row.hold = hold
        self._count(tx, row, 1)
        self.save(tx, row, moved=True)
        _tell(self.on_reopened, tx, row)

    def follow_through(self, tx: Tx, row: Row, effect: Listener) -> None:
        """For what one task's change does to other tasks, which may in turn change thousands.

        Such effects are taken in order, in the same transaction, so that a long chain needs no deep stack.
        """
        worklist = self._worklist
        worklist.append((effect, row))
        if len(worklist) == 1:
            try:
                while worklist:
                    effect, row = worklist[0]
                    effect(tx, row)
                    worklist.popleft()
            finally:
                worklist.clear()

    def _ended(self, tx: Tx, row: Row) -> None:
        task = row.task
        row.hold = ""
        if not row.plain and task.requirement.state == RequirementState.PENDING:
            task.requirement.state = requirement_of(task.state, task.outcome)
        self._count(tx, row, -1)
        self.save(tx, row, moved=True)
        self.follow_through(tx, row, self._tell_ended)

    def _tell_ended(self, tx: Tx, row: Row) -> None:
        _tell(self.on_ended, tx, row)

    def _count(self, tx: Tx, row: Row, change: int) -> None:
        worker = (row.executor, row.task.worker)
        self._add_open(row.scope, worker, change)
        tx.on_rollback(partial(self._add_open, row.scope, worker, -change))

    def _add_open(self, scope: str, worker: tuple[str, str], change: int) -> None:
        self.open_counts[scope] += change
        self.open_counts[worker] += change


def _tell(listeners: Hooks[Listener], tx: Tx, row: Row) -> None:
    for listener in listeners.for_plain if row.plain else listeners.all:
        listener(tx, row)


def _check(row: Row, state: State) -> None:
    if state not in TRANSITIONS[row.task.state]:
        raise AssertionError(f"task {row.task.task_id} cannot go from {row.task.state} to {state}")


def _changing(tx: Tx, row: Row) -> Values:
    """The values of `_CHANGING`, which the caller stores."""
    task = row.task
    state, attempt = row.stored = task.state, task.attempt
    ended = state in ENDINGS
    unmet = None if row.plain or not row.unmet else "ended" if ended else "pending"
    children, attention = 1 if task.children else 0, 1 if task.attention or (ended and is_left_to_the_user(row)) else 0
    return state, attempt, row.hold, unmet, children, attention, tx.now if ended else None, _encode(task)
