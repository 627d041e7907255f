"""The commands of `covey task` that change the course of a task."""

from collections.abc import Awaitable, Callable
from functools import partial

import click

from covey.client import Client
from covey.errors import WrongState
from covey.v1.task_pb2 import Attention, Task
from covey.words import ENDINGS, REVIEW, State
from covey_node.cli.approvals import agrees, chosen_request, confirm, request_of
from covey_node.cli.commands.task import task_ids_argument, wait_option
from covey_node.cli.inputs import POSITIVE, span, text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.several import Several, answer_each, only_for_one
from covey_node.cli.text import Line, dim
from covey_node.cli.views.task import ending_lines, remarks
from covey_node.cli.waiting import acknowledge, acknowledge_each, wait_for_one

command = Group()

_attempt = click.option(
    "--attempt", type=POSITIVE, metavar="N", help="Act on this attempt only. [default: the current one]"
)
_request = click.option(
    "--request", "request_id", default="", metavar="ID", help="Answer this request only. [default: the open one]"
)


@command.command()
@task_ids_argument
@_attempt
@click.option("--wait", is_flag=True, help="Wait for the ending, with the exit status of `task wait`.")
@connected
async def cancel(client: Client, task_ids: tuple[str, ...], attempt: int | None, wait: bool) -> None:
    """Stop tasks and their descendants."""
    if len(task_ids) > 1:
        # A dependent is cancelled before the ending of what it needs can fail or start it.
        await acknowledge_each(
            client,
            task_ids,
            lambda task: client.cancel(task.task_id, attempt=attempt or task.attempt),
            wait=wait,
            newest_first=True,
        )
        return
    task = await client.cancel(task_ids[0], attempt=attempt or 0)
    if wait:
        await wait_for_one(client, task.task_id, report=False)
        return
    answer(task, lambda: ending_lines(task) + ([] if task.state in ENDINGS else remarks(task)))
    if task.state in ENDINGS and task.state != State.CANCELLED:
        advise(dim("It had already ended."))


@command.command()
@task_ids_argument
@_attempt
@wait_option
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="A new limit for each turn.")
@click.option("--on", metavar="WORKER[@NODE]", help="Move to this worker or role, in a new session.")
@click.option("--abandon", is_flag=True, help="Give up an open attempt on an unreachable node, which may have acted.")
@connected
async def retry(
    client: Client,
    task_ids: tuple[str, ...],
    attempt: int | None,
    wait: bool,
    timeout_s: float | None,
    on: str | None,
    abandon: bool,
) -> None:
    """Run ended tasks again, in the same session, and then all that failed only because of them.

    With --on, the work goes on elsewhere from its last commit that came home. That also takes an open task, if it has
    not begun or its node is unreachable.
    """
    if on is not None and not on.strip():
        raise click.BadParameter("it names no worker", param_hint="--on")

    async def again(task_id: str, seen: int = 0) -> Task:
        # The answer to the question is for the attempt that it was asked about.
        seen = attempt or seen or (await client.get(task_id)).attempt
        ask = partial(client.retry, task_id, attempt=seen, timeout_s=timeout_s or 0, on=(on or "").strip())
        try:
            return await ask(abandon=abandon)
        except WrongState as refusal:
            if "may_abandon" not in refusal.details or not agrees([refusal.message], "Abandon it there?"):
                raise
        return await ask(abandon=True)

    if len(task_ids) > 1:
        await acknowledge_each(client, task_ids, lambda task: again(task.task_id, task.attempt), wait=wait)
    else:
        await acknowledge(client, await again(task_ids[0]), wait=wait)


@command.command()
@task_ids_argument
@connected
async def waive(client: Client, task_ids: tuple[str, ...]) -> None:
    """Let a parent complete without these required tasks."""
    await answer_each(
        client,
        task_ids,
        client.waive,
        lambda task: [f"Waived {task.task_id}: {task.parent_id} may complete without it."],
    )


@command.command()
@task_ids_argument
@_request
@connected
async def approve(client: Client, task_ids: tuple[str, ...], request_id: str) -> None:
    """Grant an agent's request for permission, or approve work that waits for your review.

    Without --request, a terminal shows the open one and asks.
    """

    async def grant(request: Attention) -> tuple[Task, str]:
        if not request_id:
            confirm(request)
        return await client.approve(request.task_id, request.request_id), "Approved. "

    await _answer_requests(client, task_ids, request_id, grant)


@command.command()
@task_ids_argument
@_request
@click.option("--comment", default="", metavar="TEXT|-", help="For work that you review: what must change.")
@connected
async def deny(client: Client, task_ids: tuple[str, ...], request_id: str, comment: str) -> None:
    """Refuse an agent's request for permission, or send work that you review back to its worker."""
    comment = comment and text_or_stdin(comment)

    async def refuse(request: Attention) -> tuple[Task, str]:
        task = await client.deny(request.task_id, request.request_id, comment=comment)
        return task, "Sent back. " if request.kind == REVIEW else "Denied. "

    await _answer_requests(client, task_ids, request_id, refuse)


async def _answer_requests(
    client: Client, task_ids: tuple[str, ...], request_id: str, act: Callable[[Attention], Awaitable[tuple[Task, str]]]
) -> None:
    """`act` also returns the word for what it did."""
    only_for_one(task_ids, request=request_id)
    if len(task_ids) == 1:
        request = await chosen_request(client, task_ids[0], request_id)
        task, word = await act(request)
        answer(task, lambda: [[word, dim(request.text)]])
        return

    async def one(seen: Task) -> tuple[Task, Line]:
        # As it was at the start: an answer to one task may let another ask what its user has not seen.
        request = request_of(seen, "")
        task, word = await act(request)
        return task, [seen.task_id, ": ", word, dim(request.text)]

    several = await Several.named(client, task_ids)
    done = (await several.each(one)).values()
    several.answer((task for task, _ in done), lambda: [line for _, line in done])
