"""`wait_for_tasks` in its two forms: a worker is resumed later, and an outside agent's call is held open."""

import asyncio
import json
from typing import Literal

from pydantic import Field

from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest, TaskReply, WaitTaskRequest
from covey.words import ENDINGS
from covey_node.operations.tools.definition import Arguments, Call, as_json, outside_agents, tool, workers
from covey_node.operations.tools.looking import MAX_LISTED_TASKS, standing
from covey_node.tasks.briefing import OBSERVED
from covey_node.tasks.handoffs import handoff_of, render

# MCP clients commonly give a call up after 60 s.
MAX_TOOL_WAIT_S = 45
MAX_AWAITED = 1000
_HANDOFF_CHARS = 16_000


class Awaited(Arguments):
    task_ids: tuple[str, ...] = Field(min_length=1, max_length=MAX_AWAITED)


@tool(name="wait_for_tasks", offered_to=workers)
async def ask_to_be_resumed(call: Call, given: Awaited) -> str:
    """Ask to be resumed when these tasks have ended, with a handoff from each. It returns at once: then end your
    turn. Do not poll or sleep."""
    tasks = await _look_up(call, given)
    await asyncio.gather(*(call.ask("WaitTask", WaitTaskRequest(task_id=task.task_id), TaskReply) for task in tasks))
    return as_json(
        waiting_for=len(tasks),
        next="End your turn now, and do not poll. You are resumed with the handoffs when all have ended.",
    )


class AwaitedForAWhile(Awaited):
    until: Literal["all", "any"] = "all"
    """Return when all have ended, or when any has."""
    timeout_s: float = Field(default=MAX_TOOL_WAIT_S, ge=0)
    """Return after this many seconds in any case. More than 45 counts as 45."""


@tool(name="wait_for_tasks", read_only=True, offered_to=outside_agents)
async def wait_here(call: Call, given: AwaitedForAWhile) -> str:
    """Wait until tasks have ended, for at most 45 seconds, and get their handoffs. Use this, and do not poll with
    task_status. If some are still open, call it again, or end your turn and tell the user."""
    tasks = await _look_up(call, given)
    still_open = [task for task in tasks if task.state not in ENDINGS]
    if still_open and given.timeout_s and (given.until == "all" or len(still_open) == len(tasks)):
        await _await_endings(call, still_open, given)
        tasks = await _look_up(call, given)
    with_work = (task for task in tasks if task.state in ENDINGS and task.worktree.commit)
    call.undelivered.extend(task.task_id for task in with_work if not task.worktree.delivered)
    return _account(tasks)


async def _look_up(call: Call, given: Awaited) -> list[Task]:
    """Each task once, in the order of asking. An unknown id refuses the whole call."""
    asked = (call.ask("GetTask", GetTaskRequest(task_id=task_id), Task) for task_id in dict.fromkeys(given.task_ids))
    return list({task.task_id: task for task in await asyncio.gather(*asked)}.values())


async def _await_endings(call: Call, tasks: list[Task], given: AwaitedForAWhile) -> None:
    timeout_s = min(given.timeout_s, MAX_TOOL_WAIT_S)
    requests = (WaitTaskRequest(task_id=task.task_id, timeout_s=timeout_s) for task in tasks)
    waits = [asyncio.create_task(call.ask("WaitTask", request, TaskReply)) for request in requests]
    enough = asyncio.ALL_COMPLETED if given.until == "all" else asyncio.FIRST_COMPLETED
    try:
        # A wait that went to a peer that then falls silent would overrun its own limit.
        await asyncio.wait(waits, timeout=timeout_s, return_when=enough)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


def _account(tasks: list[Task]) -> str:
    ended = [handoff_of(task) for task in tasks if task.state in ENDINGS]
    still_open = [task for task in tasks if task.state not in ENDINGS]
    parts = [OBSERVED, f"{len(ended)} of {len(tasks)} tasks have ended."]
    if ended:
        parts += [render(ended, _HANDOFF_CHARS), "read_report also gives a whole report."]
    if still_open:
        lines = (json.dumps(standing(task), ensure_ascii=False) for task in still_open[:MAX_LISTED_TASKS])
        parts.append("\n".join([f"Still open ({len(still_open)}):", *lines]))
        parts.append("They go on without you. Call wait_for_tasks again, or end your turn and tell the user.")
    return "\n\n".join(parts)
