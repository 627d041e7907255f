"""`covey audit`: who changed what on this node."""

from typing import Any

import click

from covey.client import Client
from covey.limits import MAX_LIST_PAGE
from covey.v1.audit_pb2 import AuditEntry
from covey_node.cli.kit import Command, connected
from covey_node.cli.printing import answer, note
from covey_node.cli.text import Cell, dim, moment, table


def _row(entry: AuditEntry) -> tuple[Cell, ...]:
    details = "; ".join(f"{name}: {value}" for name, value in sorted(entry.details.items()) if name != "sha256")
    return moment(entry.at), entry.actor, entry.action, entry.subject, dim(details)


@click.command(cls=Command)
@click.option("--action", default="", help="Such as run.stopped, or run for all about runs.")
@click.option("--actor", default="", metavar="USER")
@click.option("--subject", default="", metavar="ID|NAME")
@click.option("--limit", "page_size", type=click.IntRange(1, MAX_LIST_PAGE), default=50, show_default=True)
@click.option("--page", "page_token", default="", metavar="TOKEN", help="Go on where a list ended.")
@connected
async def command(client: Client, /, **filters: Any) -> None:
    """Show this node's audit log, newest first. For admins."""
    page = await client.audit.list(**filters)
    header = ("when", "who", "action", "subject", "details")
    answer(page.entries, lambda: table(map(_row, page.entries), header), empty="No entries.")
    if page.next_page_token:
        note(dim(f"There are more: add --page {page.next_page_token}."))
