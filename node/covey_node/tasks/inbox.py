"""What is kept for a session until the start of a turn."""

from enum import StrEnum

from covey.v1.task_pb2 import InboxEntry
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds, rows
from covey_node.tasks.handoffs import handoff_of
from covey_node.tasks.rows import Row

_LISTED = 200


class Kind(StrEnum):
    ENDING = "ending"
    NOTE = "note"
    FOLLOW_UP = "follow_up"
    MESSAGE = "message"


def add_note(tx: Tx, reader: Row, text: str) -> None:
    """Something that the node itself has to tell a task on its next turn."""
    _add(tx, reader, 0, InboxEntry(kind=Kind.NOTE, task_id=reader.task.task_id, text=text))


def deliver(tx: Tx, row: Row) -> list[InboxEntry]:
    """All that a starting turn gets. What a cut-off turn never answered comes again."""
    tx.run("UPDATE inbox SET reader = ?, orphaned = 0 WHERE session = ? AND orphaned", row.seq, _session(row))
    unread = "reader = ? AND state IN ('queued', 'delivered')"
    entries = tx.column(f"SELECT entry FROM inbox WHERE {unread} ORDER BY position, seq", row.seq)
    if entries:
        tx.run(f"UPDATE inbox SET state = 'delivered' WHERE {unread}", row.seq)
    return [InboxEntry.FromString(entry) for entry in entries]


def children_to_tell_of(db: Reader, row: Row) -> list[Row]:
    """Those whose endings no turn has started with."""
    untold = "SELECT position FROM inbox WHERE reader = ?1 AND state = 'queued' AND kind = 'ending'"
    return rows.select(db, f"WHERE seq IN ({untold}) AND parent = ?1", row.seq)


def mark_read(tx: Tx, row: Row) -> None:
    tx.run("UPDATE inbox SET state = 'read' WHERE reader = ? AND state = 'delivered'", row.seq)


def entries_of(db: Reader, row: Row) -> list[InboxEntry]:
    entries = []
    sql = "SELECT state, entry FROM inbox WHERE session = ? ORDER BY seq DESC LIMIT ?"
    for state, stored in reversed(db.all(sql, _session(row), _LISTED)):
        entries.append(entry := InboxEntry.FromString(stored))
        entry.state = state
    return entries


def _session(row: Row) -> str:
    return f"{row.task.worker}/{row.task.session}/{row.scope}"


def _add(tx: Tx, reader: Row, position: int, entry: InboxEntry) -> None:
    entry.created_at = tx.now
    rows.tie(tx, reader)
    tx.run(
        "INSERT INTO inbox VALUES (NULL, ?, ?, ?, ?, ?, 'queued', ?)",
        *(_session(reader), reader.seq, reader.ended, position, entry.kind, entry.SerializeToString()),
    )


def accepted(tx: Tx, row: Row) -> None:
    # A message is a task, which makes it durable and ordered. Its entry shows how far it has come.
    task = row.task
    if not row.executor and (task.follows or task.kind == kinds.Kind.MESSAGE):
        kind = Kind.FOLLOW_UP if task.follows else Kind.MESSAGE
        _add(tx, row, 0, InboxEntry(kind=kind, task_id=task.task_id, text=task.title))


def ended(tx: Tx, row: Row) -> None:
    if row.parent is not None:
        ending = InboxEntry(kind=Kind.ENDING, task_id=row.task.task_id, handoff=handoff_of(row.task))
        _add(tx, rows.get(tx, row.parent), row.seq, ending)
    if not row.executor:
        sql = "UPDATE inbox SET orphaned = 1 WHERE reader = ? AND state IN ('queued', 'delivered') AND kind = 'ending'"
        tx.run(sql, row.seq)
