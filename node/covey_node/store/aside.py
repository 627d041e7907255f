"""Keeps what the node could not go on with, so that it stops nothing else, is not lost, and `covey doctor` names it."""

import logging
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from covey.errors import CoveyError
from covey.v1.node_pb2 import Status
from covey_node.store.faults import described
from covey_node.store.transaction import Reader, Tx

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)

DISMISS = "`covey doctor --dismiss`"
# What a list shows in place of the text of such a record.
LOST = "(cannot be read; see `covey doctor`)"
# Only messages, since a peer can send any number of them.
MAX_MESSAGES_ASIDE = 1000
_SHOWN = 50


class Kind(StrEnum):
    TASK = "task"
    RECORD = "record"
    MESSAGE = "message"
    # Work of the node's own that concerns no one task.
    STEP = "step"


@dataclass(frozen=True, slots=True)
class Entry:
    """The columns are described in migrations/002/aside.sql."""

    kind: Kind
    name: str
    reason: str
    remedy: str
    scope: str = ""
    task: int | None = None
    attempt: int | None = None
    content: bytes = b""


def keep(entry: Entry, tx: Tx) -> None:
    """The same again is kept once, and stays dismissed."""
    name, reason = _storable(entry.name), _storable(entry.reason)
    values = (entry.kind, name, entry.scope, entry.task, entry.attempt, reason, entry.content)
    columns = "kind, name, scope, task, attempt, reason, content"
    if tx.one(f"SELECT 1 FROM set_aside WHERE ({columns}) IS (?, ?, ?, ?, ?, ?, ?)", *values):
        return
    sql = f"INSERT INTO set_aside ({columns}, remedy, at, dismissed) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)"
    tx.run(sql, *values, entry.remedy, tx.now)
    if entry.kind == Kind.MESSAGE:
        newest = "SELECT seq FROM set_aside WHERE kind = 'message' ORDER BY seq DESC LIMIT -1 OFFSET ?"
        tx.run(f"DELETE FROM set_aside WHERE seq IN ({newest})", MAX_MESSAGES_ASIDE)
    tx.after_commit(partial(log.warning, "Set aside the %s %s: %s", entry.kind, name, reason))


def awaits_dismissal(db: Reader, kind: Kind, name: str) -> bool:
    return bool(db.one("SELECT 1 FROM set_aside WHERE kind = ? AND name = ? AND NOT dismissed", kind, _storable(name)))


def _storable(text: str) -> str:
    return text[:1000].encode(errors="replace").decode()


def failed_step(step: object, error: Exception) -> Entry:
    while isinstance(step, partial):
        step = step.func
    name = getattr(step, "__qualname__", type(step).__name__).replace(".<locals>", "")
    log_fault(f"The step {name} failed", error)
    remedy = "Restart the node. If this comes back, report it with the node's log."
    return Entry(Kind.STEP, name, f"it failed with {described(error)}", remedy)


def log_fault(what: str, error: Exception) -> None:
    """A refusal is no fault of this node's, and its entry says all about it."""
    if not isinstance(error, CoveyError):
        log.error("%s", what, exc_info=error)


def forget_steps(tx: Tx) -> None:
    """A start does all such work anew."""
    tx.run("DELETE FROM set_aside WHERE kind = 'step'")


def parsed(db: Reader, kind: type[M], stored: bytes, name: str, scope: str = "") -> M | None:
    """A stored record. For one that cannot be read a copy is set aside, and the caller makes do without it."""
    try:
        return kind.FromString(stored)
    except DecodeError:
        unreadable(db, stored, name, scope)
        return None


def unreadable(db: Reader, stored: bytes, name: str, scope: str = "") -> None:
    remedy = f"The node does without it. Make it again if you need it, and then run {DISMISS}."
    db.post(partial(keep, Entry(Kind.RECORD, name, "it cannot be read", remedy, scope, content=stored)))


# Of a task's entries, only those count whose attempt is still its last.
_UNSETTLED = """NOT dismissed AND (?1 IS NULL OR scope = ?1)
    AND (task IS NULL OR attempt = (SELECT attempt FROM tasks WHERE tasks.seq = task))"""


def show(db: Reader, scope: str | None, status: Status) -> None:
    """Adds one user's newest entries, or everyone's."""
    sql = f"SELECT kind, name, reason, remedy, at FROM set_aside WHERE {_UNSETTLED} ORDER BY seq DESC LIMIT ?2"
    for kind, name, reason, remedy, at in db.all(sql, scope, _SHOWN):
        status.set_aside.add(kind=kind, name=name, reason=reason, remedy=remedy, at=at)
    (status.set_aside_count,) = db.one(f"SELECT count(*) FROM set_aside WHERE {_UNSETTLED}", scope)


def dismiss(tx: Tx, scope: str | None) -> None:
    """They are no longer named, and still kept."""
    tx.run(f"UPDATE set_aside SET dismissed = 1 WHERE {_UNSETTLED}", scope)
