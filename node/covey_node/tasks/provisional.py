"""The place of a task that was placed late is provisional until a turn of its has acted: it may go back to wait.

A turn that is put back has not acted, so that is known only when the first has ended. Until then a follow-up waits.
"""

from covey.words import State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row


def add(tx: Tx, row: Row) -> None:
    tx.defer("INSERT OR IGNORE INTO provisional VALUES (?)", row.seq)


def discard(tx: Tx, row: Row) -> bool:
    return tx.run("DELETE FROM provisional WHERE task = ?", row.seq).rowcount > 0


def has(db: Reader, row: Row) -> bool:
    return not row.plain and bool(db.one("SELECT 1 FROM provisional WHERE task = ?", row.seq))


def is_before_first_answer(row: Row) -> bool:
    return (row.task.state, row.task.turns) in ((State.QUEUED, 0), (State.RUNNING, 1))


def may_be_placed_anew(db: Reader, row: Row) -> bool:
    """For a retry: whether it was placed late, and is known never to have started."""
    task = row.task
    if row.plain or row.sender or not row.assignment(db).HasField("wish"):
        return False
    return row.is_unplaced or not (task.turns or task.started_at or task.state == State.INTERRUPTED)
