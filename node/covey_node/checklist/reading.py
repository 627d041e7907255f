"""Reading the items that live on this node."""

from typing import Any

from covey.errors import InvalidArgument, NotFound
from covey.v1.item_pb2 import Item, ListItemsRequest
from covey_node.store import pages
from covey_node.store.transaction import Reader
from covey_node.tasks import rows

STATUSES = ("open", "in_progress", "blocked", "done")
FREE_SQL = "owner = '' AND status = 'open'"

_DEFAULT_PAGE = 200
_LISTED_CHARS = 400
_FIELDS = "title, description, status, owner, revision, task_id, lease_expires_at, created_at, updated_at"


def no_such_item(given: str) -> NotFound:
    return NotFound(f"there is no item {given!r}", "`covey item list` shows your items.")


def check_status(status: str) -> None:
    if status not in STATUSES:
        raise InvalidArgument(f"{status[:80]!r} is not a status", f"Use one of: {', '.join(STATUSES)}.")


def get(db: Reader, node: str, scope: str, key: str) -> Item:
    if found := db.one(f"SELECT key, task, {_FIELDS} FROM items WHERE scope = ? AND key = ?", scope, key):
        return _item(db, node, found)
    raise no_such_item(f"{key}@{node}")


def page_size(wanted: ListItemsRequest) -> int:
    return pages.size_of(wanted.page_size, _DEFAULT_PAGE)


def matching(db: Reader, node: str, scope: str, wanted: ListItemsRequest) -> list[Item]:
    """Oldest first, and one more than a page if there are more."""
    after = float(pages.parts_of(wanted.page_token, r"(\d{1,12}\.\d{1,20}|)")[0] or 0)
    if wanted.status:
        check_status(wanted.status)
    sql = f"""SELECT key, task, {_FIELDS} FROM items
              WHERE scope = ? AND created_at > ? AND ? IN ('', status) AND ? IN ('', owner)
                AND {FREE_SQL if wanted.free else "true"} ORDER BY created_at LIMIT ?"""
    found = db.all(sql, scope, after, wanted.status, wanted.owner, page_size(wanted) + 1)
    items = [_item(db, node, columns) for columns in found]
    for item in items:
        item.description = item.description[:_LISTED_CHARS]
    return items


def _item(db: Reader, node: str, columns: Any) -> Item:
    key, task, *values = columns
    item = Item(id=f"{key}@{node}", node=node, **dict(zip(_FIELDS.split(", "), values, strict=True)))
    if task is not None:
        standing = rows.get(db, task).task
        item.task_state, item.task_outcome = standing.state, standing.outcome
    return item
