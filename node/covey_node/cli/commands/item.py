"""`covey item`: the checklist."""

import click

from covey.client import Client
from covey.limits import MAX_LIST_PAGE
from covey.v1.item_pb2 import Item
from covey_node.cli.inputs import span
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import answer, note
from covey_node.cli.text import Line, bold, dim, fields, moment, paragraph, table, word

command = Group()

_status = click.Choice(["open", "in_progress", "blocked", "done"])


def _task(item: Item) -> str:
    return f"{item.task_id} ({item.task_outcome or item.task_state or 'pruned'})" if item.task_id else ""


def _show(item: Item) -> None:
    def view() -> list[Line]:
        facts = {
            "status": item.status,
            "owner": item.owner or "none",
            "lease until": moment(item.lease_expires_at) if item.lease_expires_at else "",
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
@click.option("--revision", type=click.IntRange(1, 2**32 - 1), help="Refuse unless it is still at this revision.")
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
async def list_items(client: Client, status: str | None, owner: str, free: bool, node: str) -> None:
    """List your items on all nodes, oldest first."""
    items, unreachable, token = list[Item](), set[str](), ""
    while True:
        page = await client.items.list(
            status=status or "", owner=owner, free=free, node=node, page_size=MAX_LIST_PAGE, page_token=token
        )
        items += page.items
        unreachable.update(page.unreachable)
        if not (token := page.next_page_token):
            break
    rows = [(item.id, word(item.status), item.owner, dim(_task(item)), item.title) for item in items]
    empty = "No items. Add one with `covey item add TITLE`."
    answer(items, lambda: table(rows, ("id", "status", "owner", "task", "title")), empty=empty)
    if unreachable:
        note(f"Items on {', '.join(sorted(unreachable))} are missing: unreachable.")


@command.command()
@click.argument("item_id", metavar="ID")
@connected
async def remove(client: Client, item_id: str) -> None:
    """Delete an item."""
    item = await client.items.remove(item_id)
    answer(item, lambda: [f"Removed {item.id}."])
