"""What a task's last turn left for this node to judge."""

from dataclasses import dataclass

from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row


@dataclass(frozen=True, slots=True)
class Seal:
    profile: str
    # Of a workspace that is no worktree, or else why it cannot be copied.
    digest: str = ""
    fault: str = ""


def put(tx: Tx, row: Row, seal: Seal | None) -> None:
    """None is for a turn that left nothing to judge."""
    if seal:
        rows.tie(tx, row)
        sql = """INSERT INTO seals VALUES (?1, '', ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET turn = ?2, profile = ?3, digest = ?4, fault = ?5"""
        tx.run(sql, row.seq, row.task.turns, seal.profile, seal.digest, seal.fault)
    else:
        tx.run("UPDATE seals SET turn = 0 WHERE task = ?", row.seq)


def of_answer(db: Reader, row: Row) -> Seal | None:
    sql = "SELECT profile, digest, fault FROM seals WHERE task = ? AND turn = ? AND turn > 0"
    return Seal(*stored) if (stored := db.one(sql, row.seq, row.task.turns)) else None


def put_start(tx: Tx, row: Row, digest: str) -> None:
    tx.run("INSERT OR IGNORE INTO seals VALUES (?, ?, 0, '', '', '')", row.seq, digest)


def forget(tx: Tx, row: Row) -> None:
    tx.run("DELETE FROM seals WHERE task = ?", row.seq)


def start_of(db: Reader, row: Row) -> str | None:
    """The digest of a workspace that is no worktree, before the task's first turn."""
    stored = db.one("SELECT start FROM seals WHERE task = ?", row.seq)
    return stored[0] if stored else None
