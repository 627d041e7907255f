"""A watcher as the origin stores it, its id, and the ways to look one up."""

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from covey.errors import InvalidArgument, NotFound
from covey.v1.watcher_pb2 import ListWatchersRequest, Watcher
from covey_node.store import aside, pages
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row


class WatcherState(StrEnum):
    OPEN = "open"
    ALERTED = "alerted"
    ESCALATED = "escalated"
    DONE = "done"


class Cause(StrEnum):
    OVERDUE = "overdue"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    NO_RESULT = "no_result"
    LOST = "lost"


class ClosedBy(StrEnum):
    RESULT = "result"
    SIGNAL = "signal"
    FOLLOW_UP = "follow_up"
    CANCEL = "cancel"
    RETRY = "retry"
    WAIVER = "waiver"
    UPSTREAM = "upstream"


_ID = re.compile(r"w(\d{1,18})\.(\d{1,9})-[0-9a-f]{4}@(.+)", re.ASCII)
_PLAIN_FIELDS = ("attempt", "state", "created_at", "due_at", "closed_at", "closed_by")
_SELECT = f"SELECT task, wake_at, record, {', '.join(_PLAIN_FIELDS)} FROM watchers"
_NOT_DONE = "INDEXED BY watchers_not_done WHERE state != 'done'"


@dataclass(slots=True)
class Watch:
    """A watcher with its task. The task may have gone on to a later attempt."""

    row: Row
    watcher: Watcher
    wake_at: float | None

    @property
    def id(self) -> str:
        return id_of(self.row, self.watcher.attempt)

    @property
    def done(self) -> bool:
        return self.watcher.state == WatcherState.DONE


def id_of(row: Row, attempt: int) -> str:
    """It names the node that writes the watcher. The checksum keeps it from fitting a reused row number."""
    task = row.task
    return f"w{row.seq}.{attempt}-{zlib.crc32(f'{task.task_id}{task.created_at}'.encode()) & 0xFFFF:04x}@{task.origin}"


def node_of(given: str) -> str:
    """Empty for what is not a watcher's id."""
    return match[3] if (match := _ID.fullmatch(given)) else ""


def no_such_watcher(given: str) -> NotFound:
    return NotFound(f"there is no watcher {given[:200]!r}", "`covey watcher list` shows your watchers.")


def insert(tx: Tx, row: Row, due_at: float) -> None:
    sql = """INSERT OR IGNORE INTO watchers (task, attempt, scope, state, created_at, due_at, wake_at)
             VALUES (?1, ?2, ?3, 'open', ?4, ?5, ?5)"""
    tx.defer(sql, row.seq, row.task.attempt, row.scope, tx.now, due_at)


def close_if_open(tx: Tx, row: Row) -> bool:
    """The usual end: a reply in time. Returns whether that has left no watcher pending."""
    sql = """UPDATE watchers SET state = 'done', wake_at = NULL, closed_at = ?, closed_by = 'result'
             WHERE task = ? AND attempt = ? AND state = 'open'"""
    if row.plain:
        tx.defer(sql, tx.now, row.seq, row.task.attempt)
        return True
    return tx.run(sql, tx.now, row.seq, row.task.attempt).rowcount == 1


def save(tx: Tx, watch: Watch) -> None:
    watcher = watch.watcher
    rows.tie(tx, watch.row)
    tx.run(
        """UPDATE watchers SET state = ?, due_at = ?, wake_at = ?, closed_at = ?, closed_by = ?, record = ?
           WHERE task = ? AND attempt = ?""",
        *(watcher.state, watcher.due_at, watch.wake_at, watcher.closed_at, watcher.closed_by),
        *(watcher.SerializeToString(), watch.row.seq, watcher.attempt),
    )


def delete(tx: Tx, watch: Watch) -> None:
    tx.run("DELETE FROM watchers WHERE task = ? AND attempt = ?", watch.row.seq, watch.watcher.attempt)


def postpone(tx: Tx, seq: int, attempt: int, wake_at: float) -> None:
    tx.run("UPDATE watchers SET wake_at = ? WHERE task = ? AND attempt = ?", wake_at, seq, attempt)


