"""The checklist as a board, with a column for each status."""

import asyncio

from aiohttp import web

from covey.v1 import item_pb2 as wire
from covey_node.api.dashboard.paging import listing
from covey_node.api.dashboard.visit import Form, Visit

_STATUSES = ("open", "in_progress", "blocked", "done")


async def board(visit: Visit) -> web.Response:
    statuses, owner = visit.query.word("status").split()[:1] or _STATUSES, visit.query.word("owner")
    columns = await asyncio.gather(
        *(
            listing(visit, "ListItems", wire.ListItemsRequest(status=status, owner=owner), "items", status=status)
            for status in statuses
        )
    )
    return await visit.page(
        "checklist.html",
        columns=dict(zip(statuses, columns, strict=True)),
        statuses=_STATUSES,
        workers=await visit.workers(),
    )


async def add(visit: Visit, form: Form) -> None:
    request = wire.AddItemRequest(key=form.word("key"), title=form.word("title"), description=form.word("description"))
    await visit.call("AddItem", request, wire.Item)


async def claim(visit: Visit, form: Form) -> None:
    await visit.call("ClaimItem", wire.ClaimItemRequest(id=form.text("id"), owner=form.word("owner")), wire.Item)


async def transfer(visit: Visit, form: Form) -> None:
    request = _update(form)
    request.owner = form.word("owner")
    await visit.call("UpdateItem", request, wire.Item)


async def move(visit: Visit, form: Form) -> None:
    request = _update(form)
    request.status = form.word("status")
    await visit.call("UpdateItem", request, wire.Item)


def _update(form: Form) -> wire.UpdateItemRequest:
    """Only of the item as the user saw it."""
    return wire.UpdateItemRequest(id=form.text("id"), expected_revision=form.number("revision"))


PAGES = {"checklist": board}
ACTIONS = {f"item/{action.__name__}": action for action in (add, claim, transfer, move)}
