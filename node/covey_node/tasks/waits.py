"""The tasks for which a turn has asked to be resumed."""

from covey.errors import DependencyCycle
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import PAGE
from covey_node.tasks.rows import Row


def register(tx: Tx, waiter: Row, awaited: Row) -> None:
    # Waits that point only down the family or back in time cannot form a ring.
    older = awaited.seq < waiter.seq and awaited.task.task_id not in waiter.assignment(tx).ancestors
    if not (awaited.ended or awaited.parent == waiter.seq or older):
        raise DependencyCycle(
            f"{awaited.task.task_id} might in turn be waiting for {waiter.task.task_id}",
            "A turn may wait for its own children, and for older tasks that are not its ancestors.",
        )
    rows.tie(tx, waiter)
    rows.tie(tx, awaited)
    tx.run("INSERT OR IGNORE INTO waits VALUES (?, ?, ?)", waiter.seq, awaited.seq, not awaited.ended)


def mark(tx: Tx, awaited: Row) -> bool:
    """Notes that a task has ended or is open again, and returns whether any wait for it."""
    return tx.run("UPDATE waits SET open = ? WHERE task = ?", not awaited.ended, awaited.seq).rowcount > 0


def waiters(db: Reader, awaited: int, after: int) -> list[tuple[int, int]]:
    sql = f"SELECT waiter, waiter FROM waits WHERE task = ? AND waiter > ? ORDER BY waiter LIMIT {PAGE}"
    return db.all(sql, awaited, after)


def has_any(db: Reader, waiter: Row) -> bool:
    return bool(db.one("SELECT 1 FROM waits WHERE waiter = ?", waiter.seq))


def has_open(db: Reader, waiter: Row) -> bool:
    return bool(db.one("SELECT 1 FROM waits WHERE waiter = ? AND open = 1", waiter.seq))


def is_awaited(db: Reader, row: Row) -> bool:
    sql = f"SELECT 1 FROM waits JOIN tasks ON tasks.seq = waiter WHERE task = ? AND {rows.OPEN_SQL}"
    return bool(db.one(sql, row.seq))


def take_ended(tx: Tx, waiter: Row, most: int) -> list[Row]:
    """In the order of asking."""
    first = "FROM waits WHERE waiter = ? AND open = 0 ORDER BY rowid LIMIT ?"
    ended = tx.column(f"SELECT task {first}", waiter.seq, most)
    tx.run(f"DELETE FROM waits WHERE rowid IN (SELECT rowid {first})", waiter.seq, most)
    return [rows.get(tx, seq) for seq in ended]


def forget(tx: Tx, waiter: Row) -> None:
    tx.run("DELETE FROM waits WHERE waiter = ?", waiter.seq)
