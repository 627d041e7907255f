"""The commands of `covey task` that change the course of a task."""

import click

from covey.client import Client
from covey.words import ENDINGS, State
from covey_node.cli.approvals import chosen_request, confirm
from covey_node.cli.commands.task import task_id_argument, wait_option
from covey_node.cli.inputs import POSITIVE
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import dim
from covey_node.cli.views.task import ending_lines, remarks
from covey_node.cli.waiting import acknowledge, wait_for_one

command = Group()

_attempt = click.option(
    "--attempt", type=POSITIVE, metavar="N", help="Act on this attempt only. [default: the current one]"
)
_request = click.option(
    "--request", "request_id", default="", metavar="ID", help="Answer this request only. [default: the open one]"
)


@command.command()
@task_id_argument
@_attempt
@click.option("--wait", is_flag=True, help="Wait for the ending, with the exit status of `task wait`.")
@connected
async def cancel(client: Client, task_id: str, attempt: int | None, wait: bool) -> None:
    """Stop a task and its descendants."""
    task = await client.cancel(task_id, attempt=attempt or 0)
    if wait:
        await wait_for_one(client, task.task_id, report=False)
        return
    answer(task, lambda: ending_lines(task) + ([] if task.state in ENDINGS else remarks(task)))
    if task.state in ENDINGS and task.state != State.CANCELLED:
        advise(dim("It had already ended."))


@command.command()
@task_id_argument
@_attempt
@wait_option
@connected
async def retry(client: Client, task_id: str, attempt: int | None, wait: bool) -> None:
    """Run an ended task again, in the same session."""
    await acknowledge(client, await client.retry(task_id, attempt=attempt or 0), wait=wait)


@command.command()
@task_id_argument
@connected
async def waive(client: Client, task_id: str) -> None:
    """Let a parent complete without this required task."""
    task = await client.waive(task_id)
    answer(task, lambda: [f"Waived {task.task_id}: {task.parent_id} may complete without it."])


@command.command()
@task_id_argument
@_request
@connected
async def approve(client: Client, task_id: str, request_id: str) -> None:
    """Grant an agent's request for permission.

    Without --request, a terminal shows the open one and asks.
    """
    request = await chosen_request(client, task_id, request_id)
    if not request_id:
        confirm(request)
    task = await client.approve(request.task_id, request.request_id)
    answer(task, lambda: [["Approved. ", dim(request.text)]])


@command.command()
@task_id_argument
@_request
@connected
async def deny(client: Client, task_id: str, request_id: str) -> None:
    """Refuse an agent's request for permission. Its turn goes on."""
    request = await chosen_request(client, task_id, request_id)
    task = await client.deny(request.task_id, request.request_id)
    answer(task, lambda: [["Denied. ", dim(request.text)]])
