"""`Client.items`: the checklist."""

from covey.ids import new_id
from covey.parts import Part, Twin, blocking
from covey.v1 import item_pb2 as wire
from covey.v1.item_pb2 import Item


class Items(Part):
    async def add(self, title: str, *, description: str = "", task_id: str = "", key: str = "") -> Item:
        request = wire.AddItemRequest(key=key or new_id(), title=title, description=description, task_id=task_id)
        return await self._call("AddItem", request, Item)

    async def get(self, item_id: str) -> Item:
        return await self._call("GetItem", wire.ItemRequest(id=item_id), Item)

    async def list(
        self,
        *,
        status: str = "",
        owner: str = "",
        free: bool = False,
        node: str = "",
        page_size: int = 0,
        page_token: str = "",
    ) -> wire.ItemPage:
        request = wire.ListItemsRequest(
            status=status, owner=owner, free=free, node=node, page_size=page_size, page_token=page_token
        )
        return await self._call("ListItems", request, wire.ItemPage)

    async def claim(self, item_id: str, owner: str, *, lease_s: float = 0) -> Item:
        """The loser gets `TaskAlreadyClaimed`, with the winner in `details["owner"]`."""
        return await self._call("ClaimItem", wire.ClaimItemRequest(id=item_id, owner=owner, lease_s=lease_s), Item)

    async def claim_next(self, owner: str, *, lease_s: float = 0, node: str = "") -> Item:
        """Raises `NotFound` when none is free."""
        return await self._call(
            "ClaimNextItem", wire.ClaimNextItemRequest(owner=owner, lease_s=lease_s, node=node), Item
        )

    async def update(
        self,
        item_id: str,
        *,
        title: str | None = None,
        description: str | None = None,
        status: str | None = None,
        owner: str | None = None,
        task_id: str | None = None,
        expected_revision: int = 0,
    ) -> Item:
        request = wire.UpdateItemRequest(
            id=item_id,
            title=title,
            description=description,
            status=status,
            owner=owner,
            task_id=task_id,
            expected_revision=expected_revision,
        )
        return await self._call("UpdateItem", request, Item)

    async def remove(self, item_id: str) -> Item:
        return await self._call("RemoveItem", wire.ItemRequest(id=item_id), Item)


class BlockingItems(Twin[Items]):
    add = blocking(Items.add)
    get = blocking(Items.get)
    list = blocking(Items.list)
    claim = blocking(Items.claim)
    claim_next = blocking(Items.claim_next)
    update = blocking(Items.update)
    remove = blocking(Items.remove)
