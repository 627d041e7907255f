"""What is kept for a session until the start of a turn."""

import json
from collections.abc import Sequence
from enum import StrEnum
from functools import partial

from covey.v1.task_pb2 import InboxEntry
from covey_node.store import aside
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds, rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps
from covey_node.tasks.handoffs import handoff_of
from covey_node.tasks.rows import Row

_STATES = ("queued", "delivered")
_UNREAD = f"FROM inbox INDEXED BY inbox_by_reader WHERE reader = ? AND state IN {_STATES}"
_MOST_ORPHANED = 1000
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
    orphans = "FROM inbox WHERE session = ? AND orphaned"
    adopt = f"UPDATE inbox SET reader = ?, orphaned = 0 WHERE seq IN (SELECT seq {orphans} LIMIT ?)"
    tx.run(adopt, row.seq, _session(row), most_others + len(awaited))
    if not (waiting := tx.one(f"SELECT count(*) {_UNREAD}", row.seq)[0]):
        return [], 0
    # Only endings have a position.
    sure = {0, *awaited}
    sql = f"SELECT position, seq {_UNREAD} AND position IN (SELECT value FROM json_each(?))"
    given = tx.all(sql, row.seq, json.dumps([*sure]))
    sql = "SELECT position, seq FROM inbox WHERE reader = ? AND state = ? AND position > 0 ORDER BY position LIMIT ?"
    first = [entry for state in _STATES for entry in tx.all(sql, row.seq, state, most_others + len(given))]
    given += [entry for entry in sorted(first) if entry[0] not in sure][:most_others]
    seqs = json.dumps([seq for _, seq in sorted(given)])
    tx.run("UPDATE inbox SET state = 'delivered', orphaned = 0 WHERE seq IN (SELECT value FROM json_each(?))", seqs)
    entries = tx.column("SELECT entry FROM json_each(?) CROSS JOIN inbox WHERE seq = value ORDER BY key", seqs)
    return [_entry_in(tx, row, entry) for entry in entries], waiting - len(given)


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
    if not (row.executor or row.is_unplaced) and (task.follows or task.kind == kinds.Kind.MESSAGE):
        kind = Kind.FOLLOW_UP if task.follows else Kind.MESSAGE
        _add(tx, row, 0, InboxEntry(kind=kind, task_id=task.task_id, text=task.title))


def vacated(tx: Tx, row: Row) -> None:
    tx.run("DELETE FROM inbox WHERE reader = ? AND kind = 'message'", row.seq)


def has_endings(db: Reader, row: Row) -> bool:
    return bool(db.one("SELECT 1 FROM inbox WHERE reader = ? AND position > 0", row.seq))


def ended(arrears: Arrears, tx: Tx, row: Row) -> None:
    if row.parent is not None:
        ending = InboxEntry(kind=Kind.ENDING, task_id=row.task.task_id, handoff=handoff_of(row.task))
        _add(tx, rows.get(tx, row.parent), row.seq, ending, required=row.task.HasField("requirement"))
    if not row.executor and (last := _next_orphans(tx, row.seq, 0)):
        _orphan(row.seq, 0, last, tx)
        if _next_orphans(tx, row.seq, last):
            arrears.owe(tx, row.scope, Chore.ORPHANS, row.seq, last)


def orphan_the_rest(tx: Tx, debt: Debt) -> Steps:
    """The endings that an ended task never read go to its session's next turn."""
    reader, after = debt.subject, debt.place
    if any(row.ended for row in rows.select(tx, "WHERE seq = ?", reader)):
        while last := _next_orphans(tx, reader, after):
            yield last, partial(_orphan, reader, after, last)
            after = last


def _next_orphans(db: Reader, reader: int, after: int) -> int:
    """The position at which the next page of unread endings stops, or 0."""
    sql = """SELECT max(position) FROM (SELECT position FROM inbox
             WHERE reader = ? AND state = ? AND position > ? ORDER BY position LIMIT ?)"""
    ends = (db.one(sql, reader, state, after, _MOST_ORPHANED)[0] for state in _STATES)
    return min(filter(None, ends), default=0)


def _orphan(reader: int, after: int, last: int, tx: Tx) -> None:
    page = f"SELECT seq {_UNREAD} AND position > ? AND position <= ?"
    tx.run(f"UPDATE inbox SET orphaned = 1 WHERE seq IN ({page})", reader, after, last)