def get(db: Reader, seq: int, attempt: int) -> Watch | None:
    columns = db.one(f"{_SELECT} WHERE task = ? AND attempt = ?", seq, attempt)
    return _watch(db, columns) if columns else None


def latest(db: Reader, row: Row) -> Watch | None:
    columns = db.one(f"{_SELECT} WHERE task = ? ORDER BY attempt DESC LIMIT 1", row.seq)
    return _watch(db, columns) if columns else None


def pending(db: Reader, row: Row) -> Watch | None:
    """Only a task's last watcher can be anything but done."""
    columns = db.one(f"{_SELECT} WHERE task = ? AND state != 'done'", row.seq)
    return _watch(db, columns) if columns else None


def find(db: Reader, scope: str, watcher_id: str) -> Watch | None:
    match = _ID.fullmatch(watcher_id)
    watch = get(db, int(match[1]), int(match[2])) if match else None
    return watch if watch and watch.row.scope == scope and watch.id == watcher_id else None


def due(db: Reader, now: float, limit: int) -> list[tuple[int, int]]:
    """Row numbers and attempts."""
    return db.all(f"SELECT task, attempt FROM watchers {_NOT_DONE} AND wake_at <= ? LIMIT ?", now, limit)


def next_wake(db: Reader) -> float | None:
    first = db.one(f"SELECT wake_at FROM watchers {_NOT_DONE} AND wake_at IS NOT NULL ORDER BY wake_at LIMIT 1")
    return float(first[0]) if first else None


def count_not_done(db: Reader, scope: str) -> int:
    return int(db.one(f"SELECT count(*) FROM watchers {_NOT_DONE} AND scope = ?", scope)[0])


def has_steps_left(db: Reader, row: Row) -> bool:
    return bool(db.one("SELECT 1 FROM watchers WHERE task = ? AND wake_at IS NOT NULL", row.seq))


def open_and_unwatched(db: Reader, scope: str, task_ids: Sequence[str]) -> list[int]:
    sql = f"""SELECT seq FROM json_each(?) CROSS JOIN tasks WHERE scope = ? AND task_id = value AND {rows.OPEN_SQL}
              AND NOT EXISTS (SELECT 1 FROM watchers WHERE task = seq AND watchers.attempt = tasks.attempt)"""
    return db.column(sql, json.dumps(task_ids), scope)


def page(db: Reader, scope: str, request: ListWatchersRequest) -> tuple[list[Watch], str]:
    """The watchers, and the token of the next page."""
    states = sorted(set(request.states))
    if unknown := set(states) - set(WatcherState):
        raise InvalidArgument(f"state {min(unknown)[:80]!r} is none of {', '.join(WatcherState)}")
    size = pages.size_of(request.page_size)
    where: dict[str, tuple[object, ...]] = {"scope = ?": (scope,)}
    if states:
        where[f"state IN ({', '.join('?' * len(states))})"] = tuple(states)
    if request.task_id:
        row = rows.resolve(db, scope, request.task_id)
        where["task = ?"] = (row.seq if row else 0,)
    if request.page_token:
        task, attempt = pages.parts_of(request.page_token, r"(\d{1,18})\.(\d{1,9})")
        where["(task, attempt) < (?, ?)"] = (int(task), int(attempt))
    start = f"{_NOT_DONE} AND" if states and WatcherState.DONE not in states and not request.task_id else "WHERE"
    sql = f"{_SELECT} {start} {' AND '.join(where)} ORDER BY task DESC, attempt DESC LIMIT ?"
    found = db.all(sql, *(value for values in where.values() for value in values), size + 1)
    watches = [_watch(db, columns) for columns in found[:size]]
    return watches, f"{watches[-1].row.seq}.{watches[-1].watcher.attempt}" if len(found) > size else ""


def _watch(db: Reader, columns: Any) -> Watch:
    seq, wake_at, record, *plain = columns
    row = rows.get(db, seq)
    watcher = aside.parsed(db, Watcher, record, f"watcher of {row.task.task_id}", row.scope) or Watcher()
    for field, value in zip(_PLAIN_FIELDS, plain, strict=True):
        setattr(watcher, field, value)
    return Watch(row, watcher, wake_at)
