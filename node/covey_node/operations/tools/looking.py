"""The tools that only look: at the mesh, at how tasks stand, and at reports."""

from typing import Any

from google.protobuf.empty_pb2 import Empty
from pydantic import Field

from covey import endings
from covey.v1.node_pb2 import PeerList, WorkerList
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest, OutputPage, ReadOutputRequest, TaskPage
from covey.words import OPEN_STATES
from covey_node.operations.tools.definition import MAX_UINT32, Arguments, Call, as_json, fields_of, tool
from covey_node.tasks.briefing import OBSERVED
from covey_node.users.callers import may_use, user_name

MAX_LISTED_TASKS = 25
MAX_LISTED_WORKERS = 100
_REASON_CHARS = 200
_NEEDS_SHOWN = 3


def standing(task: Task) -> dict[str, Any]:
    """How a task stands, in the node's own words. A title quotes the prompt, and a failure may quote a path."""
    shown = fields_of(task, "task_id", "worker", "node", "state", "outcome", "attempt", "type", "reason_code")
    more = {
        "reason": task.reason[:_REASON_CHARS] if task.state in OPEN_STATES else "",
        "cancel_requested": task.cancel_requested and task.state in OPEN_STATES,
        "requirement": "waived" if task.requirement.waived_by else task.requirement.state,
        "checks": task.verification.label,
        "why_unchecked": endings.why_unchecked(task)[:_REASON_CHARS],
        "review": endings.review_of(task),
        "branch": task.worktree.branch,
        "commit": task.worktree.commit,
        "not_on_the_branch": endings.left_out(task),
        "report_chars": task.report_chars,
        "needs_the_user": [fields_of(need, "kind", "task_id") for need in task.attention[:_NEEDS_SHOWN]],
    }
    return shown | {name: value for name, value in more.items() if value}


@tool(read_only=True)
async def list_peers(call: Call, given: Arguments) -> str:
    """List the other machines of the mesh, and whether each is connected."""
    peers = (await call.ask("ListPeers", Empty(), PeerList)).peers
    return as_json(peers=[{"name": peer.name, "connected": peer.connected} for peer in peers])


class WhichWorkers(Arguments):
    role: str = ""
    """Only workers of this role."""
    node: str = ""
    """Only workers on this machine."""


@tool(read_only=True)
async def list_workers(call: Call, given: WhichWorkers) -> str:
    """List the workers that you can delegate to, on all machines, with their roles and load."""
    user = user_name(call.caller.scope, call.node)
    usable = [
        worker
        for worker in (await call.ask("ListWorkers", Empty(), WorkerList)).workers
        if given.role in ("", worker.role)
        and given.node in ("", worker.node)
        and may_use(worker, user, via_peer=call.caller.via_peer or worker.node != call.node)
    ]
    names = ("handle", "role", "runner", "state", "running", "queued", "labels")
    left_out = len(usable) - MAX_LISTED_WORKERS
    return as_json(
        workers=[fields_of(worker, *names) for worker in usable[:MAX_LISTED_WORKERS]],
        more=f"{left_out} more: name a role or a node." if left_out > 0 else "",
    )


class WhichTasks(Arguments):
    task_id: str = ""
    """One task. Leave it out for all, newest first."""
    plan_id: str = ""
    """In place of `task_id`: the tasks of this plan."""
    open_only: bool = False
    """Leave out the tasks that have ended."""
    page_token: str = ""
    """`next_page_token` of the last answer."""


@tool(read_only=True)
async def task_status(call: Call, given: WhichTasks) -> str:
    """Show how one task stands, or all that you sent. Do not poll with this: use wait_for_tasks."""
    if given.task_id:
        return as_json(**standing(await call.ask("GetTask", GetTaskRequest(task_id=given.task_id), Task)))
    request = ListTasksRequest(
        parent_id=call.turn.task_id if call.turn and not given.plan_id else "",
        plan_id=given.plan_id,
        states=["open"] if given.open_only else [],
        page_size=MAX_LISTED_TASKS,
        page_token=given.page_token,
    )
    page = await call.ask("ListTasks", request, TaskPage)
    missing = {"unreachable": list(page.unreachable)} if page.unreachable else {}
    return as_json(tasks=[standing(task) for task in page.tasks], next_page_token=page.next_page_token, **missing)


class WhichPage(Arguments):
    task_id: str
    offset: int = Field(default=0, ge=0, le=MAX_UINT32)
    """In characters. Each page names the offset of the next."""
    attempt: int = Field(default=0, ge=0, le=MAX_UINT32)
    """For a task that was retried: the attempt whose report to read. 0 is the current one."""


@tool(read_only=True)
async def read_report(call: Call, given: WhichPage) -> str:
    """Read one page of a task's whole report, when its handoff is not enough."""
    request = ReadOutputRequest(task_id=given.task_id, offset=given.offset, attempt=given.attempt)
    page = await call.ask("ReadOutput", request, OutputPage)
    if page.next_offset < page.total_chars:
        rest = f"The next page is at offset {page.next_offset}."
    else:
        rest = "This is the last page." if page.done else "The task has not ended. Do not poll: use wait_for_tasks."
    span = f"characters {page.next_offset - len(page.text)} to {page.next_offset} of {page.total_chars}"
    # Covey's own words all come first, so that a report cannot pose as them.
    return f"{OBSERVED}\nReport of {page.task_id}, {span}. {rest} All below is the worker's text.\n\n{page.text}"
