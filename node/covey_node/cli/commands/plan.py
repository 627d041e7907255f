"""`covey plan`: checking and sending a plan file, and operating the plan by its id."""

import asyncio
from pathlib import Path
from typing import Any

import click

from covey.client import Client
from covey.landings import to_land
from covey.plain import as_data
from covey.plans import read_plan
from covey.starts import refs_among
from covey.v1.plan_pb2 import Plan
from covey.words import TASK, State
from covey.worktrees import imply_worktree
from covey_node.cli.inputs import span
from covey_node.cli.kit import Group, connected
from covey_node.cli.landing import push_option, require_landing
from covey_node.cli.origins import origin_option, tell_of_handover
from covey_node.cli.paging import paged, print_list
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import Line, Styled, bold, count, dim, some, table
from covey_node.cli.views.plan import plan_headline, plan_lines, plan_table
from covey_node.cli.views.task import task_table
from covey_node.cli.waiting import wait_for_many, wait_for_plan
from covey_node.tasks import plan_order, specs

command = Group()

_plan_id = click.argument("plan_id", metavar="ID")
_wait = click.option("--wait", is_flag=True, help="Wait for all endings. Exit 1 unless all are completed.")
_prefix = click.option(
    "--prefix", default="", metavar="TEXT", help="Put this before the plan's ids, to use one file again."
)


@command.command()
@click.argument("file")
@click.option("--revise", is_flag=True, help="Add the file's new tasks, and drop open ones that it lacks.")
@click.option("--land", is_flag=True, help="Test the finished work as merged, and move this branch to it.")
@origin_option
@push_option
@_wait
@_prefix
@connected
async def send(
    client: Client, file: str, revise: bool, land: bool, origin: str, push: str, wait: bool, prefix: str
) -> None:
    """Send all tasks of a YAML or JSON file, or none."""
    plan = read_plan(file, prefix=prefix)
    lands = land or any(task.spec.land for task in plan.tasks)
    require_landing(push, lands)
    landing = {task.task_id for task in to_land(plan)} if land else set()
    reply = await client.send_plan(plan, revise=revise, land=land, origin=origin)
    dropped = f", dropped {some(reply.dropped)}" if reply.dropped else ""
    news = f"{len(reply.added):,} new" if reply.added else "none new"
    advise(["Plan ", bold(reply.plan_id), f": {count(len(reply.tasks), 'task')}, {news}{dropped}"])
    if reply.prefix:
        advise(dim(f"Other work had one of its ids, so its tasks are named {reply.prefix}ID."))
    elif renamed := set(reply.added).difference(task.task_id for task in plan.tasks):
        advise(dim(f"Other work had these ids, so they begin with the plan's: {some(sorted(renamed))}."))
    if land and (staying := [task.task_id for task in plan.tasks if task.task_id not in landing]):
        advise(Styled(f"Not to land, as the file has it: {some(staying)}", "yellow"))
    tell_of_handover(reply.tasks)
    if lands and (wait or push):
        await wait_for_plan(client, reply.plan_id, push=push)
        return
    if wait:
        kept = [task.task_id for task in reply.tasks if task.state != State.DROPPED]
        await wait_for_many(client, kept, record=lambda tasks: as_data(reply) | {"tasks": tasks})
        return
    answer(reply, lambda: task_table(reply.tasks))
    advise(dim(f"Follow it with `covey plan show {reply.plan_id}`, or `covey task tree {reply.plan_id} --watch`."))


@command.command()
@click.argument("file")
@_prefix
def check(file: str, prefix: str) -> None:
    """Refuse what `plan send` would refuse from here, as far as that needs no node."""
    plan_order.check(plan := read_plan(file, prefix=prefix))
    refs = asyncio.run(refs_among(Path.cwd(), [task.spec for task in plan.tasks if imply_worktree(task.spec)]))
    needs = {task.task_id: [*task.spec.after, *task.spec.after_any] for task in plan.tasks}
    for task in plan.tasks:
        if task.spec.base in refs:
            if task.spec.base in needs and task.spec.base != task.task_id:
                with plan_order.about(task.task_id):
                    raise specs.both_ref_and_task(task.spec.base)
        elif (base := task.spec.base.removeprefix(TASK)) not in ("", task.task_id, *needs[task.task_id]):
            needs[task.task_id].append(base)
    outside = list(dict.fromkeys(other for needed in needs.values() for other in needed if other not in needs))

    def view() -> list[Line]:
        rows = [
            (task.task_id, task.spec.worker, Styled(some(needs[task.task_id], 4), elastic=True)) for task in plan.tasks
        ]
        lines = table(rows, ("id", "worker", "after"))
        lines += ["", ["Plan ", bold(plan.plan_id), f": {count(len(rows), 'task')}, no cycle."]]
        lines.append(dim("Only the node can tell whether its workers exist."))
        if outside:
            lines.append(Styled(f"Not in the file, so the node must have them: {some(outside)}", "yellow"))
        return lines

    answer(as_data(plan) | {"outside": outside}, view)


@command.command("list")
@paged
@connected
async def list_plans(client: Client, /, **options: Any) -> None:
    """List your plans, newest first."""
    await print_list(client.plans.list, lambda page: page.plans, plan_table, "No plans.", **options)


@command.command()
@_plan_id
@connected
async def show(client: Client, plan_id: str) -> None:
    """Show what came of each task, at what cost, and what needs you."""
    plan = await client.plans.get(plan_id)
    answer(plan, lambda: plan_lines(plan))


@command.command()
@_plan_id
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="Stop waiting; the plan goes on.")
@push_option
@connected
async def wait(client: Client, plan_id: str, timeout_s: float | None, push: str) -> None:
    """Wait for a plan to end, and show it. Exit 1 unless all tasks are completed."""
    await wait_for_plan(client, plan_id, timeout_s=timeout_s, push=push)


@command.command()
@_plan_id
@_wait
@connected
async def cancel(client: Client, plan_id: str, wait: bool) -> None:
    """Stop all of a plan's tasks."""
    await _acknowledge(client, await client.plans.cancel(plan_id), wait=wait)


@command.command()
@_plan_id
@_wait
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="A new limit for the tasks that timed out.")
@connected
async def retry(client: Client, plan_id: str, wait: bool, timeout_s: float | None) -> None:
    """Run again each task that has ended without success."""
    await _acknowledge(client, await client.plans.retry(plan_id, timeout_s=timeout_s or 0), wait=wait)


async def _acknowledge(client: Client, plan: Plan, *, wait: bool) -> None:
    if wait:
        await wait_for_plan(client, plan.plan_id)
    else:
        answer(plan, lambda: [plan_headline(plan)])
