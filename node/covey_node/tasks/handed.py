"""What a user's home keeps of the work that it has handed over to another origin: where it is, and if its grant holds.

A record is stored before the origin hears of the work, and goes only when the origin does not have it. So an id is
never at two origins.
"""

import hashlib
import json
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from covey.errors import AmbiguousId, TaskIdConflict
from covey.ids import ID_CHARS, ID_GLOB
from covey.limits import MAX_ID_CHARS
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows


class Kind(StrEnum):
    TASK = "task"
    PLAN = "plan"
    QUEUE = "queue"


class Standing(StrEnum):
    OPEN = "open"
    ENDED = "ended"
    CANCELLING = "cancelling"
    CANCELLED = "cancelled"


class Origin(NamedTuple):
    seq: int
    scope: str
    node: str


class Record(NamedTuple):
    """The columns are described in store/migrations/002/handovers.sql."""

    origin: Origin
    seq: int
    key: str
    kind: str
    name: str
    path: str
    is_written_here: bool
    prefix: str
    queue_id: int
    state: str
    ask_at: float


_SELECT = f"""SELECT origins.seq, origins.scope, node, handovers.{", ".join(Record._fields[1:])}
              FROM origins JOIN handovers ON origin = origins.seq"""


def key_of(kind: str, name: str, path: str = "") -> str:
    """Short and printable, as a part of a grant must be."""
    if kind == Kind.QUEUE:
        name = hashlib.sha256(f"{path}\n{name}".encode()).hexdigest()[:16]
    return f"{kind}:{name}"


def select(db: Reader, where: str, *values: object) -> list[Record]:
    return [Record(Origin(*found[:3]), *found[3:]) for found in db.all(f"{_SELECT} WHERE {where}", *values)]


def origins_of(db: Reader, scope: str) -> list[Origin]:
    return list(map(Origin._make, db.all("SELECT seq, scope, node FROM origins WHERE scope = ? ORDER BY seq", scope)))


def by_key(db: Reader, scope: str, key: str) -> list[Record]:
    """Only a queue can be at more than one origin."""
    return select(db, "scope = ? AND key = ?", scope, key)


def of_plan(db: Reader, scope: str, plan_id: str) -> Record | None:
    return next(iter(by_key(db, scope, key_of(Kind.PLAN, plan_id))), None)


def of_task(db: Reader, scope: str, task_id: str) -> Record | None:
    where = "handovers.seq = (SELECT handover FROM handed_tasks WHERE scope = ? AND task_id = ?)"
    return next(iter(select(db, where, scope, task_id)), None)


def named(db: Reader, scope: str, given: str) -> Record | None:
    """Of a task that a caller names as `rows.resolve` allows."""
    found, at = of_task(db, scope, given), 0
    if not found and rows.find(db, scope, given):
        return None
    while not found and (at := given.find("/", at + 1, MAX_ID_CHARS + 1)) > 0:
        found = of_plan(db, scope, given[:at])
    if found or not rows.SHORTEST_PREFIX <= len(given) < ID_CHARS:
        return found
    where = "WHERE scope = ?1 AND task_id > ?2 AND task_id < ?2 || '~' AND task_id GLOB ?3"
    sql = f"SELECT task_id FROM handed_tasks {where} UNION SELECT task_id FROM tasks {where} LIMIT 2"
    matches = db.column(sql, scope, given, ID_GLOB)
    if len(matches) > 1:
        raise AmbiguousId(f"{given} is the start of both {matches[0]} and {matches[1]}")
    return of_task(db, scope, matches[0]) if matches else None


def due(db: Reader, origin: Origin, now: float, after: tuple[float, int], most: int) -> list[Record]:
    """A page of those that the origin is to be asked about, after the one with this `ask_at` and seq."""
    where = "origin = ? AND ask_at = ? AND handovers.seq > ? ORDER BY handovers.seq LIMIT ?"
    later = "origin = ? AND ask_at > ? AND ask_at <= ? ORDER BY ask_at, handovers.seq LIMIT ?"
    return select(db, where, origin.seq, *after, most) or select(db, later, origin.seq, after[0], now, most)


def is_open(db: Reader, scope: str, node: str, key: str) -> bool:
    return bool(select(db, "scope = ? AND node = ? AND key = ? AND state = 'open'", scope, node, key))


