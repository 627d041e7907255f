"""The commands of `covey task` that show how tasks stand."""

from typing import Any

import click

from covey.client import Client
from covey.v1.node_pb2 import Status
from covey.words import State
from covey_node.cli.commands.task import task_ids_argument
from covey_node.cli.inputs import POSITIVE
from covey_node.cli.kit import Group, connected
from covey_node.cli.options import wants_json
from covey_node.cli.paging import paged, print_list
from covey_node.cli.printing import answer, note
from covey_node.cli.text import Line, apart
from covey_node.cli.views.task import inbox_table, task_details, task_table
from covey_node.cli.views.worker import occupant_lines

command = Group()


@command.command("list")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(["open", *(state.value for state in State)]),
    metavar="STATE",
    help="Only this state, or `open` for all that have not ended. May be repeated.",
)
@click.option("--worker", default="", metavar="NAME", help="Only this worker's.")
@click.option("--node", default="", metavar="NAME", help="Only those that run on this node.")
@click.option("--parent", "parent_id", default="", metavar="ID", help="Only this task's children.")
@click.option("--plan", "plan_id", default="", metavar="ID", help="Only this plan's.")
@paged
@connected
async def list_tasks(client: Client, /, **options: Any) -> None:
    """List your tasks, newest first.

    A node's owner also sees who else takes up its workers.
    """
    status = Status() if wants_json() else await client.status()
    others = [each for each in status.occupants if each.user != status.user]
    empty = "No tasks of yours." if others else "No tasks."
    await print_list(client.list_tasks, lambda page: page.tasks, task_table, empty, **options)
    note(*occupant_lines(others, status.occupant_count - len(status.occupants)))


@command.command()
@task_ids_argument
@click.option("--prompt", "with_prompt", is_flag=True, help="With the whole prompt.")
@click.option("--attempt", type=POSITIVE, metavar="N", help="As this attempt left it. [default: the current one]")
@connected
async def show(client: Client, task_ids: tuple[str, ...], with_prompt: bool, attempt: int | None) -> None:
    """Show how tasks stand."""
    tasks = [
        await client.get(task_id, with_prompt=with_prompt, attempt=attempt or 0, with_attempts=True)
        for task_id in task_ids
    ]
    record = tasks if len(tasks) > 1 else tasks[0]
    answer(record, lambda: apart(task_details(task, by_attempt=bool(attempt)) for task in tasks))


@command.command()
@task_ids_argument
@click.option("--watch", is_flag=True, help="Keep it current until Ctrl-C.")
@connected
async def tree(client: Client, task_ids: tuple[str, ...], watch: bool) -> None:
    """Draw a plan, or a task with its children and dependencies."""
    from covey.v1.task_service_pb2 import TaskTree
    from covey_node.cli import live
    from covey_node.cli.views.tree import tree_view

    async def fetch() -> TaskTree | list[TaskTree]:
        trees = [await client.tree(task_id) for task_id in task_ids]
        return trees if len(trees) > 1 else trees[0]

    def view(found: TaskTree | list[TaskTree]) -> list[Line]:
        return apart(map(tree_view, found if isinstance(found, list) else [found]))

    if watch:
        await live.watch(client, fetch, view)
    else:
        found = await fetch()
        answer(found, lambda: view(found))


@command.command()
@task_ids_argument
@connected
async def inbox(client: Client, task_ids: tuple[str, ...]) -> None:
    """List what is kept for a task's session."""
    from covey_node.cli.several import answer_each

    await answer_each(client, task_ids, client.inbox, inbox_table, headed=True, empty="The inbox is empty.")
