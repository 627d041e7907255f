"""The stored decisions, and the labels that follow from them."""

from enum import StrEnum

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row

MAX_REASON_CHARS = 1800


class Status(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    BLOCKED = "blocked"
    OUT_OF_DATE = "out_of_date"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Ending(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not_run"


class Label(StrEnum):
    VERIFIED = "verified"
    PENDING = "pending"
    FAILED = "failed"
    BLOCKED = "blocked"
    OUT_OF_DATE = "out_of_date"
    CANCELLED = "cancelled"
    EVIDENCE_UNAVAILABLE = "evidence_unavailable"
    UNCHECKED = "unchecked"


OPEN = (Status.WAITING, Status.RUNNING)

_LABELS: dict[str, Label] = {
    Status.WAITING: Label.PENDING,
    Status.RUNNING: Label.PENDING,
    Status.ACCEPTED: Label.VERIFIED,
    Status.REJECTED: Label.FAILED,
    Status.BLOCKED: Label.BLOCKED,
    Status.OUT_OF_DATE: Label.OUT_OF_DATE,
    Status.CANCELLED: Label.CANCELLED,
    Status.INTERRUPTED: Label.EVIDENCE_UNAVAILABLE,
}


def verification_of(decision: Decision, commit: str) -> Verification:
    """`commit` is the task's, if it has a worktree. A decision on another one says nothing about it."""
    label = _LABELS[decision.status]
    return Verification(
        label=Label.OUT_OF_DATE if label == Label.VERIFIED and commit != decision.commit else label,
        decision_id=decision.id,
        node=decision.node,
        profile=decision.profile,
        revision=decision.commit or decision.digest,
        checks=decision.checks,
        reason=decision.reason,
    )


def save(tx: Tx, row: Row, decision: Decision) -> None:
    tx.run(
        """INSERT INTO decisions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
           ON CONFLICT (id) DO UPDATE SET status = ?6, digest = ?7, record = ?8""",
        *(decision.id, row.seq, row.scope, decision.attempt, decision.turn),
        *(decision.status, decision.digest, decision.SerializeToString()),
    )


def of_task(db: Reader, row: Row) -> list[Decision]:
    return _select(db, "task = ? ORDER BY attempt, turn", row.seq)


def latest(db: Reader, row: Row, attempt: int) -> Decision | None:
    return next(iter(_select(db, "task = ? AND attempt = ? ORDER BY turn DESC LIMIT 1", row.seq, attempt)), None)


def by_id(db: Reader, scope: str, decision_id: str) -> Decision | None:
    return next(iter(_select(db, "id = ? AND scope = ?", decision_id, scope)), None)


def still_open(db: Reader) -> list[tuple[int, Decision]]:
    sql = "SELECT task, record FROM decisions WHERE status IN ('waiting', 'running') ORDER BY id"
    return [(seq, Decision.FromString(record)) for seq, record in db.all(sql)]


def rejections(db: Reader, row: Row) -> int:
    sql = "SELECT count(*) FROM decisions WHERE task = ? AND attempt = ? AND status = 'rejected'"
    return int(db.one(sql, row.seq, row.task.attempt)[0])


def earlier_rejection(db: Reader, scope: str, decision: Decision) -> Decision | None:
    """One in which the same profile ran on the same files, for any task of the user's."""
    same_files = _select(db, "scope = ? AND digest = ? AND status = 'rejected'", scope, decision.digest)
    return next((old for old in same_files if old.profile_version == decision.profile_version and old.checks), None)


def _select(db: Reader, where: str, *values: object) -> list[Decision]:
    return [Decision.FromString(record) for record in db.column(f"SELECT record FROM decisions WHERE {where}", *values)]
