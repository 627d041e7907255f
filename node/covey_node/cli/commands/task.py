"""`covey task`: sending tasks, and all that can be done with one afterwards."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import click

from covey.client import Client, TaskOptions
from covey.limits import MAX_LIST_PAGE, PAGE_CHARS
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, State
from covey_node.cli import live
from covey_node.cli.approvals import chosen_request
from covey_node.cli.commands import task_coding
from covey_node.cli.inputs import EFFORT, POSITIVE, UINT32_MAX, pairs, span, text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.options import wants_json
from covey_node.cli.printing import Report, answer, as_data, note, print_json
from covey_node.cli.task_views import headline, inbox_table, task_details, task_table
from covey_node.cli.text import dim
from covey_node.cli.tree import tree_view
from covey_node.cli.waiting import acknowledge, copy_report, wait_for_many, wait_for_one
from covey_node.cli.watcher_views import waiting_text

F = TypeVar("F", bound=Callable[..., Any])

command = Group()

_task_id = click.argument("task_id", metavar="ID")
_wait = click.option("--wait", is_flag=True, help="Wait for the ending. Exit 1 unless it is completed.")
_attempt = click.option(
    "--attempt", type=POSITIVE, metavar="N", help="Act on this attempt only. [default: the current one]"
)
_request = click.option(
    "--request", "request_id", default="", metavar="ID", help="Answer this request only. [default: the open one]"
)

# Those after --follow are named as in `TaskOptions`, and reach the client as they are.
_SEND_OPTIONS = (
    click.option("--id", "task_id", default="", metavar="ID", help="Your own id, which makes repeats safe."),
    _wait,
    click.option("--follow", is_flag=True, help="Like --wait, but print the report as it is written."),
    click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="A turn's limit: 90, 5m or 2h."),
    click.option("--after", multiple=True, metavar="ID", help="Start once this task has completed."),
    click.option("--after-any", multiple=True, metavar="ID", help="Start once this task has ended at all."),
    click.option("--required", is_flag=True, help="In a turn: its task cannot complete without this one."),
    click.option("--worktree", is_flag=True, help="Work on a new branch from this repository's HEAD."),
    click.option("--due", metavar="TIME", help="When a result is due: 30m, or ISO 8601 with a zone."),
    click.option("--type", metavar="TYPE", help="Your word for the sort of work, such as review."),
    click.option("--model", metavar="NAME", help="For a model worker: a named model of its node."),
    click.option("--effort", "reasoning_effort", type=EFFORT, help="For a model worker: how hard it reasons."),
    click.option("--max-tokens", type=POSITIVE, metavar="N", help="For a model worker: its budget of tokens."),
    click.option("--max-calls", type=POSITIVE, metavar="N", help="For a model worker: its budget of model calls."),
    click.option("--channel", metavar="NAME", help="Where the request came from, such as slack."),
)


def _send_options(function: F) -> F:
    for option in reversed(_SEND_OPTIONS):
        function = option(function)
    return function


@command.command()
@click.argument("worker", metavar="WORKER[@NODE]")
@click.argument("prompt", metavar="PROMPT|-")
@_send_options
@click.option("--label", "labels", multiple=True, callback=pairs, metavar="K=V", help="Only a worker with this label.")
@connected
async def send(
    client: Client,
    worker: str,
    prompt: str,
    task_id: str,
    wait: bool,
    follow: bool,
    **options: Unpack[TaskOptions],
) -> None:
    """Send a task, and print its id.

    WORKER is a name or a role. A PROMPT of - is read from standard input.
    """
    task = await client.send(worker, text_or_stdin(prompt), task_id=task_id, **options)
    await acknowledge(client, task, wait=wait, follow=follow)


@command.command("follow-up")
@click.argument("follows", metavar="ID")
@click.argument("prompt", metavar="PROMPT|-")
@_send_options
@connected
async def follow_up(
    client: Client, /, prompt: str, task_id: str, wait: bool, follow: bool, **options: Unpack[TaskOptions]
) -> None:
    """Send a new task into the session of an earlier one."""
    task = await client.follow_up(options["follows"], text_or_stdin(prompt), task_id=task_id, **options)
    await acknowledge(client, task, wait=wait, follow=follow)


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
@click.option("--limit", type=POSITIVE, metavar="N", help="At most this many. [default: 50]")
@click.option("--page-token", default="", metavar="TOKEN", help="Go on where an earlier list stopped.")
@click.option("--all", "everything", is_flag=True, help="Every page.")
@connected
async def list_tasks(client: Client, /, limit: int | None, page_token: str, everything: bool, **filters: Any) -> None:
    """List your tasks, newest first."""
    limit = limit or (UINT32_MAX if everything else 50)
    tasks: list[Task] = []
    while True:
        page_size = min(limit - len(tasks), MAX_LIST_PAGE)
        page = await client.list_tasks(page_size=page_size, page_token=page_token, **filters)
        tasks += page.tasks
        page_token = page.next_page_token
        if not page_token or len(tasks) >= limit:
            break
    answer(tasks, lambda: task_table(tasks), empty="No tasks.")
    if page_token:
        note(dim(f"There are more: add --all, or --page-token {page_token}"))


@command.command()
@_task_id
@click.option("--prompt", "with_prompt", is_flag=True, help="With the whole prompt.")
@connected
async def show(client: Client, task_id: str, with_prompt: bool) -> None:
    """Show how a task stands."""
    task = await client.get(task_id, with_prompt=with_prompt)
    answer(task, lambda: task_details(task))


@command.command()
@click.argument("task_ids", metavar="ID...", nargs=-1, required=True)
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
@_task_id
@click.option(
    "--page",
    type=click.IntRange(1, UINT32_MAX // PAGE_CHARS),
    metavar="N",
    help=f"Only this page of {PAGE_CHARS:,} characters; the first is 1.",
)
@click.option("--offset", type=click.IntRange(0, UINT32_MAX), metavar="N", help="One page from this character.")
@click.option("--follow", is_flag=True, help="Go on printing until the task ends.")
@connected
async def output(client: Client, task_id: str, page: int | None, offset: int | None, follow: bool) -> None:
    """Print a task's whole report."""
    if (page is not None) + (offset is not None) + follow > 1:
        raise click.UsageError("Give only one of --page, --offset and --follow.")
    if page is not None:
        offset = (page - 1) * PAGE_CHARS
    if offset is not None:
        await _print_page(client, task_id, offset)
    elif wants_json():
        part = await client.output_page(task_id)
        texts = [part.text]
        while not part.done and (follow or part.next_offset < part.total_chars):
            attempt = part.attempt
            part = await client.output_page(part.task_id, part.next_offset, wait=follow)
            if part.attempt != attempt:
                texts, part = [], await client.output_page(part.task_id)
            texts.append(part.text)
        print_json(as_data(part) | {"text": "".join(texts)})
    else:
        await copy_report(client, task_id, live=follow)


