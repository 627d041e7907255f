"""A stage as it is stored, and the four ways in which it can come out."""

from dataclasses import dataclass
from enum import StrEnum

from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row


@dataclass(frozen=True, slots=True)
class Pass:
    """The next stage may begin. After the last, the task completes."""


@dataclass(frozen=True, slots=True)
class SendBack:
    """The worker gets another turn, which begins with the note."""

    note: str


@dataclass(frozen=True, slots=True)
class Fail:
    code: str
    reason: str
    # The fault is not the worker's.
    blocked: bool = False


@dataclass(frozen=True, slots=True)
class Interrupted:
    """Nothing is known against the work, so a retry goes through the stages again and starts no turn."""

    code: str
    reason: str


Result = Pass | SendBack | Fail | Interrupted


class Status(StrEnum):
    WAITING = "waiting"
    # It has begun to act.
    RUNNING = "running"
    PASSED = "passed"
    SENT_BACK = "sent_back"
    FAILED = "failed"
    BLOCKED = "blocked"
    INTERRUPTED = "interrupted"
    # Its task has ended or moved on without it.
    CLOSED = "closed"


@dataclass(frozen=True, slots=True)
class StageRow:
    id: int
    attempt: int
    turn: int
    name: str
    commit: str
    status: str
    code: str
    text: str

    @property
    def is_open(self) -> bool:
        return self.status in (Status.WAITING, Status.RUNNING)

    @property
    def result(self) -> Result:
        match self.status:
            case Status.PASSED:
                return Pass()
            case Status.SENT_BACK:
                return SendBack(self.text)
            case Status.FAILED | Status.BLOCKED:
                return Fail(self.code, self.text, blocked=self.status == Status.BLOCKED)
        return Interrupted(self.code, self.text)

    def is_about(self, row: Row) -> bool:
        """Whether it concerns the answer that the task has now."""
        return (self.attempt, self.turn, self.commit) == (row.task.attempt, row.task.turns, row.task.worktree.commit)


def of_task(db: Reader, row: Row) -> list[StageRow]:
    sql = "SELECT id, attempt, turn, name, commit_id, status, code, text FROM stages WHERE task = ? ORDER BY id"
    return [StageRow(*columns) for columns in db.all(sql, row.seq)]


def of_answer(db: Reader, row: Row) -> dict[str, StageRow]:
    return {stage.name: stage for stage in of_task(db, row) if stage.is_about(row)}


def is_open(db: Reader, stage: int) -> bool:
    return bool(db.one("SELECT 1 FROM stages WHERE id = ? AND status IN ('waiting', 'running')", stage))


def running(db: Reader) -> list[int]:
    """Their tasks."""
    return db.column("SELECT task FROM stages WHERE status = 'running'")


def insert(tx: Tx, row: Row, name: str) -> int:
    task = row.task
    sql = "REPLACE INTO stages VALUES (NULL, ?, ?, ?, ?, ?, 'waiting', '', '')"
    return tx.run(sql, row.seq, task.attempt, task.turns, name, task.worktree.commit).lastrowid or 0


def set_status(tx: Tx, stage: int, status: Status, code: str = "", text: str = "") -> None:
    text = text.encode(errors="replace").decode()
    tx.run("UPDATE stages SET status = ?, code = ?, text = ? WHERE id = ?", status, code, text, stage)


def set_result(tx: Tx, stage: int, result: Result) -> None:
    match result:
        case Pass():
            set_status(tx, stage, Status.PASSED)
        case SendBack(note):
            set_status(tx, stage, Status.SENT_BACK, text=note)
        case Fail(code, reason, blocked):
            set_status(tx, stage, Status.BLOCKED if blocked else Status.FAILED, code, reason)
        case Interrupted(code, reason):
            set_status(tx, stage, Status.INTERRUPTED, code, reason)
