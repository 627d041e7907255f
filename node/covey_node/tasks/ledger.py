"""The one place that writes task rows, and tells listeners, in the same transaction, what changed."""

from collections import Counter, deque
from collections.abc import Callable

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import Outcome, RequirementState, State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import OPEN_SQL, Hold, Row
from covey_node.tasks.states import TRANSITIONS, outcome_of, requirement_of

Listener = Callable[[Tx, Row], None]

_MAX_REASON_CHARS = 2000
_FIRST_RUN_FIELD = 30
_ORIGIN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number < _FIRST_RUN_FIELD]
_RUN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number >= _FIRST_RUN_FIELD]
_KEPT_ACROSS_ATTEMPTS = {"session", "children", "family_revision", "notices", "worktree"}

_INSERT = """
INSERT INTO tasks (scope, task_id, sender, executor, via_peer, pulled, worker, parent, plan_id,
                   state, attempt, hold, unmet, has_children, has_attention, record)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?, 0, 0, ?)"""
# An attempt ends once: completion, cancellation and time-out all race through this guard.
_UPDATE_IF_UNCHANGED = """
UPDATE tasks SET state = ?, attempt = ?, hold = ?, unmet = ?, has_children = ?, has_attention = ?,
                 settled_at = ?, record = ?
WHERE seq = ? AND state = ? AND attempt = ?"""


class Ledger:
    def __init__(self, db: Reader) -> None:
        self.on_accepted: list[Listener] = []
        # The task may go to its worker, here or on a peer.
        self.on_released: list[Listener] = []
        # Any change of the record, report text included.
        self.on_saved: list[Listener] = []
        # A change of state, or of what the task's ancestors show of it.
        self.on_moved: list[Listener] = []
        self.on_ended: list[Listener] = []
        self.on_reopened: list[Listener] = []
        self.open_counts = Counter[str](dict(db.all(f"SELECT scope, count(*) FROM tasks WHERE {OPEN_SQL} GROUP BY 1")))
        self._endings: deque[Row] = deque()

    def insert(self, tx: Tx, row: Row, assignment: Assignment, fingerprint: bytes) -> None:
        task = row.task
        task.state = State.QUEUED
        task.created_at = task.queued_at = task.updated_at = tx.now
        task.verification.label = "unchecked"
        inserted = tx.execute(
            _INSERT,
            (
                *(row.scope, task.task_id, row.sender, row.executor, row.via_peer, row.pulled, task.worker),
                *(
                    row.parent,
                    task.plan_id or None,
                    task.attempt,
                    row.hold,
                    _unmet(row),
                    task.SerializeToString(),
                ),
            ),
        )
        assert inserted.lastrowid is not None
        row.seq = inserted.lastrowid
        tx.rows[row.seq] = row
        tx.run("INSERT INTO assignments VALUES (?, ?, ?)", row.seq, fingerprint, assignment.SerializeToString())
        self._count(tx, row.scope, 1)
        _tell(self.on_accepted, tx, row)
        _tell(self.on_saved, tx, row)

    def save(self, tx: Tx, row: Row, *, moved: bool = False) -> None:
        task = row.task
        task.updated_at = tx.now
        updated = tx.execute(
            _UPDATE_IF_UNCHANGED,
            (
                *(
                    task.state,
                    task.attempt,
                    row.hold,
                    _unmet(row),
                    task.children > 0,
                    len(task.attention) > 0,
                ),
                *(tx.now if task.ended_at else None, task.SerializeToString()),
                *(row.seq, row.stored_state, row.stored_attempt),
            ),
        )
        if updated.rowcount != 1:
            raise AssertionError(f"task {task.task_id} changed behind the ledger")
        row.stored_state, row.stored_attempt = task.state, task.attempt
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
        task.state, task.outcome = ending, outcome or outcome_of(ending, task.reported_outcome)
        task.reason_code, task.reason = code, reason[:_MAX_REASON_CHARS]
        if task.outcome == Outcome.NO_RESULT:
            task.reason_code, task.reason = "no_result", "the worker answered nothing"
        task.ended_at = tx.now
        self._ended(tx, row)

    def copy_run(self, tx: Tx, row: Row, run: Task) -> None:
        """Takes the executor's word on how a task stands, and keeps what is the origin's to write."""
        task = row.task
        before = (task.state, task.family_revision, list(task.attention))
        task.attempt = run.attempt
        for field in _ORIGIN_FIELDS:
            run.ClearField(field)  # type: ignore[arg-type]
        for field in _RUN_FIELDS:
            task.ClearField(field)  # type: ignore[arg-type]
        task.MergeFrom(run)
        if row.ended:
            task.ended_at = task.ended_at or tx.now
            self._ended(tx, row)
        else:
            self.save(tx, row, moved=before != (task.state, task.family_revision, list(task.attention)))

    def reopen(self, tx: Tx, row: Row, attempt: int, hold: Hold) -> None:
        """Starts another attempt of an ended task."""
        assert row.ended
        task = row.task
        for field in _RUN_FIELDS:
            if field not in _KEPT_ACROSS_ATTEMPTS:
                task.ClearField(field)  # type: ignore[arg-type]
        task.state, task.attempt, task.queued_at, task.cancel_requested = State.QUEUED, attempt, tx.now, False
        task.verification.label = "unchecked"
        if row.unmet:
            task.requirement.state = RequirementState.PENDING
        row.hold = hold
        self._count(tx, row.scope, 1)
        self.save(tx, row, moved=True)
        _tell(self.on_reopened, tx, row)

    def _ended(self, tx: Tx, row: Row) -> None:
        task = row.task
        row.hold = Hold.NONE
        task.ClearField("attention")
        if task.requirement.state == RequirementState.PENDING:
            task.requirement.state = requirement_of(task.state, task.outcome)
        self._count(tx, row.scope, -1)
        self.save(tx, row, moved=True)
        # One ending can cause thousands. They are taken in turn, so that a long chain needs no deep stack.
        self._endings.append(row)
        if len(self._endings) == 1:
            try:
                while self._endings:
                    _tell(self.on_ended, tx, self._endings[0])
                    self._endings.popleft()
            finally:
                self._endings.clear()

    def _count(self, tx: Tx, scope: str, change: int) -> None:
        self.open_counts[scope] += change
        tx.on_rollback(lambda: self.open_counts.subtract({scope: change}))


def _tell(listeners: list[Listener], tx: Tx, row: Row) -> None:
    for listener in listeners:
        listener(tx, row)


def _check(row: Row, state: State) -> None:
    if state not in TRANSITIONS[row.task.state]:
        raise AssertionError(f"task {row.task.task_id} cannot go from {row.task.state} to {state}")


def _unmet(row: Row) -> str | None:
    return ("ended" if row.ended else "pending") if row.unmet else None
