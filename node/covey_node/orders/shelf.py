"""Adds orders to this node and deletes them."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path

from covey.errors import AlreadyExists, LimitExceeded, NotFound, UnknownWorker, WrongState
from covey.v1.order_pb2 import AddOrderRequest, Order
from covey_node.audit.entries import Action, append
from covey_node.orders import materials
from covey_node.orders.document import Document, parse
from covey_node.orders.records import Records, Sight, check_key, folded, key_of
from covey_node.orders.settings import OrderSettings
from covey_node.orders.workspace import workspace_of
from covey_node.spool import Spool
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.changes import Changes
from covey_node.users.callers import Caller, acting_user
from covey_node.workers.turn import Host

MAX_ORDERS = 10_000
_MAX_FILE_NAME_CHARS = 255
_EVERYTHING = Sight("", None)


def checked(request: AddOrderRequest) -> Document:
    check_key(request.key)
    if len(request.file_name) > _MAX_FILE_NAME_CHARS:
        raise LimitExceeded(f"a file's name may have {_MAX_FILE_NAME_CHARS} characters", limit="max_file_name_chars")
    document = parse(request.text)
    if request.commands_only:
        document.require_commands()
    return document


class Shelf:
    """Its callers have made sure that an admin is asking."""

    def __init__(
        self,
        store: Store,
        records: Records,
        host: Host,
        uploads: Spool,
        changes: Changes,
        settings: Callable[[], OrderSettings],
    ) -> None:
        self._store, self._records, self._host = store, records, host
        self._uploads, self._changes, self._settings = uploads, changes, settings
        self._adding = asyncio.Lock()

    async def add(self, caller: Caller, request: AddOrderRequest) -> Order:
        # A caller that hangs up must not leave materials without their order.
        return await asyncio.shield(self._add(caller, request, checked(request)))

    def delete(self, tx: Tx, caller: Caller, order_id: str) -> Order:
        order = self._records.order(tx, _EVERYTHING, order_id)
        if order.running:
            raise WrongState(f"{order.id} is running", f"Wait, or stop it with `covey order stop {order.running}`.")
        tx.run("DELETE FROM orders WHERE key = ?", key_of(order_id))
        self._tell(tx, caller, Action.ORDER_DELETED, order)
        return order

    async def _add(self, caller: Caller, request: AddOrderRequest, document: Document) -> Order:
        worker, db, node = key_of(request.worker), self._store.reader, self._records.node
        fingerprint = hashlib.sha256(
            repr((worker, request.file_name, request.text, request.materials, request.commands_only)).encode()
        ).digest()
        order = _described(document, request, worker, acting_user(caller.scope, node))
        async with self._adding:
            if known := db.one("SELECT fingerprint FROM orders WHERE key = ?", request.key):
                if known[0] != fingerprint:
                    raise AlreadyExists(
                        f"the order {request.key}@{node} exists with other content, and an order cannot be edited",
                        "Delete it and add it again, or use another key.",
                    )
                return self._records.order(db, _EVERYTHING, request.key)
            if not (settings := self._host.catalog.worker_settings().get(worker)):
                raise UnknownWorker(f"{node} has no worker {worker[:80]!r}")
            if db.one("SELECT count(*) FROM orders")[0] >= MAX_ORDERS:
                raise LimitExceeded(f"a node may have {MAX_ORDERS:,} orders", limit="max_orders")
            if request.materials:
                archive = uploaded(self._uploads, caller, request.materials)
                workspace, most_mib = (
                    workspace_of(self._host.folders, worker, settings),
                    self._settings().max_unpacked_mib,
                )
                order.materials = await asyncio.to_thread(materials.unpack, archive, workspace, most_mib)
            return await self._store.write(lambda tx: self._insert(tx, caller, request, order, fingerprint))

    def _insert(self, tx: Tx, caller: Caller, request: AddOrderRequest, order: Order, fingerprint: bytes) -> Order:
        order.added_at = tx.now
        tx.run(
            "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(request.key, order.worker, tx.now, folded(order.title), folded(order.file_name)),
            *(fingerprint, order.SerializeToString(), request.text),
        )
        added = self._records.order(tx, _EVERYTHING, request.key)
        self._tell(tx, caller, Action.ORDER_ADDED, added, sha256=hashlib.sha256(request.text.encode()).hexdigest())
        return added

    def _tell(self, tx: Tx, caller: Caller, action: Action, order: Order, **more: str) -> None:
        facts = {"title": order.title, "file_name": order.file_name, "worker": order.worker, "via": caller.forwarded_by}
        append(tx, acting_user(caller.scope, order.node), action, order.id, **facts, **more)
        tx.after_commit(self._changes.touch_everyone)


def uploaded(uploads: Spool, caller: Caller, key: str) -> Path:
    if not (file := uploads.upload(caller.scope, key).whole).exists():
        raise NotFound(f"there is no finished upload {key[:80]!r}", "Upload the materials.", missing="materials")
    return file


def _described(document: Document, request: AddOrderRequest, worker: str, added_by: str) -> Order:
    return Order(
        title=document.title,
        file_name=request.file_name or "Task.md",
        worker=worker,
        commands_only=request.commands_only,
        added_by=added_by,
        version=document.version,
        author=document.author,
        date=document.date,
        cycles=document.cycles,
        retries=document.retries,
        steps=len(document.steps),
        outputs=document.outputs,
    )
