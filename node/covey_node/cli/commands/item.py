"""`covey item`: the checklist."""

from collections.abc import Sequence
from typing import Any

import click

from covey.client import Client
from covey.v1.item_pb2 import Item
from covey_node.cli.inputs import POSITIVE, span
from covey_node.cli.kit import Group, connected
from covey_node.cli.paging import print_list
from covey_node.cli.printing import answer
from covey_node.cli.text import Line, Styled, bold, dim, fields, moment, paragraph, table, word

command = Group()

_status = click.Choice(["open", "in_progress", "blocked", "done"])


def _task(item: Item) -> str:
    return f"{item.task_id} ({item.task_outcome or item.task_state or 'pruned'})" if item.task_id else ""


def _table(items: Sequence[Item]) -> list[Line]:
    rows = [(it.id, word(it.status), it.owner, dim(_task(it)), Styled(it.title, elastic=True)) for it in items]
    return table(rows, ("id", "status", "owner", "task", "title"))


def _show(item: Item) -> None:
    def view() -> list[Line]:
        facts = {
            "status": item.status,
            "owner": item.owner or "none",
            "lease until": moment(item.lease_expires_at),
            "task": _task(item),
            "revision": str(item.revision),
        }
        return [[bold(item.id), "  ", item.title], *fields(facts), *paragraph(item.description, "  ")]

    answer(item, view)


@command.command()
@click.argument("title")
@click.option("--description", default="")
@click.option("--task", "task_id", default="", metavar="ID", help="A task whose state it shows.")
@click.option("--key", default="", help="Your own start of its id, which makes repeats safe.")
@connected
async def add(client: Client, title: str, description: str, task_id: str, key: str) -> None:
    """Add an item, and print its id."""
    item = await client.items.add(title, description=description, task_id=task_id, key=key)
    answer(item, lambda: [item.id])


@command.command()
@click.argument("item_id", metavar="[ID]", required=False)
@click.option("--owner", required=True, metavar="NAME")
@click.option("--next", "take_next", is_flag=True, help="Take the oldest free item of the mesh.")
@click.option("--lease", "lease_s", type=span, metavar="SPAN", help="Free it again after this long: 90, 5m or 2h.")
@connected
async def claim(client: Client, item_id: str | None, owner: str, take_next: bool, lease_s: float | None) -> None:
    """Take an unowned item. Of all who try at once, one wins."""
    if take_next == bool(item_id):
        raise click.UsageError("Give either an ID or --next.")
    if item_id:
        _show(await client.items.claim(item_id, owner, lease_s=lease_s or 0))
    else:
        _show(await client.items.claim_next(owner, lease_s=lease_s or 0))


@command.command()
@click.argument("item_id", metavar="ID")
@click.option("--title")
@click.option("--description")
@click.option("--status", type=_status)
@click.option("--owner", metavar="NAME", help='Transfer it, or free it with "".')
@click.option("--task", "task_id", metavar="ID", help="A task whose state it shows.")
@click.option("--revision", type=POSITIVE, help="Refuse unless it is still at this revision.")
@connected
async def update(client: Client, /, item_id: str, revision: int | None, **changes: str | None) -> None:
    """Change an item."""
    if all(value is None for value in changes.values()):
        raise click.UsageError("Name something to change, such as --status or --owner.")
    _show(await client.items.update(item_id, expected_revision=revision or 0, **changes))


@command.command()
@click.argument("item_id", metavar="ID")
@connected
async def show(client: Client, item_id: str) -> None:
    """Show one item."""
    _show(await client.items.get(item_id))


@command.command("list")
@click.option("--status", type=_status)
@click.option("--owner", default="", metavar="NAME")
@click.option("--free", is_flag=True, help="Only those that can be claimed next.")
@click.option("--node", default="", help="Only those that live on this node.")
@connected
async def list_items(client: Client, /, **filters: Any) -> None:
    """List all your items on all nodes, oldest first."""
    empty = "No items. Add one with `covey item add TITLE`."
    await print_list(client.items.list, lambda page: page.items, _table, empty, everything=True, **filters)


@command.command()
@click.argument("item_id", metavar="ID")
@connected
async def remove(client: Client, item_id: str) -> None:
    """Delete an item."""
    item = await client.items.remove(item_id)
    answer(item, lambda: [f"Removed {item.id}."])
