"""`covey watcher`: the records that tasks must finish, and the done signal."""

from typing import Any

import click

from covey.client import Client
from covey_node.cli.inputs import text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.paging import paged, print_list
from covey_node.cli.printing import answer
from covey_node.cli.views.watcher import notification_lines, watcher_details, watcher_table

command = Group()

_watcher_id = click.argument("watcher_id", metavar="ID")


@command.command("list")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(["open", "alerted", "escalated", "done"]),
    help="Only this state. May be repeated.",
)
@click.option("--task", "task_id", default="", metavar="ID", help="Only this task's.")
@paged
@connected
async def list_watchers(client: Client, /, **options: Any) -> None:
    """List your watchers on this node, newest first."""
    await print_list(client.watchers.list, lambda page: page.watchers, watcher_table, "No watchers.", **options)


@command.command()
@_watcher_id
@connected
async def show(client: Client, watcher_id: str) -> None:
    """Show a watcher. ID is its own or its task's."""
    watcher = await client.watchers.get(watcher_id)
    answer(watcher, lambda: watcher_details(watcher))


@command.command()
@_watcher_id
@click.option("--evidence", default="", metavar="TEXT", help="A link, output or a JSON object; - reads standard input.")
@connected
async def done(client: Client, watcher_id: str, evidence: str) -> None:
    """Say that a task is done, and close its watcher.

    ID is the watcher's or the task's. Evidence of a test is written {"type": "test", "passed": 12, "failed": 0}.
    """
    watcher = await client.watchers.done(watcher_id, text_or_stdin(evidence))
    answer(watcher, lambda: [f"Watcher {watcher.id} of task {watcher.task_id} is done."])


@command.command()
@paged
@connected
async def notifications(client: Client, /, **options: Any) -> None:
    """List what you were told, newest first."""
    fetch = client.watchers.notifications
    await print_list(fetch, lambda page: page.notifications, notification_lines, "No notifications.", **options)
