"""The checklist from any node. What concerns another node's item is asked there, and never guessed."""

import contextlib
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from covey.errors import NotFound, Unavailable
from covey.ids import new_id
from covey.v1 import item_pb2 as wire
from covey_node.checklist import reading
from covey_node.checklist.writing import Checklist, check_claim, none_free
from covey_node.operations.homes import Homes, first_page
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.tasks import kin
from covey_node.users.callers import Caller


class Items:
    def __init__(self, store: Store, checklist: Checklist, homes: Homes) -> None:
        self._store, self._checklist, self._homes, self._node = store, checklist, homes, homes.node

    @operation("AddItem")
    async def add(self, caller: Caller, request: wire.AddItemRequest) -> wire.Item:
        self._require_reach(caller, request.task_id)
        return await self._store.write(
            lambda tx: self._checklist.add(tx, caller.scope, request.key or new_id(), request)
        )

    @operation("GetItem", forwardable=True)
    async def get(self, caller: Caller, request: wire.ItemRequest) -> wire.Item:
        async def here(key: str) -> wire.Item:
            return reading.get(self._store.reader, self._node, caller.scope, key)

        return await self._at_home(caller, request.id, "GetItem", request, here)

    @operation("ClaimItem", forwardable=True)
    async def claim(self, caller: Caller, request: wire.ClaimItemRequest) -> wire.Item:
        def here(key: str) -> Awaitable[wire.Item]:
            return self._store.write(
                lambda tx: self._checklist.claim(tx, caller.scope, key, request.owner, request.lease_s)
            )

        return await self._at_home(caller, request.id, "ClaimItem", request, here)

    @operation("UpdateItem", forwardable=True)
    async def update(self, caller: Caller, request: wire.UpdateItemRequest) -> wire.Item:
        def here(key: str) -> Awaitable[wire.Item]:
            self._require_reach(caller, request.task_id)
            return self._store.write(lambda tx: self._checklist.update(tx, caller.scope, key, request))

        return await self._at_home(caller, request.id, "UpdateItem", request, here)

    @operation("RemoveItem", forwardable=True)
    async def remove(self, caller: Caller, request: wire.ItemRequest) -> wire.Item:
        def here(key: str) -> Awaitable[wire.Item]:
            return self._store.write(lambda tx: self._checklist.remove(tx, caller.scope, key))

        return await self._at_home(caller, request.id, "RemoveItem", request, here)

    @operation("ListItems", forwardable=True)
    async def list_items(self, caller: Caller, request: wire.ListItemsRequest) -> wire.ItemPage:
        async def here() -> wire.ItemPage:
            found = await self._store.scan(lambda db: reading.matching(db, self._node, caller.scope, request))
            return wire.ItemPage(items=found)

        size = reading.page_size(request)
        answers, unreachable = await self._homes.gather(
            caller, "ListItems", request, wire.ItemPage, here, only=request.node
        )
        found = sorted((item for page in answers for item in page.items), key=lambda item: item.created_at)
        items, token = first_page(caller, found, size, lambda item: repr(item.created_at))
        return wire.ItemPage(items=items, next_page_token=token, unreachable=unreachable)

    @operation("ClaimNextItem", forwardable=True)
    async def claim_next(self, caller: Caller, request: wire.ClaimNextItemRequest) -> wire.Item:
        check_claim(request.owner, request.lease_s)
        nodes = self._homes.nodes(caller, request.node)
        if nodes == [self._node]:
            return await self._store.write(
                lambda tx: self._checklist.claim_next(tx, caller.scope, request.owner, request.lease_s)
            )
        if request.node:
            return await self._homes.ask(caller, request.node, "ClaimNextItem", request, wire.Item)
        # Another claimant may empty a node between the look and the claim. Then the next is tried.
        for _ in nodes:
            first = await self.list_items(caller, wire.ListItemsRequest(free=True, page_size=1))
            if not first.items:
                break
            request.node = first.items[0].node
            with contextlib.suppress(NotFound):
                return await self.claim_next(caller, request)
        if first.unreachable:
            raise Unavailable(f"no item is free here, and {', '.join(first.unreachable)} could not be asked")
        raise none_free()

    def _require_reach(self, caller: Caller, task_id: str) -> None:
        """An item shows the state of its task."""
        if task_id and caller.families:
            kin.require(self._store.reader, caller, task_id)

    async def _at_home(
        self, caller: Caller, item_id: str, method: str, request: Message, here: Callable[[str], Awaitable[wire.Item]]
    ) -> wire.Item:
        if home := self._homes.elsewhere(caller, item_id, reading.no_such_item):
            return await self._homes.ask(caller, home, method, request, wire.Item)
        return await here(item_id.partition("@")[0])
