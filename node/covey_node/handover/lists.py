"""Makes one list, and one status, of this node's and those of the origins that a user's work was handed over to."""

import asyncio
import base64
import heapq
import json
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, PermissionDenied, Unavailable
from covey.limits import MAX_ATTENTION, MAX_LISTED_BYTES
from covey.methods import METHODS
from covey.v1.node_pb2 import Status
from covey.v1.task_pb2 import Attention, Task
from covey_node.handover.calling import Calling
from covey_node.operations.registry import Operations
from covey_node.store import pages
from covey_node.store.transaction import Reader
from covey_node.tasks import handed, recency, rows
from covey_node.users.callers import Caller

GATHERING_S = 5

_FIELDS = {"ListTasks": "tasks", "ListPlans": "plans", "ListWatchers": "watchers"}
_OF_MANY = "many."
_RECENT = 10


class Lists:
    def __init__(self, db: Reader, operations: Operations, calling: Calling) -> None:
        self._db, self._operations, self._calling, self._node = db, operations, calling, calling.node

    async def page(self, caller: Caller, method: str, request: Any) -> Any:
        """Its token has one for each node that has more."""
        origins = [origin.node for origin in handed.origins_of(self._db, caller.scope)]
        size, field = pages.size_of(request.page_size), _FIELDS[method]
        kind: Any = METHODS[method].response
        tokens = _read_token(request.page_token, self._node, origins)

        async def page_of(node: str, page_size: int) -> Any:
            (asked := type(request)()).CopyFrom(request)
            asked.page_size, asked.page_token = page_size, tokens[node]
            if node == self._node:
                return await self._operations.here(caller, method, asked, kind)
            try:
                return await self._calling.call(caller, node, method, asked, wait_s=GATHERING_S)
            except (Unavailable, PermissionDenied):
                return kind(unreachable=[node])

        found = dict(zip(tokens, await asyncio.gather(*(page_of(node, size) for node in tokens)), strict=True))
        by_change = method == "ListTasks" and request.HasField("by_change")
        when: Callable[[Any], float] = recency.changed_at if by_change else lambda each: each.created_at

        def merged() -> list[tuple[str, Any]]:
            each = ([(node, record) for record in getattr(page, field)] for node, page in found.items())
            return list(heapq.merge(*each, key=lambda entry: -when(entry[1])))

        shares, size_bytes = Counter[str](), 0
        for node, record in islice(merged(), size):
            shares[node], size_bytes = shares[node] + 1, size_bytes + record.ByteSize()
            if size_bytes > MAX_LISTED_BYTES:
                break
        answer = kind(total=sum(page.total for page in found.values())) if by_change else kind()
        for node, page in found.items():
            if shares[node] < len(getattr(page, field)):
                # Only its own node can say where a shorter page ends.
                found[node] = await page_of(node, shares[node]) if shares[node] else kind()
            tokens[node] = (
                tokens[node] if not shares[node] and getattr(page, field) else found[node].next_page_token or None
            )
        unreachable = [node for page in found.values() for node in page.unreachable]
        shown = (record for node, record in merged() if _is_shown(node, record, self._node, origins, unreachable))
        more = {node: token for node, token in tokens.items() if token is not None}
        token = _OF_MANY + base64.urlsafe_b64encode(json.dumps(more).encode()).decode() if more else ""
        answer.MergeFrom(kind(**{field: shown}, next_page_token=token, unreachable=unreachable))
        return answer

    async def status(self, caller: Caller, method: str, request: Empty) -> Status:
        async def status_of(node: str) -> Status | None:
            try:
                theirs: Status = await self._calling.call(caller, node, method, request, wait_s=GATHERING_S)
            except (Unavailable, PermissionDenied):
                return None
            return theirs

        origins = [origin.node for origin in handed.origins_of(self._db, caller.scope)]
        answers = dict(zip(origins, await asyncio.gather(*map(status_of, origins)), strict=True))
        status = await self._operations.here(caller, method, request, Status)
        silent = [node for node, theirs in answers.items() if theirs is None]
        for node in answers.keys() - silent:
            leave_to(node, self._db, caller.scope, status)
        needs = [*map(_unreachable, silent), *status.attention]
        recent: list[Task] = [
            task for task in status.recent if _is_shown(self._node, task, self._node, origins, silent)
        ]
        counts = Counter(status.open_tasks)
        for node, theirs in answers.items():
            if theirs is not None:
                needs += theirs.attention
                recent += [task for task in theirs.recent if task.origin == node]
                counts += Counter(theirs.open_tasks)
                status.open_watchers += theirs.open_watchers
        needs = list({(each.kind, each.task_id or each.text, each.request_id): each for each in needs}.values())
        recent = heapq.nlargest(_RECENT, recent, key=lambda task: task.created_at)
        changes = Status(attention=needs[:MAX_ATTENTION], recent=recent, open_tasks=counts)
        _replace(status, changes, "attention", "recent", "open_tasks")
        return status


def leave_to(origin: str, db: Reader, scope: str, status: Status) -> None:
    """Takes out what this node only runs for that origin, which tells of it too, and knows what needs the user."""
    sql = f"SELECT state, count(*) FROM tasks WHERE {rows.OPEN_SQL} AND scope = ? AND sender = ? GROUP BY 1"
    counts = Counter(status.open_tasks) - Counter(dict(db.all(sql, scope, origin)))
    needs = [
        each for each in status.attention if not (row := rows.find(db, scope, each.task_id)) or row.sender != origin
    ]
    _replace(status, Status(open_tasks=counts, attention=needs), "open_tasks", "attention")


def _replace(status: Status, new: Status, *fields: Literal["attention", "open_tasks", "recent"]) -> None:
    for field in fields:
        status.ClearField(field)
    status.MergeFrom(new)


def _is_shown(node: str, record: Any, here: str, origins: list[str], unreachable: list[str]) -> bool:
    """A task that one of them runs for another is listed by its origin."""
    origin = getattr(record, "origin", node)
    return bool(origin == node or (node == here and (origin not in origins or origin in unreachable)))


def _unreachable(node: str) -> Attention:
    return Attention(
        kind="origin_unreachable",
        text=f"{node} is unreachable, so the work that was handed over to it is not shown",
        action="covey peer list",
    )


def _read_token(token: str, here: str, origins: list[str]) -> dict[str, Any]:
    if not token.startswith(_OF_MANY):
        return {here: token} if token else dict.fromkeys([here, *origins], "")
    try:
        tokens = json.loads(base64.urlsafe_b64decode(token.removeprefix(_OF_MANY)[:100_000]))
        return {node: str(each) for node, each in tokens.items() if node in (here, *origins)}
    except (ValueError, AttributeError, RecursionError):
        raise InvalidArgument("page_token is not one that this list gave") from None
