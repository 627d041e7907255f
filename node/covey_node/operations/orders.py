"""Adding, listing and deleting orders, from any node."""

import asyncio
import copy
from functools import partial

from covey.errors import CoveyError, InvalidArgument, Unavailable
from covey.ids import new_id
from covey.limits import MAX_WAIT_S
from covey.orders import with_materials
from covey.v1 import order_pb2 as wire
from covey_node.operations.order_homes import Homes, no_such_node, on_each
from covey_node.operations.registry import Where, operation
from covey_node.orders import records, shelf
from covey_node.orders.access import Access
from covey_node.orders.records import Records, no_such_order
from covey_node.orders.shelf import Shelf
from covey_node.orders.uploads import Uploads
from covey_node.store.database import Store
from covey_node.users.callers import Caller


class Orders:
    def __init__(
        self, store: Store, records: Records, shelf: Shelf, uploads: Uploads, access: Access, homes: Homes
    ) -> None:
        self._store, self._records, self._shelf = store, records, shelf
        self._uploads, self._access, self._homes = uploads, access, homes

    @operation("UploadMaterials", forwardable=True, at=Where.HERE)
    async def upload(self, caller: Caller, request: wire.UploadMaterialsRequest) -> wire.MaterialsUpload:
        self._access.require_manager(caller, "add orders")
        return wire.MaterialsUpload(received_bytes=await asyncio.to_thread(self._uploads.store, caller.scope, request))

    @operation("AddOrder", forwardable=True, at=Where.HERE)
    async def add(self, caller: Caller, request: wire.AddOrderRequest) -> wire.Order:
        self._access.require_manager(caller, "add orders")
        request.key = request.key or new_id()
        try:
            order = await self._add(caller, request)
        except CoveyError as refusal:
            # After a passing fault the upload is kept for the next try.
            if not isinstance(refusal, Unavailable):
                self._uploads.discard(caller.scope, request.materials)
            raise
        self._uploads.discard(caller.scope, request.materials)
        return order

    @operation("AddOrderToFleet", at=Where.HERE)
    async def add_to_fleet(self, caller: Caller, request: wire.AddOrderToFleetRequest) -> wire.FleetReply:
        caller.require_admin("add orders")
        order = request.order
        order.key = order.key or new_id()
        if not order.worker or "@" in order.worker:
            raise InvalidArgument("with labels, name the worker without a node")
        shelf.checked(order)
        nodes = [node for node, _ in await self._homes.labelled(order.worker, request.labels)]
        if order.materials:
            self._uploads.finished(caller.scope, order.materials)

        async def add_on(node: str) -> wire.Order:
            there = copy.deepcopy(order)
            there.worker += f"@{node}"
            return await self._add(caller, there)

        reply = await on_each(nodes, add_on)
        self._uploads.discard(caller.scope, order.materials)
        return reply

    @operation("GetOrder", forwardable=True, at=Where.HERE)
    async def get(self, caller: Caller, request: wire.OrderRequest) -> wire.Order:
        if home := self._homes.elsewhere(caller, request.id, no_such_order):
            return await self._homes.ask(caller, home, "GetOrder", request, wire.Order)
        order = self._records.order(self._store.reader, self._access.sight(caller), request.id)
        order.text = self._records.text(self._store.reader, order.id)
        return order

    @operation("ListOrders", forwardable=True, at=Where.HERE)
    async def list_orders(self, caller: Caller, request: wire.ListOrdersRequest) -> wire.OrderPage:
        size, sight = records.page_size(request), self._access.sight(caller)

        async def here() -> wire.OrderPage:
            return wire.OrderPage(orders=await self._store.scan(lambda db: self._records.orders(db, sight, request)))

        pages, unreachable = await self._homes.gather(
            caller, request.worker, "ListOrders", request, here, wire.OrderPage
        )
        # The node that was asked first cuts the page, and needs the extra entry to know that there are more.
        if caller.forwarded_by:
            return pages[0] if pages else wire.OrderPage()
        found = sorted((each for page in pages for each in page.orders), key=lambda o: (o.added_at, o.id), reverse=True)
        token = records.page_token(found[size - 1].added_at, found[size - 1].id) if len(found) > size else ""
        return wire.OrderPage(orders=found[:size], next_page_token=token, unreachable=unreachable)

    @operation("DeleteOrder", forwardable=True, at=Where.HERE)
    async def delete(self, caller: Caller, request: wire.OrderRequest) -> wire.Order:
        self._access.require_manager(caller, "delete orders")
        if home := self._homes.elsewhere(caller, request.id, no_such_order):
            return await self._homes.ask(caller, home, "DeleteOrder", request, wire.Order)
        return await self._store.write(lambda tx: self._shelf.delete(tx, caller, request.id))

    async def _add(self, caller: Caller, request: wire.AddOrderRequest) -> wire.Order:
        if not (home := self._homes.elsewhere(caller, request.worker, no_such_node)):
            return await self._shelf.add(caller, request)
        call = partial(self._homes.ask, caller, home, wait_s=MAX_WAIT_S)
        return await with_materials(
            call,
            lambda: call("AddOrder", request, wire.Order),
            request.materials,
            lambda: self._uploads.finished(caller.scope, request.materials),
        )
