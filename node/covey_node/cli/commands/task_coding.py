"""The commands of `covey task` that concern a task's branch and its checks."""

import sys

import click

from covey.client import Client
from covey.errors import NotFound
from covey_node.cli.coding_views import decision_lines
from covey_node.cli.kit import Command, connected
from covey_node.cli.options import wants_json
from covey_node.cli.printing import Report, answer, is_terminal, print_json

_task_id = click.argument("task_id", metavar="ID")


@click.command(cls=Command)
@_task_id
@connected
async def diff(client: Client, task_id: str) -> None:
    """Print the patch from a worktree's base to its commit."""
    _print_bytes("patch", await client.worktrees.diff(task_id))


@click.command(cls=Command)
@_task_id
@connected
async def fetch(client: Client, task_id: str) -> None:
    """Add a task's branch to the repository that you are in, and print its name."""
    task = await client.worktrees.fetch(task_id)
    answer(task, lambda: [task.worktree.branch])


@click.command(cls=Command)
@_task_id
@click.option("--output", is_flag=True, help="Print all that the last command to run has printed.")
@connected
async def checks(client: Client, task_id: str, output: bool) -> None:
    """List the decisions of a task's acceptance checks."""
    decisions = await client.checks.decisions(task_id)
    if not output:
        answer(decisions, lambda: decision_lines(decisions), empty="No check has been made.")
        return
    ran = [
        (decision.id, check.name) for decision in decisions for check in decision.checks if check.ending != "not_run"
    ]
    if not ran:
        raise NotFound(f"no check of {task_id} has run", f"`covey task show {task_id}` says why.")
    _print_bytes("output", await client.checks.output(*ran[-1]))


def _print_bytes(key: str, data: bytes) -> None:
    if wants_json():
        print_json({key: data.decode(errors="replace")})
    elif is_terminal(sys.stdout):
        with Report() as report:
            report.write(data.decode(errors="replace"))
    else:
        click.echo(data, nl=False)


COMMANDS = (diff, fetch, checks)
