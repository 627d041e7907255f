"""The tools for the checklist."""

from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from covey.errors import InvalidArgument
from covey.v1.item_pb2 import (
    AddItemRequest,
    ClaimItemRequest,
    Item,
    ItemPage,
    ItemRequest,
    ListItemsRequest,
    UpdateItemRequest,
)
from covey_node.operations.tools.definition import MAX_UINT32, Arguments, Call, as_json, fields_of, tool

MAX_LISTED_ITEMS = 50

Status = Literal["open", "in_progress", "blocked", "done"]
Unset = SkipJsonSchema[None]


def _shown(item: Item) -> dict[str, Any]:
    names = ("id", "title", "description", "status", "owner", "revision", "task_id", "task_state", "task_outcome")
    return fields_of(item, *names)


class WhichItems(Arguments):
    item_id: str = ""
    """One item, with its whole description."""
    status: Status | Unset = None
    free: bool = False
    """Only those that can be claimed."""
    page_token: str = ""
    """`next_page_token` of the last answer."""


@tool(read_only=True)
async def list_items(call: Call, given: WhichItems) -> str:
    """List the items of the shared checklist, oldest first."""
    if given.item_id:
        return as_json(items=[_shown(await call.ask("GetItem", ItemRequest(id=given.item_id), Item))])
    request = ListItemsRequest(
        status=given.status or "", free=given.free, page_size=MAX_LISTED_ITEMS, page_token=given.page_token
    )
    page = await call.ask("ListItems", request, ItemPage)
    return as_json(items=[_shown(item) for item in page.items], **fields_of(page, "next_page_token", "unreachable"))


class NewItem(Arguments):
    title: str
    description: str = ""
    task_id: str = ""
    """A task that the item stands for."""


@tool()
async def add_item(call: Call, given: NewItem) -> str:
    """Add an item to the shared checklist. It starts no work: delegate does."""
    request = AddItemRequest(key=call.id, title=given.title, description=given.description, task_id=given.task_id)
    return as_json(**_shown(await call.ask("AddItem", request, Item)))


class Claim(Arguments):
    item_id: str
    claimant: str = ""
    """A label that tells you from other agents. A worker leaves it out."""
    lease_s: float = 0
    """Free the item again after this many seconds."""


@tool()
async def claim_item(call: Call, given: Claim) -> str:
    """Take an item that has no owner, before you work on it. If another agent has it, take another item."""
    request = ClaimItemRequest(id=given.item_id, owner=_claimant(call, given), lease_s=given.lease_s)
    return as_json(**_shown(await call.ask("ClaimItem", request, Item)))


def _claimant(call: Call, given: Claim) -> str:
    """The winner may repeat a claim, so two agents with one name would both win."""
    if turn := call.turn:
        handle = f"{turn.row.task.worker}@{call.node}"
        return handle if turn.settings.persistent else f"{handle}/{turn.row.task.session}"
    if not given.claimant:
        raise InvalidArgument("claimant is missing", "Give a label that no other agent uses.")
    return given.claimant


class ItemChange(Arguments):
    item_id: str
    status: Status | Unset = None
    title: str | Unset = None
    description: str | Unset = None
    claimant: str | Unset = None
    """Hands the item to another agent. Empty text frees it."""
    task_id: str | Unset = None
    expected_revision: int = Field(default=0, ge=0, le=MAX_UINT32)
    """Refuse the change if the item has another revision by now."""


@tool()
async def update_item(call: Call, given: ItemChange) -> str:
    """Change the given fields of an item, such as its status when you have done it."""
    request = UpdateItemRequest(
        id=given.item_id,
        status=given.status,
        title=given.title,
        description=given.description,
        owner=given.claimant,
        task_id=given.task_id,
        expected_revision=given.expected_revision,
    )
    return as_json(**_shown(await call.ask("UpdateItem", request, Item)))
