"""Adding, listing and deleting orders, from any node."""

from functools import partial

from covey.errors import InvalidArgument, LimitExceeded
from covey.ids import new_id
from covey.limits import MAX_WAIT_S
from covey.orders import require_materials_size, with_materials
from covey.uploads import PIECE_BYTES
from covey.v1 import order_pb2 as wire
from covey_node.operations.homes import Homes, first_page, no_such_node, node_in
from covey_node.operations.registry import Where, operation
from covey_node.orders import records
from covey_node.orders.access import Access
from covey_node.orders.records import Records, no_such_order
from covey_node.orders.shelf import Shelf, uploaded
from covey_node.spool import Spool
from covey_node.store import pages
from covey_node.store.database import Store
from covey_node.users.callers import Caller


class Orders:
    def __init__(
        self, store: Store, records: Records, shelf: Shelf, uploads: Spool, access: Access, homes: Homes
    ) -> None:
        self._store, self._records, self._shelf = store, records, shelf
        self._uploads, self._access, self._homes = uploads, access, homes

    @operation("UploadMaterials", forwardable=True, at=Where.HERE)
    async def upload(self, caller: Caller, request: wire.UploadMaterialsRequest) -> wire.MaterialsUpload:
        self._access.require_manager(caller, "add orders")
        require_materials_size(request.total_bytes)
        if len(request.data) > PIECE_BYTES:
            raise LimitExceeded("a piece of an upload may have 1 MiB", limit="max_piece_bytes")
        if not request.total_bytes:
            raise InvalidArgument("the materials are empty, and so no ZIP")
        if not request.key:
            raise InvalidArgument("an upload needs a key")
        upload = self._uploads.upload(caller.scope, request.key)
        return wire.MaterialsUpload(received_bytes=await upload.add(request.offset, request.data, request.total_bytes))

    @operation("AddOrder", forwardable=True, at=Where.HERE)
    async def add(self, caller: Caller, request: wire.AddOrderRequest) -> wire.Order:
        self._access.require_manager(caller, "add orders")
        request.key = request.key or new_id()
        with self._uploads.upload(caller.scope, request.materials).used_up():
            return await self.shelve(caller, request)

    @operation("GetOrder", forwardable=True, at=Where.HERE)
    async def get(self, caller: Caller, request: wire.OrderRequest) -> wire.Order:
        if home := self._homes.elsewhere(caller, request.id, no_such_order):
            return await self._homes.ask(caller, home, "GetOrder", request, wire.Order)
        order = self._records.order(self._store.reader, self._access.sight(caller), request.id)
        order.text = self._records.text(self._store.reader, order.id)
        return order

    @operation("ListOrders", forwardable=True, at=Where.HERE)
    async def list_orders(self, caller: Caller, request: wire.ListOrdersRequest) -> wire.OrderPage:
        size, sight = pages.size_of(request.page_size), self._access.sight(caller)

        async def here() -> wire.OrderPage:
            return wire.OrderPage(orders=await self._store.scan(lambda db: self._records.orders(db, sight, request)))

        answers, unreachable = await self._homes.gather(
            caller, "ListOrders", request, wire.OrderPage, here, only=node_in(request.worker)
        )
        found = sorted((order for page in answers for order in page.orders), key=records.place_of, reverse=True)
        orders, token = first_page(caller, found, size, records.token_after)
        return wire.OrderPage(orders=orders, next_page_token=token, unreachable=unreachable)

    @operation("DeleteOrder", forwardable=True, at=Where.HERE)
    async def delete(self, caller: Caller, request: wire.OrderRequest) -> wire.Order:
        self._access.require_manager(caller, "delete orders")
        if home := self._homes.elsewhere(caller, request.id, no_such_order):
            return await self._homes.ask(caller, home, "DeleteOrder", request, wire.Order)
        return await self._store.write(lambda tx: self._shelf.delete(tx, caller, request.id))

    async def shelve(self, caller: Caller, request: wire.AddOrderRequest) -> wire.Order:
        """Adds the order on its worker's node, for a caller who may. Its upload stays, for other nodes."""
        if not (home := self._homes.elsewhere(caller, request.worker, lambda given: no_such_node(node_in(given)))):
            return await self._shelf.add(caller, request)
        call = partial(self._homes.ask, caller, home, wait_s=MAX_WAIT_S)
        return await with_materials(
            call,
            lambda: call("AddOrder", request, wire.Order),
            request.materials,
            lambda: uploaded(self._uploads, caller, request.materials),
        )
