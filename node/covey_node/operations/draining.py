"""Emptying a node before it is upgraded or taken away."""

import asyncio
import contextlib
from collections.abc import Callable

from covey.errors import InvalidArgument
from covey.limits import MAX_WAIT_S
from covey.v1.node_pb2 import DrainReply, DrainRequest
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.mesh import Mesh
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.places import NOWHERE
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.users.callers import Caller
from covey_node.workers.catalog import Catalog

_HELD = f"FROM tasks WHERE {OPEN_SQL} AND executor = '' AND peer_key != '{NOWHERE}'"


class Draining:
    def __init__(self, store: Store, catalog: Catalog, workers: MeshWorkers, mesh: Mesh) -> None:
        self._store, self._catalog, self._workers, self._mesh = store, catalog, workers, mesh
        self._ended = asyncio.Event()
        # What would go with this node's disk, by its name in the reply.
        self.residents: dict[str, Callable[[Reader], int]] = {
            "tasks_on_peers": counted(f"FROM tasks WHERE {OPEN_SQL} AND executor != ''"),
            "tasks_awaiting_a_worker": counted(f"FROM tasks WHERE {OPEN_SQL} AND peer_key = '{NOWHERE}'"),
            "sessions": counted("FROM sessions WHERE executor = ''"),
            "unsent_messages": counted("FROM outbox"),
        }

    @operation("Drain", at=Where.HERE)
    async def drain(self, caller: Caller, request: DrainRequest) -> DrainReply:
        caller.require_admin("drain a node")
        if not request.wait_s >= 0:
            raise InvalidArgument("wait_s must not be negative")
        self._catalog.draining = not request.undo
        self._catalog.settings_changed()
        self._workers.settings_changed()
        await self._store.settled()  # What is handed back goes with this commit.
        await self._mesh.catch_up_peers()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(request.wait_s, MAX_WAIT_S)):
                while self._catalog.draining and self._store.reader.one(f"SELECT 1 {_HELD}"):
                    self._ended.clear()
                    await self._ended.wait()
        # The last results reach their origins, and what they acknowledged leaves the outbox.
        await self._mesh.catch_up_peers()
        await self._store.write(lambda _: None)
        reply = await self._store.scan(self._count)
        reply.node, reply.draining = self._catalog.node, self._catalog.draining
        accounts = self._mesh.directory.accounts
        reply.users.extend(sorted(name for name, account in accounts.items() if account.user.node == reply.node))
        return reply

    def _count(self, db: Reader) -> DrainReply:
        return DrainReply(
            held=counted(_HELD)(db), residents={name: count(db) for name, count in self.residents.items()}
        )

    def task_ended(self, tx: Tx, row: Row) -> None:
        if self._catalog.draining:
            tx.after_commit(self._ended.set)


def counted(rows_sql: str) -> Callable[[Reader], int]:
    return lambda db: int(db.one(f"SELECT count(*) {rows_sql}")[0])
