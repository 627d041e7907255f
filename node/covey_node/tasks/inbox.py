"""What is kept for a session until the start of a turn."""

import json
from collections.abc import Sequence
from enum import StrEnum

from covey.v1.task_pb2 import InboxEntry
from covey_node.store import aside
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


def deliver(tx: Tx, row: Row, awaited: Sequence[int], most_others: int) -> tuple[list[InboxEntry], int]:
    """What a starting turn gets, and how many endings are left for a later one.

    What a cut-off turn never answered comes again.
    """
    tx.run("UPDATE inbox SET reader = ?, orphaned = 0 WHERE session = ? AND orphaned", row.seq, _session(row))
    sql = "SELECT seq, position FROM inbox WHERE reader = ? AND state IN ('queued', 'delivered') ORDER BY position, seq"
    if not (unread := tx.all(sql, row.seq)):
        return [], 0
    # Only endings have a position.
    sure = {0, *awaited}
    left = {seq for seq, _ in [entry for entry in unread if entry[1] not in sure][most_others:]}
    given = json.dumps([seq for seq, _ in unread if seq not in left])
    tx.run("UPDATE inbox SET state = 'delivered' WHERE seq IN (SELECT value FROM json_each(?))", given)
    entries = tx.column("SELECT entry FROM json_each(?) CROSS JOIN inbox WHERE seq = value ORDER BY key", given)
    return [_entry_in(tx, row, entry) for entry in entries], len(left)


def has_required_to_tell_of(db: Reader, row: Row) -> bool:
    """Whether a required child has an ending that no turn has started with."""
    sql = """SELECT 1 FROM inbox CROSS JOIN tasks ON tasks.seq = position
             WHERE reader = ?1 AND inbox.state = 'queued' AND required AND parent = ?1"""
    return bool(db.one(sql, row.seq))


def take_back_ending(tx: Tx, child: Row) -> None:
    sql = "DELETE FROM inbox WHERE reader = ? AND state = 'queued' AND position = ?"
    tx.run(sql, child.parent, child.seq)


def mark_read(tx: Tx, row: Row) -> None:
    tx.run("UPDATE inbox SET state = 'read' WHERE reader = ? AND state = 'delivered'", row.seq)


def entries_of(db: Reader, row: Row) -> list[InboxEntry]:
    entries = []
    sql = "SELECT state, entry FROM inbox WHERE session = ? ORDER BY seq DESC LIMIT ?"
    for state, stored in reversed(db.all(sql, _session(row), _LISTED)):
        entries.append(entry := _entry_in(db, row, stored))
        entry.state = state
    return entries


def _entry_in(db: Reader, reader: Row, stored: bytes) -> InboxEntry:
    """The turn is told that one is lost."""
    task_id = reader.task.task_id
    entry = aside.parsed(db, InboxEntry, stored, f"inbox entry of {task_id}", reader.scope)
    return entry or InboxEntry(kind=Kind.NOTE, task_id=task_id, text=f"An entry of your inbox {aside.LOST}")


def _session(row: Row) -> str:
    return f"{row.task.worker}/{row.task.session}/{row.scope}"


def _add(tx: Tx, reader: Row, position: int, entry: InboxEntry, *, required: bool = False) -> None:
    entry.created_at = tx.now
    rows.tie(tx, reader)
    tx.run(
        "INSERT INTO inbox VALUES (NULL, ?, ?, ?, ?, ?, 'queued', ?, ?)",
        *(_session(reader), reader.seq, reader.ended, position, entry.kind, entry.SerializeToString(), required),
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
        _add(tx, rows.get(tx, row.parent), row.seq, ending, required=row.task.HasField("requirement"))
    if not row.executor:
        sql = "UPDATE inbox SET orphaned = 1 WHERE reader = ? AND state IN ('queued', 'delivered') AND kind = 'ending'"
        tx.run(sql, row.seq)