async def _print_page(client: Client, task_id: str, offset: int) -> None:
    page = await client.output_page(task_id, offset)
    if wants_json():
        print_json(page)
        return
    with Report() as report:
        report.write(page.text)
    if page.next_offset < page.total_chars:
        pages, rest = divmod(page.next_offset, PAGE_CHARS)
        onward = f"--offset {page.next_offset}" if rest else f"--page {pages + 1}"
        note(dim(f"{page.total_chars - page.next_offset:,} more characters: go on with {onward}"))
    elif not page.text:
        note(dim(f"The report has {page.total_chars:,} characters{'' if page.done else ' so far'}."))


@command.command()
@_task_id
@_attempt
@click.option("--wait", is_flag=True, help="Wait for the ending, with the exit status of `task wait`.")
@connected
async def cancel(client: Client, task_id: str, attempt: int | None, wait: bool) -> None:
    """Stop a task and its descendants."""
    task = await client.cancel(task_id, attempt=attempt or 0)
    if wait:
        await wait_for_one(client, task.task_id, report=False)
        return
    answer(task, lambda: [headline(task)])
    if task.state in ENDINGS and task.state != State.CANCELLED and not wants_json():
        note(dim("It had already ended."))


@command.command()
@_task_id
@_attempt
@_wait
@connected
async def retry(client: Client, task_id: str, attempt: int | None, wait: bool) -> None:
    """Run an ended task again, in the same session."""
    await acknowledge(client, await client.retry(task_id, attempt=attempt or 0), wait=wait)


@command.command()
@_task_id
@connected
async def waive(client: Client, task_id: str) -> None:
    """Let a parent complete without this required task."""
    task = await client.waive(task_id)
    answer(task, lambda: [f"Waived {task.task_id}: {task.parent_id} may complete without it."])


@command.command()
@_task_id
@_request
@connected
async def approve(client: Client, task_id: str, request_id: str) -> None:
    """Grant an agent's request for permission."""
    request = await chosen_request(client, task_id, request_id)
    task = await client.approve(request.task_id, request.request_id)
    answer(task, lambda: [["Approved. ", dim(request.text)]])


@command.command()
@_task_id
@_request
@connected
async def deny(client: Client, task_id: str, request_id: str) -> None:
    """Refuse an agent's request for permission. Its turn goes on."""
    request = await chosen_request(client, task_id, request_id)
    task = await client.deny(request.task_id, request.request_id)
    answer(task, lambda: [["Denied. ", dim(request.text)]])


@command.command()
@_task_id
@click.option("--watch", is_flag=True, help="Keep it current until Ctrl-C.")
@connected
async def tree(client: Client, task_id: str, watch: bool) -> None:
    """Draw a plan, or a task with its children and dependencies."""
    if watch:
        await live.watch(client, lambda: client.tree(task_id), tree_view)
    else:
        found = await client.tree(task_id)
        answer(found, lambda: tree_view(found))


@command.command()
@_task_id
@connected
async def inbox(client: Client, task_id: str) -> None:
    """List what is kept for a task's session."""
    entries = await client.inbox(task_id)
    answer(entries, lambda: inbox_table(entries), empty="The inbox is empty.")


@command.command()
@click.argument("what")
@click.option("--until", required=True, metavar="TIME", help="The new deadline: 30m, or ISO 8601 with a zone.")
@connected
async def waiting(client: Client, what: str, until: str) -> None:
    """In a turn: say that its answer is not the end of the work, which waits for WHAT."""
    task = await client.watchers.waiting(what, until)
    answer(task, list, empty=f"{task.task_id} waits for {waiting_text(task.waiting)}.")


for coding_command in task_coding.COMMANDS:
    command.add_command(coding_command)
