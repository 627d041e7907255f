"""`covey audit`: who changed what on this node."""

from collections.abc import Sequence
from typing import Any

import click

from covey.client import Client
from covey.v1.audit_pb2 import AuditEntry
from covey_node.cli.kit import Command, connected
from covey_node.cli.paging import paged, print_list
from covey_node.cli.text import Cell, Line, dim, moment, table


def _row(entry: AuditEntry) -> tuple[Cell, ...]:
    details = "; ".join(f"{name}: {value}" for name, value in sorted(entry.details.items()) if name != "sha256")
    return moment(entry.at), entry.actor, entry.action, entry.subject, dim(details)


def _view(entries: Sequence[AuditEntry]) -> list[Line]:
    return table(map(_row, entries), ("when", "who", "action", "subject", "details"))


@click.command(cls=Command)
@click.option("--action", default="", help="Such as run.stopped, or run for all about runs.")
@click.option("--actor", default="", metavar="USER")
@click.option("--subject", default="", metavar="ID|NAME")
@paged
@connected
async def command(client: Client, /, **options: Any) -> None:
    """Show this node's audit log, newest first. For admins."""
    await print_list(client.audit.list, lambda page: page.entries, _view, "No entries.", **options)
