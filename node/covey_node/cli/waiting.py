"""Waiting for tasks on a command line: what is shown meanwhile, what after, and the exit status."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

from covey import endings
from covey.client import Client
from covey.errors import CoveyError, WaitTimeout
from covey.plain import as_data
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import TaskReply, WaitTaskRequest
from covey.words import ENDINGS
from covey_node.cli.approvals import telling_requests
from covey_node.cli.kit import fail
from covey_node.cli.landing import Telling
from covey_node.cli.live import changes, status_line
from covey_node.cli.options import wants_json
from covey_node.cli.printing import Report, advise, answer, is_terminal, note, print_json, print_report
from covey_node.cli.several import Several
from covey_node.cli.text import Cell, Styled, dim, some
from covey_node.cli.views.plan import plan_lines
from covey_node.cli.views.task import ending_lines, place, remarks, standing, task_table

# Well below the number of calls that a node lets one client keep open.
_CALLS_AT_ONCE = 1_000


async def acknowledge(client: Client, task: Task, *, wait: bool = False, follow: bool = False) -> None:
    """Ends a command that has started a task: with its id, or with its result."""
    if wait or follow:
        await wait_for_one(client, task.task_id, follow=follow)
        return
    answer(task, lambda: [task.task_id])
    advise(*(ending_lines(task) if task.reason or task.state in ENDINGS else []), *remarks(task))


async def acknowledge_each(
    client: Client,
    task_ids: Sequence[str],
    act: Callable[[Task], Awaitable[Task]],
    *,
    wait: bool,
    newest_first: bool = False,
) -> None:
    """Changes the course of several tasks, and shows how they stand once all have been reached."""
    several = await Several.named(client, task_ids)
    reached = list(await several.each(act, newest_first=newest_first))
    if wait:
        await wait_for_many(client, reached, record=several.record)
        several.fail_if_refused()
    else:
        tasks = [await client.get(task_id) for task_id in reached]
        several.answer(tasks, lambda: task_table(tasks, reasons=True))


async def wait_for_one(
    client: Client, task_id: str, *, follow: bool = False, timeout_s: float | None = None, report: bool = True
) -> None:
    reply = await _begin_wait(client, task_id)
    task = reply.task
    if reply.wait_registered:
        answer(as_data(task) | {"wait_registered": True}, lambda: [task.task_id])
        note(_end_the_turn([task.task_id]))
        return
    with _goes_on(f"The task goes on: `covey task wait {task.task_id}`, or `covey task cancel` to stop it."):
        async with telling_requests(client, task):
            if follow:
                await copy_report(client, task.task_id, live=True, err=wants_json())
            if task.state not in ENDINGS:
                async with _showing(client, task):
                    task = await client.wait(task.task_id, timeout_s=timeout_s)
    task = await client.worktrees.bring_home(task)
    if wants_json():
        print_json(task)
    else:
        if report and not follow:
            await _print_report(client, task)
        note(*ending_lines(task), *remarks(task))
    if not endings.succeeded(task):
        fail()


async def wait_for_many(
    client: Client,
    task_ids: Sequence[str],
    *,
    timeout_s: float | None = None,
    record: Callable[[list[Task]], object] = list,
) -> None:
    """`record` makes what `--json` prints out of the tasks."""
    # Every id is looked at first, so that a wrong one is refused before the wait for the others.
    replies: list[TaskReply] = []
    for start in range(0, len(task_ids), _CALLS_AT_ONCE):
        batch = task_ids[start : start + _CALLS_AT_ONCE]
        replies += await asyncio.gather(*(_begin_wait(client, task_id) for task_id in batch))
    tasks = [reply.task for reply in replies]
    registered = any(reply.wait_registered for reply in replies)
    if not registered:
        with _goes_on("The tasks go on: `covey task list --state open` shows them."):
            await _await_endings(client, tasks, timeout_s)
        tasks = [await client.worktrees.bring_home(task) for task in tasks]
    answer(record(tasks), lambda: task_table(tasks, reasons=True))
    if registered:
        note(_end_the_turn([task.task_id for task in tasks]))
        return
    advise(*([task.task_id, ": ", notice] for task in tasks for notice in task.notices))
    advise(endings.tally(tasks))
    if not all(map(endings.succeeded, tasks)):
        fail()


async def wait_for_plan(client: Client, plan_id: str, *, timeout_s: float | None = None, push: str = "") -> None:
    with _goes_on(f"The plan goes on: `covey plan wait {plan_id}`, or `covey plan cancel` to stop it."):
        plan = await client.plans.wait(plan_id, timeout_s=timeout_s, on_landing=Telling())
    for row in () if plan.in_turn else plan.rows:
        if row.commit and not row.delivered:
            task = await client.worktrees.bring_home(await client.get(row.task_id))
            row.delivered = task.worktree.delivered
            advise(*([task.task_id, ": ", notice] for notice in task.notices))
    answer(plan, lambda: plan_lines(plan))
    if push:
        await client.landings.push(await client.landings.list(plan_id=plan_id), push)
    if plan.in_turn:
        note(_end_the_turn([row.task_id for row in plan.rows]))
    elif not plan.succeeded:
        fail()


async def copy_report(client: Client, task_id: str, *, live: bool, err: bool = False, attempt: int = 0) -> None:
    with Report(err=err) as report:
        async for text in client.follow(task_id, live=live, attempt=attempt):
            report.write(text)


async def _print_report(client: Client, task: Task) -> None:
    if len(task.report) < task.report_chars:
        await copy_report(client, task.task_id, live=False, attempt=task.attempt)
    else:
        print_report(task.report)


async def _begin_wait(client: Client, task_id: str) -> TaskReply:
    """Returns at once, and tells whether the caller is a turn, which must not block."""
    return await client.call("WaitTask", WaitTaskRequest(task_id=task_id, timeout_s=0.001), TaskReply)


async def _await_endings(client: Client, tasks: list[Task], timeout_s: float | None) -> None:
    """Replaces each open task by its ending."""
    open_at = {position for position, task in enumerate(tasks) if task.state not in ENDINGS}
    queue = iter(sorted(open_at))
    line = status_line() if open_at and _has_audience() else contextlib.nullcontext(lambda _: None)
    with line as show:

        async def take_turns() -> None:
            for position in queue:
                tasks[position] = await client.wait(tasks[position].task_id)
                open_at.remove(position)
                show([f"{len(tasks) - len(open_at):,} of {len(tasks):,} ended"])

        show([f"{len(tasks) - len(open_at):,} of {len(tasks):,} ended"])
        try:
            async with asyncio.timeout(timeout_s):
                await asyncio.gather(*(take_turns() for _ in range(min(len(open_at), _CALLS_AT_ONCE))))
        except TimeoutError:
            still_open = some([tasks[position].task_id for position in sorted(open_at)])
            raise WaitTimeout(f"still open after {timeout_s:g} s: {still_open}") from None


def _has_audience() -> bool:
    return is_terminal(sys.stderr) and not wants_json()


@contextlib.asynccontextmanager
async def _showing(client: Client, task: Task) -> AsyncIterator[None]:
    if not _has_audience():
        yield
        return
    with status_line() as show:

        async def keep_current() -> None:
            # If the node is gone, the wait itself says so.
            with contextlib.suppress(CoveyError):
                async for _ in changes(client):
                    show(_progress(await client.get(task.task_id)))

        show(_progress(task))
        updater = asyncio.create_task(keep_current())
        try:
            yield
        finally:
            updater.cancel()


def _progress(task: Task) -> list[Cell]:
    why = "; ".join(entry.text for entry in task.attention) or task.reason
    detail = Styled(f" · {why}" if why else "", "yellow" if task.attention else "", elastic=True)
    return [*standing(task), "  ", task.task_id, dim(f" on {place(task)}"), detail]


@contextlib.contextmanager
def _goes_on(advice: str) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        note("", dim(advice))
        raise


def _end_the_turn(task_ids: Sequence[str]) -> str:
    return f"Waiting for {some(task_ids)}. End this turn now: your task will be resumed with the result."
