"""The commands of `covey task` that concern a task's branch and its checks."""

from functools import partial

import click

from covey.client import Client
from covey.errors import NotFound
from covey_node.cli.commands.task import task_ids_argument, wait_option
from covey_node.cli.kit import Group, connected
from covey_node.cli.several import answer_each, print_each
from covey_node.cli.views.coding import decision_lines
from covey_node.cli.waiting import acknowledge, acknowledge_each

command = Group()


@command.command()
@task_ids_argument
@connected
async def diff(client: Client, task_ids: tuple[str, ...]) -> None:
    """Print the patch from a worktree's base to its commit."""
    await print_each(client, task_ids, client.worktrees.diff, "patch")


@command.command()
@task_ids_argument
@click.option("--repository", metavar="PATH", help="[default: the one that you are in]")
@connected
async def fetch(client: Client, task_ids: tuple[str, ...], repository: str | None) -> None:
    """Add tasks' branches to your repository, and print their names."""
    fetch_one = partial(client.worktrees.fetch, repository=repository)
    await answer_each(client, task_ids, fetch_one, lambda task: [task.worktree.branch])


@command.command()
@task_ids_argument
@click.option("--output", is_flag=True, help="Print all that the last command to run has printed.")
@connected
async def checks(client: Client, task_ids: tuple[str, ...], output: bool) -> None:
    """List the decisions of a task's acceptance checks."""
    if output:
        await print_each(client, task_ids, partial(_last_output, client), "output")
    else:
        empty = "No check has been made."
        await answer_each(client, task_ids, client.checks.decisions, decision_lines, headed=True, empty=empty)


async def _last_output(client: Client, task_id: str) -> bytes:
    decisions = await client.checks.decisions(task_id)
    ran = [
        (decision.id, check.name) for decision in decisions for check in decision.checks if check.ending != "not_run"
    ]
    if not ran:
        raise NotFound(f"no check of {task_id} has run", f"`covey task show {task_id}` says why.")
    return await client.checks.output(*ran[-1])


@command.command()
@task_ids_argument
@wait_option
@connected
async def recheck(client: Client, task_ids: tuple[str, ...], wait: bool) -> None:
    """Have ended tasks' files judged again, without their workers."""
    if len(task_ids) > 1:
        await acknowledge_each(
            client, task_ids, lambda task: client.checks.recheck(task.task_id, attempt=task.attempt), wait=wait
        )
    else:
        await acknowledge(client, await client.checks.recheck(task_ids[0]), wait=wait)
