"""The checklist from any node. What concerns another node's item is asked there, and never guessed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from covey.errors import NotFound, Unavailable
from covey.ids import new_id
from covey.v1 import item_pb2 as wire
from covey_node.checklist import reading
from covey_node.checklist.writing import Checklist, check_claim, none_free
from covey_node.delegation.forwarding import Forwarding
from covey_node.membership.links import Links
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.users.callers import Caller


class Items:
    def __init__(self, node: str, store: Store, checklist: Checklist, links: Links, forwarding: Forwarding) -> None:
        self._node, self._store, self._checklist = node, store, checklist
        self._links, self._forwarding = links, forwarding

    @operation("AddItem")
    async def add(self, caller: Caller, request: wire.AddItemRequest) -> wire.Item:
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
            return self._store.write(lambda tx: self._checklist.update(tx, caller.scope, key, request))

        return await self._at_home(caller, request.id, "UpdateItem", request, here)

    @operation("RemoveItem", forwardable=True)
    async def remove(self, caller: Caller, request: wire.ItemRequest) -> wire.Item:
        def here(key: str) -> Awaitable[wire.Item]:
            return self._store.write(lambda tx: self._checklist.remove(tx, caller.scope, key))

        return await self._at_home(caller, request.id, "RemoveItem", request, here)

    @operation("ListItems", forwardable=True)
    async def list_items(self, caller: Caller, request: wire.ListItemsRequest) -> wire.ItemPage:
        page, size = wire.ItemPage(), reading.page_size(request)

        async def items_on(node: str) -> list[wire.Item]:
            if node == self._node:
                return await self._store.scan(lambda db: reading.matching(db, node, caller.scope, request))
            try:
                return list((await self._forwarding.call(caller, node, "ListItems", request, wire.ItemPage)).items)
            except Unavailable:
                if request.node:
                    raise
                page.unreachable.append(node)
                return []

        found = await asyncio.gather(*map(items_on, self._nodes(caller, request.node)))
        items = sorted((item for items in found for item in items), key=lambda item: item.created_at)
        # The node that was asked first cuts the page, and needs the extra item to know that there are more.
        page.items.extend(items if caller.forwarded_by else items[:size])
        page.next_page_token = repr(items[size - 1].created_at) if len(items) > size else ""
        return page

    @operation("ClaimNextItem", forwardable=True)
    async def claim_next(self, caller: Caller, request: wire.ClaimNextItemRequest) -> wire.Item:
        check_claim(request.owner, request.lease_s)
        nodes = self._nodes(caller, request.node)
        if nodes == [self._node]:
            return await self._store.write(
                lambda tx: self._checklist.claim_next(tx, caller.scope, request.owner, request.lease_s)
            )
        if request.node:
            return await self._forwarding.call(caller, request.node, "ClaimNextItem", request, wire.Item)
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

    def _nodes(self, caller: Caller, only: str) -> list[str]:
        if caller.forwarded_by:
            return [self._node]
        nodes = [self._node, *self._links.peers()]
        if only and only not in nodes:
            raise NotFound(f"the mesh has no node {only!r}", "`covey peer list` shows the nodes.")
        return [only] if only else nodes

    async def _at_home(
        self, caller: Caller, item_id: str, method: str, request: Message, here: Callable[[str], Awaitable[wire.Item]]
    ) -> wire.Item:
        key, _, home = item_id.partition("@")
        if home in ("", self._node):
            return await here(key)
        if home not in self._nodes(caller, ""):
            raise reading.no_such_item(item_id)
        return await self._forwarding.call(caller, home, method, request, wire.Item)
