"""Changing the items that live on this node. Being their one writer is what makes a claim atomic."""

import hashlib
from collections import Counter

from covey.errors import (
    AlreadyExists,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    RevisionConflict,
    TaskAlreadyClaimed,
    WrongState,
)
from covey.limits import MAX_TIMEOUT_S
from covey.v1.item_pb2 import AddItemRequest, Item, UpdateItemRequest
from covey_node.checklist import reading
from covey_node.clock import Alarm, Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.rows import Row
from covey_node.tasks.specs import check_word

MAX_ITEMS = 100_000
MAX_TITLE_CHARS = 1_000
MAX_DESCRIPTION_CHARS = 64_000
_TICK_S = 1e-6

_CLAIM_IF_UNOWNED = """
UPDATE items SET owner = ?, lease_expires_at = ?, status = iif(status = 'open', 'in_progress', status),
                 revision = revision + 1, updated_at = ?
WHERE scope = ? AND key = ? AND owner = '' AND status != 'done'"""
_FREE_IF_EXPIRED = """
UPDATE items SET owner = '', lease_expires_at = NULL, status = iif(status = 'in_progress', 'open', status),
                 revision = revision + 1, updated_at = ?1
WHERE lease_expires_at <= ?1 RETURNING scope"""


class Checklist:
    def __init__(self, node: str, store: Store, clock: Clock, changes: Changes) -> None:
        self._node, self._changes = node, changes
        self._counts = Counter[str](dict(store.reader.all("SELECT scope, count(*) FROM items GROUP BY 1")))
        self._alarm = Alarm(clock, lambda: store.post(self.expire_leases))

    def add(self, tx: Tx, scope: str, key: str, request: AddItemRequest) -> Item:
        check_word("key", key)
        if "@" in key:
            raise InvalidArgument("an item's key cannot have an @")
        _check_text(request.title, request.description)
        fingerprint = hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
        if known := tx.one("SELECT fingerprint FROM items WHERE scope = ? AND key = ?", scope, key):
            if known[0] != fingerprint:
                raise AlreadyExists(f"item {key}@{self._node} exists with other content", "Use another key.")
            return reading.get(tx, self._node, scope, key)
        if self._counts[scope] >= MAX_ITEMS:
            raise LimitExceeded(f"a user may have {MAX_ITEMS:,} items on a node", "Remove some.", limit="max_items")
        (newest,) = tx.one("SELECT ifnull(max(created_at), 0) FROM items WHERE scope = ?", scope)
        tx.run(
            "INSERT INTO items VALUES (NULL, ?, ?, ?, ?, 'open', '', 1, ?, ?, NULL, ?, ?, ?)",
            *(scope, key, fingerprint, request.title, *_task(tx, scope, request.task_id)),
            *(max(tx.now, newest + _TICK_S), tx.now, request.description),
        )
        self._count(tx, scope, 1)
        return self._changed(tx, scope, key)

    def claim(self, tx: Tx, scope: str, key: str, owner: str, lease_s: float) -> Item:
        check_claim(owner, lease_s)
        self.expire_leases(tx)
        expires_at = tx.now + lease_s if lease_s else None
        if not tx.run(_CLAIM_IF_UNOWNED, owner, expires_at, tx.now, scope, key).rowcount:
            item = reading.get(tx, self._node, scope, key)
            if not item.owner:
                raise WrongState(f"item {item.id} is done", "Set its status to open first.")
            if item.owner != owner:
                raise TaskAlreadyClaimed(f"item {item.id} is owned by {item.owner}", owner=item.owner)
            if expires_at and item.status != "done":
                tx.run("UPDATE items SET lease_expires_at = ? WHERE scope = ? AND key = ?", expires_at, scope, key)
        if expires_at:
            self._alarm.set(expires_at)
        return self._changed(tx, scope, key)

    def claim_next(self, tx: Tx, scope: str, owner: str, lease_s: float) -> Item:
        self.expire_leases(tx)
        free = tx.one(f"SELECT key FROM items WHERE scope = ? AND {reading.FREE_SQL} ORDER BY created_at", scope)
        if not free:
            raise none_free()
        return self.claim(tx, scope, free[0], owner, lease_s)

    def update(self, tx: Tx, scope: str, key: str, request: UpdateItemRequest) -> Item:
        self.expire_leases(tx)
        old = reading.get(tx, self._node, scope, key)
        if request.expected_revision not in (0, old.revision):
            raise RevisionConflict(
                f"item {old.id} is at revision {old.revision}, not {request.expected_revision}", revision=old.revision
            )
        new = {
            field: getattr(request if request.HasField(field) else old, field)
            for field in ("title", "description", "status", "owner", "task_id")
        }
        _check_text(new["title"], new["description"])
        reading.check_status(new["status"])
        check_word("owner", new["owner"])
        if new["owner"] != old.owner and old.status in ("open", "in_progress") and not request.HasField("status"):
            new["status"] = "in_progress" if new["owner"] else "open"
        changed: dict[str, object] = {field: value for field, value in new.items() if value != getattr(old, field)}
        if "task_id" in changed:
            changed["task"], changed["task_id"] = _task(tx, scope, new["task_id"])
        # A lease is one owner's promise to finish.
        if "owner" in changed or changed.get("status") == "done":
            changed["lease_expires_at"] = None
        if changed:
            columns = "".join(f"{column} = ?, " for column in changed)
            sql = f"UPDATE items SET {columns} revision = revision + 1, updated_at = ? WHERE scope = ? AND key = ?"
            tx.run(sql, *changed.values(), tx.now, scope, key)
        return self._changed(tx, scope, key)

    def remove(self, tx: Tx, scope: str, key: str) -> Item:
        item = self._changed(tx, scope, key)
        tx.run("DELETE FROM items WHERE scope = ? AND key = ?", scope, key)
        self._count(tx, scope, -1)
        return item

    def expire_leases(self, tx: Tx) -> None:
        """The alarm calls it, and so does whatever depends on an owner, so that none acts on a late alarm."""
        for scope in set(tx.column(_FREE_IF_EXPIRED, tx.now)):
            self._changes.touch(tx, scope)
        if first := tx.one("SELECT lease_expires_at FROM items WHERE lease_expires_at IS NOT NULL ORDER BY 1 LIMIT 1"):
            self._alarm.set(first[0])

    def _changed(self, tx: Tx, scope: str, key: str) -> Item:
        self._changes.touch(tx, scope)
        return reading.get(tx, self._node, scope, key)

    def _count(self, tx: Tx, scope: str, change: int) -> None:
        self._counts[scope] += change
        tx.on_rollback(lambda: self._counts.subtract({scope: change}))


def stands_for(db: Reader, row: Row) -> bool:
    """An item that is not done keeps its task from being pruned."""
    return bool(db.one("SELECT 1 FROM items WHERE task = ? AND status != 'done'", row.seq))


def check_claim(owner: str, lease_s: float) -> None:
    if not owner:
        raise InvalidArgument("a claim must name its owner")
    check_word("owner", owner)
    if not 0 <= lease_s <= MAX_TIMEOUT_S:
        raise InvalidArgument("a lease may last up to 30 days")


def none_free() -> NotFound:
    return NotFound("no item is free", "`covey item list` shows who has them.")


def _task(tx: Tx, scope: str, given: str) -> tuple[int | None, str]:
    row = rows.require(tx, scope, given) if given else None
    return (row.seq, row.task.task_id) if row else (None, "")


def _check_text(title: str, description: str) -> None:
    if not title.strip():
        raise InvalidArgument("an item needs a title")
    if len(title) > MAX_TITLE_CHARS or len(description) > MAX_DESCRIPTION_CHARS:
        raise LimitExceeded(
            f"an item's title may have {MAX_TITLE_CHARS:,} characters, and its description {MAX_DESCRIPTION_CHARS:,}",
            limit="max_item_chars",
        )