def may_be_forgotten(db: Reader, scope: str, node: str, key: str) -> bool:
    """Whether this node was restored, and has yet to hear from that one."""
    is_unasked = db.one("SELECT count(*) > 0 AND NOT total(node = ?) FROM recalled", node)[0]
    return bool(is_unasked) and not by_key(db, scope, key)


def elsewhere(what: str, node: str) -> TaskIdConflict:
    return TaskIdConflict(f"{what} exists, and its origin is {node}", "Send it as it was sent, or under another id.")


def put(
    tx: Tx,
    scope: str,
    node: str,
    kind: Kind,
    name: str,
    path: str,
    *,
    is_written_here: bool,
    is_tied: bool,
    prefix: str,
) -> Record:
    """A repeat keeps the repository and the prefix of the first. It is for `reopen` to give it its grant again."""
    tx.run("INSERT OR IGNORE INTO origins VALUES (NULL, ?, ?)", scope, node)
    sql = """INSERT INTO handovers SELECT NULL, seq, ?3, ?4, ?5, ?6, ?7, ?8, ?9, 0, 'open', 0
             FROM origins WHERE scope = ?1 AND node = ?2
             ON CONFLICT DO UPDATE SET is_tied = is_tied OR ?8, path = iif(path = '', ?6, path),
                                       is_written_here = iif(path = '' OR kind = 'queue', ?7, is_written_here)
             RETURNING seq"""
    (seq,) = tx.column(sql, scope, node, key_of(kind, name, path), kind, name, path, is_written_here, is_tied, prefix)
    return select(tx, "handovers.seq = ?", seq)[0]


def reserve(tx: Tx, record: Record, task_ids: Sequence[str]) -> list[str]:
    """Takes the ids for it, unless other work has one. Returns those that it did not have."""
    scope, ids = record.origin.scope, json.dumps(task_ids)
    own = "SELECT 1 FROM handed_tasks WHERE scope = ? AND task_id = value AND +handover = ?"
    new: list[str] = tx.column(f"SELECT value FROM json_each(?) WHERE NOT EXISTS ({own})", ids, scope, record.seq)
    for table in ("tasks", "handed_tasks"):
        sql = f"SELECT value FROM json_each(?) CROSS JOIN {table} WHERE scope = ? AND task_id = value LIMIT 1"
        for task_id in tx.column(sql, json.dumps(new), scope):
            raise TaskIdConflict(f"task {task_id} exists with other content, another parent or another origin")
    tx.run("INSERT INTO handed_tasks SELECT DISTINCT ?, value, ? FROM json_each(?)", scope, record.seq, json.dumps(new))
    return new


def release(tx: Tx, record: Record, task_ids: Sequence[str]) -> None:
    sql = "DELETE FROM handed_tasks WHERE scope = ? AND +handover = ? AND task_id IN (SELECT value FROM json_each(?))"
    tx.run(sql, record.origin.scope, record.seq, json.dumps(task_ids))


def reopen(tx: Tx, record: Record) -> None:
    tx.run("UPDATE handovers SET state = 'open', ask_at = 0 WHERE seq = ?", record.seq)


def reopen_tied(tx: Tx, origin: Origin) -> None:
    """Before a retry, which may bring any of them back. The origin's next word closes the others again."""
    sql = "UPDATE handovers SET state = 'open', ask_at = 0 WHERE origin = ? AND is_tied AND state = 'ended'"
    tx.run(sql, origin.seq)


def close(tx: Tx, record: Record, state: Standing, ask_in_s: float) -> None:
    sql = """UPDATE handovers SET state = iif(state = 'cancelled', state, ?1), ask_at = ?2
             WHERE seq = ?3 AND (state != 'cancelling' OR ?1 = 'cancelled')"""
    tx.run(sql, state, tx.now + ask_in_s, record.seq)


def forget(tx: Tx, record: Record) -> None:
    tx.run("DELETE FROM handovers WHERE seq = ?", record.seq)
    sql = "DELETE FROM origins WHERE seq = ?1 AND NOT EXISTS (SELECT 1 FROM handovers WHERE origin = ?1)"
    tx.run(sql, record.origin.seq)
