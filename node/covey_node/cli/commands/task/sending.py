"""The commands of `covey task` that send a task, or wait for one."""

from typing import Unpack

import click

from covey.client import Client, TaskOptions
from covey.limits import MAX_PRIORITY
from covey_node.cli.commands.task import task_ids_argument, wait_option
from covey_node.cli.inputs import EFFORT, POSITIVE, pairs, span, text_or_stdin
from covey_node.cli.kit import Group, connected, stacked
from covey_node.cli.landing import push_option, require_landing, see_through
from covey_node.cli.origins import origin_option, tell_of_handover
from covey_node.cli.printing import answer
from covey_node.cli.views.watcher import waiting_text
from covey_node.cli.waiting import acknowledge, wait_for_many, wait_for_one

command = Group()

# Those after --follow are named as in `TaskOptions`, and reach the client as they are.
_send_options = stacked(
    click.option("--id", "task_id", default="", metavar="ID", help="Your own id, which makes repeats safe."),
    wait_option,
    push_option,
    click.option("--follow", is_flag=True, help="Like --wait, but print the report as it is written."),
    click.option("--prompt-file", metavar="FILE", help="Read the prompt from this file."),
    click.option("--title", metavar="TEXT", help="What lists call it. [default: the prompt's first line]"),
    click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="A turn's limit: 90, 5m or 2h."),
    click.option("--after", multiple=True, metavar="ID", help="Start once this task has completed."),
    click.option("--after-any", multiple=True, metavar="ID", help="Start once this task has ended at all."),
    click.option("--required", is_flag=True, help="In a turn: its task cannot complete without this one."),
    click.option("--worktree", is_flag=True, help="Work on a new branch from this repository's HEAD."),
    click.option("--review", metavar="WORKER|me", help="Who must approve the work. Implies --worktree."),
    click.option("--base", metavar="REF|TASK", help="A worktree from this commit, or from that task's work."),
    click.option("--dirty", is_flag=True, help="A worktree that has your uncommitted changes."),
    click.option("--land", is_flag=True, help="Test the finished work as merged, and move this branch to it."),
    origin_option,
    click.option(
        "--priority",
        type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY),
        metavar="N",
        help="Of your waiting tasks, the higher goes first.",
    ),
    click.option("--due", metavar="TIME", help="When a result is due: 30m, or ISO 8601 with a zone."),
    click.option("--type", metavar="TYPE", help="Your word for the sort of work, such as review."),
    click.option("--model", metavar="NAME", help="For an agent: a named model of its node, or one of its own."),
    click.option("--effort", "reasoning_effort", type=EFFORT, help="For an agent: how hard it reasons."),
    click.option("--max-tokens", type=POSITIVE, metavar="N", help="For a model worker: its budget of tokens."),
    click.option("--max-calls", type=POSITIVE, metavar="N", help="For a model worker: its budget of model calls."),
    click.option("--channel", metavar="NAME", help="Where the request came from, such as slack."),
)


async def _send(
    client: Client,
    worker: str,
    typed: str | None,
    task_id: str,
    options: TaskOptions,
    *,
    wait: bool,
    follow: bool,
    push: str,
) -> None:
    if (typed is None) == (options.get("prompt_file") is None):
        raise click.UsageError("Give either PROMPT or --prompt-file.")
    require_landing(push, lands := options.get("land"))
    task = await client.send(worker, text_or_stdin(typed or ""), task_id=task_id, **options)
    tell_of_handover([task])
    await acknowledge(client, task, wait=(wait := wait or bool(push)), follow=follow)
    if lands and (wait or follow):
        await see_through(client, task.task_id, push)


@command.command()
@click.argument("worker", metavar="WORKER[@NODE]")
@click.argument("prompt", metavar="[PROMPT|-]", required=False)
@_send_options
@click.option("--best-of", type=POSITIVE, metavar="N", help="Do it N times, and keep the best. Implies --worktree.")
@click.option(
    "--label", "labels", multiple=True, callback=pairs, metavar="KEY=VALUE", help="Only a worker with this label."
)
@connected
async def send(
    client: Client,
    worker: str,
    prompt: str | None,
    task_id: str,
    wait: bool,
    push: str,
    follow: bool,
    **options: Unpack[TaskOptions],
) -> None:
    """Send a task, and print its id.

    WORKER is a name or a role. A PROMPT of - is read from standard input.
    """
    await _send(client, worker, prompt, task_id, options, wait=wait, follow=follow, push=push)


@command.command("follow-up")
@click.argument("follows", metavar="ID")
@click.argument("prompt", metavar="[PROMPT|-]", required=False)
@_send_options
@connected
async def follow_up(
    client: Client,
    /,
    prompt: str | None,
    task_id: str,
    wait: bool,
    push: str,
    follow: bool,
    **options: Unpack[TaskOptions],
) -> None:
    """Send a new task into the session of an earlier one."""
    await _send(client, "", prompt, task_id, options, wait=wait, follow=follow, push=push)


@command.command()
@task_ids_argument
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="Stop waiting; the tasks go on.")
@connected
async def wait(client: Client, task_ids: tuple[str, ...], timeout_s: float | None) -> None:
    """Wait for tasks to end. Exit 1 unless all are completed.

    For one task it prints the report, and for several a table. Inside a turn it returns at once, and the
    turn's task is resumed when they have ended.
    """
    if len(task_ids) == 1:
        await wait_for_one(client, task_ids[0], timeout_s=timeout_s)
    else:
        await wait_for_many(client, task_ids, timeout_s=timeout_s)


@command.command()
@click.argument("what")
@click.option("--until", required=True, metavar="TIME", help="The new deadline: 30m, or ISO 8601 with a zone.")
@connected
async def waiting(client: Client, what: str, until: str) -> None:
    """In a turn: say that its answer is not the end of the work, which waits for WHAT."""
    task = await client.watchers.waiting(what, until)
    answer(task, list, empty=f"{task.task_id} waits for {waiting_text(task.waiting)}.")
