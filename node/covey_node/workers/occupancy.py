"""Who takes up this node's machine, for its owner: names, numbers and times, and nothing that a user wrote."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

from covey.v1.node_pb2 import Occupant
from covey_node.store.database import Store
from covey_node.tasks.rows import Row
from covey_node.users.callers import user_name

_QUEUED = """SELECT worker, scope, sender, count(*) FROM tasks
             WHERE state = 'queued' AND executor = '' AND hold = '' GROUP BY 1, 2, 3"""


class Use(NamedTuple):
    """A turn or a check."""

    row: Row
    since: float
    is_check: bool
    # Stops it, and returns what still has to end.
    evict: Callable[[], asyncio.Task[object] | None]

    @property
    def worker(self) -> str:
        return f"{self.row.task.worker}@{self.row.task.node}"


class Occupancy:
    def __init__(self, node: str, store: Store) -> None:
        self._node, self._store = node, store
        self.sources: list[Callable[[], Iterable[Use]]] = []

    def uses(self) -> list[Use]:
        return [use for source in self.sources for use in source()]

    async def occupants(self) -> list[Occupant]:
        """Whoever has held a worker for longest comes first, and then the longest queues."""
        found: dict[tuple[str, str, str], Occupant] = {}

        def occupant(worker: str, scope: str, sender: str) -> Occupant:
            user, origin = user_name(scope, self._node), sender or self._node
            return found.setdefault((worker, user, origin), Occupant(worker=worker, user=user, origin=origin))

        for worker, scope, sender, queued in await self._store.scan(lambda db: db.all(_QUEUED)):
            occupant(f"{worker}@{self._node}", scope, sender).queued += queued
        for use in self.uses():
            holder = occupant(use.worker, use.row.scope, use.row.sender)
            holder.running += not use.is_check
            holder.checking += use.is_check
            holder.since = min(holder.since or use.since, use.since)
        return sorted(found.values(), key=lambda each: (not each.since, each.since, -each.queued))


def eviction_words(node: str, what: str) -> str:
    """Only an owner evicts, and only on their own node."""
    return f"owner@{node} evicted its {what}"
