"""Which peers have a user's repository already. An origin knows that from what it has sent, so no peer is asked."""

from covey.v1.coding_pb2 import Base
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row


def moved(tx: Tx, row: Row) -> None:
    if row.executor and row.task.started_at and row.task.worktree.branch:
        source = _source(row.assignment(tx).base)
        tx.defer("INSERT OR IGNORE INTO repositories_sent VALUES (?, ?, ?)", row.scope, source, row.executor)


def peers_with(db: Reader, row: Row) -> set[str]:
    sql = "SELECT executor FROM repositories_sent WHERE scope = ? AND source = ?"
    return set(db.column(sql, row.scope, _source(row.assignment(db).base)))


def forget(tx: Tx, peer: str) -> None:
    tx.run("DELETE FROM repositories_sent WHERE executor = ?", peer)


def _source(base: Base) -> str:
    return f"{base.node}\n{base.path}\n{base.cut}"
