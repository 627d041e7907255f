"""`covey watcher`: the records that tasks must finish, and the done signal."""

import click

from covey.client import Client
from covey.limits import MAX_LIST_PAGE
from covey.v1.watcher_pb2 import Watcher
from covey_node.cli.inputs import POSITIVE, UINT32_MAX, text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import answer, note
from covey_node.cli.text import dim
from covey_node.cli.watcher_views import notification_lines, watcher_details, watcher_table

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
@click.option("--limit", type=POSITIVE, metavar="N", help="At most this many. [default: 50]")
@click.option("--page-token", default="", metavar="TOKEN", help="Go on where an earlier list stopped.")
@click.option("--all", "everything", is_flag=True, help="Every page.")
@connected
async def list_watchers(
    client: Client, states: tuple[str, ...], task_id: str, limit: int | None, page_token: str, everything: bool
) -> None:
    """List your watchers on this node, newest first."""
    limit = limit or (UINT32_MAX if everything else 50)
    watchers: list[Watcher] = []
    while True:
        size = min(limit - len(watchers), MAX_LIST_PAGE)
        page = await client.watchers.list(states=states, task_id=task_id, page_size=size, page_token=page_token)
        watchers += page.watchers
        page_token = page.next_page_token
        if not page_token or len(watchers) >= limit:
            break
    answer(watchers, lambda: watcher_table(watchers), empty="No watchers.")
    if page_token:
        note(dim(f"There are more: add --all, or --page-token {page_token}"))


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
@click.option("--limit", type=click.IntRange(1, MAX_LIST_PAGE), default=50, metavar="N", help="At most this many.")
@click.option("--page-token", default="", metavar="TOKEN", help="Go on where an earlier list stopped.")
@connected
async def notifications(client: Client, limit: int, page_token: str) -> None:
    """List what you were told, newest first."""
    page = await client.watchers.notifications(page_size=limit, page_token=page_token)
    answer(list(page.notifications), lambda: notification_lines(page.notifications), empty="No notifications.")
    if page.next_page_token:
        note(dim(f"There are more: add --page-token {page.next_page_token}"))
