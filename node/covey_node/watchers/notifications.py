"""Keeps what each user was told, on the node at which they sent the work."""

from collections.abc import Callable

from covey.limits import MAX_NOTIFICATIONS
from covey.v1.watcher_pb2 import ListNotificationsRequest, Notification, NotificationPage
from covey_node.store import aside, pages
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.changes import Changes
from covey_node.tasks.rows import Row

_SELECT = "SELECT seq, scope, number, subject IS NULL, record FROM notifications"


class Notifications:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        # Told the scope and the row number of each new one.
        self.on_added: list[Callable[[Tx, str, int], None]] = []
        # Passes one on to the node at which the task's user is, and says whether it did.
        self.send_to_root: Callable[[Tx, Row, Notification], bool] = lambda tx, row, notification: False

    def add_for(self, tx: Tx, row: Row, notification: Notification) -> None:
        if not self.send_to_root(tx, row, notification) or _was_handed_over(row):
            self.add(tx, row.scope, notification.watcher_id, notification)

    def resolve_for(self, tx: Tx, row: Row, watcher_id: str) -> None:
        if not self.send_to_root(tx, row, Notification(watcher_id=watcher_id, resolved=True)) or _was_handed_over(row):
            self.resolve(tx, row.scope, watcher_id)

    def add(self, tx: Tx, scope: str, subject: str | None, notification: Notification) -> None:
        (last,) = tx.one("SELECT coalesce(max(number), 0) FROM notifications WHERE scope = ?", scope)
        notification.number, notification.created_at = last + 1, tx.now
        sql = "INSERT INTO notifications VALUES (NULL, ?, ?, ?, ?)"
        seq = tx.run(sql, scope, notification.number, subject, notification.SerializeToString()).lastrowid
        assert seq is not None
        tx.run("DELETE FROM notifications WHERE scope = ? AND number <= ?", scope, last + 1 - MAX_NOTIFICATIONS)
        self._changes.touch(tx, scope)
        for listener in self.on_added:
            listener(tx, scope, seq)

    def resolve(self, tx: Tx, scope: str, subject: str) -> None:
        if tx.run("UPDATE notifications SET subject = NULL WHERE subject = ? AND scope = ?", subject, scope).rowcount:
            self._changes.touch(tx, scope)


def _was_handed_over(row: Row) -> bool:
    """Then this node's targets are told too, since the user's home may be asleep."""
    return not (row.sender or row.task.parent_id) and row.task.origin != row.task.root_node


def unresolved(db: Reader, scope: str, limit: int) -> list[Notification]:
    return _select(db, "WHERE scope = ? AND subject IS NOT NULL ORDER BY number DESC LIMIT ?", scope, limit)


def page(db: Reader, scope: str, request: ListNotificationsRequest) -> NotificationPage:
    size, before = pages.size_of(request.page_size), pages.below(request.page_token)
    found = _select(db, "WHERE scope = ? AND number < ? ORDER BY number DESC LIMIT ?", scope, before, size + 1)
    token = str(found[size - 1].number) if len(found) > size else ""
    return NotificationPage(notifications=found[:size], next_page_token=token)


def by_seq(db: Reader, seq: int) -> Notification:
    return _read(db, *db.one("SELECT scope, number, record FROM notifications WHERE seq = ?", seq))


def _read(db: Reader, scope: str, number: int, stored: bytes) -> Notification:
    found = aside.parsed(db, Notification, stored, f"notification {number}", scope)
    return found or Notification(number=number, title=aside.LOST)


def _select(db: Reader, where: str, *values: object) -> list[Notification]:
    found = []
    for seq, scope, number, resolved, record in db.all(f"{_SELECT} {where}", *values):
        found.append(notification := _read(db, scope, number, record))
        states = db.column("SELECT state FROM deliveries WHERE notification = ?", seq)
        notification.resolved, notification.targets_sent = bool(resolved), states.count("sent")
        notification.targets_pending, notification.targets_failed = states.count("pending"), states.count("failed")
    return found
