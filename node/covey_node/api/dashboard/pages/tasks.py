"""The list of tasks, and all that a user does to one."""

import re

from aiohttp import web

from covey.errors import InvalidArgument
from covey.v1 import task_service_pb2 as wire
from covey.v1.approval_pb2 import ApprovalRequest
from covey.v1.task_pb2 import Task, TaskSpec
from covey_node.api.dashboard.paging import listing
from covey_node.api.dashboard.rendering import url
from covey_node.api.dashboard.visit import Form, Visit


async def tasks(visit: Visit) -> web.Response:
    query = visit.query
    request = wire.ListTasksRequest(
        states=query.word("state").split(),
        worker=query.word("worker"),
        node=query.word("node"),
        parent_id=query.word("parent"),
        plan_id=query.word("plan"),
    )
    found = await listing(visit, "ListTasks", request, "tasks")
    return await visit.page("tasks.html", found=found, workers=await visit.workers())


async def send_form(visit: Visit) -> web.Response:
    workers = [worker for worker in await visit.workers() if visit.may_use(worker)]
    return await visit.page("send.html", workers=workers, roles=sorted({worker.role for worker in workers} - {""}))


async def send(visit: Visit, form: Form) -> str:
    spec = TaskSpec(
        worker=form.word("worker"),
        prompt=form.text("prompt"),
        follows=form.text("follows"),
        timeout_s=form.number("timeout_s"),
        after=re.findall(r"[^\s,]+", form.text("after")),
        priority=form.number("priority", signed=True),
        type=form.word("type"),
        due=form.word("due"),
    )
    # The form's own key makes a second click the same task.
    request = wire.SendTaskRequest(task_id=form.word("task_id") or form.word("key"), spec=spec)
    return url("task", id=(await visit.call("SendTask", request, wire.TaskReply)).task.task_id)


async def cancel(visit: Visit, form: Form) -> None:
    await visit.call("CancelTask", _attempt(form), Task)


async def retry(visit: Visit, form: Form) -> None:
    await visit.call("RetryTask", _attempt(form), Task)


async def move(visit: Visit, form: Form) -> None:
    request = _attempt(form)
    request.on, request.abandon = form.word("on"), bool(form.word("abandon"))
    if not request.on:
        raise InvalidArgument("a move needs a worker")
    await visit.call("RetryTask", request, Task)


async def waive(visit: Visit, form: Form) -> None:
    await visit.call("WaiveTask", wire.TaskRequest(task_id=form.text("id"), attempt=form.number("attempt")), Task)


async def approve(visit: Visit, form: Form) -> None:
    await visit.call("ApproveTask", _request(form), Task)


async def deny(visit: Visit, form: Form) -> None:
    await visit.call("DenyTask", _request(form), Task)


def _attempt(form: Form) -> wire.AttemptRequest:
    return wire.AttemptRequest(task_id=form.text("id"), attempt=form.number("attempt"))


def _request(form: Form) -> ApprovalRequest:
    return ApprovalRequest(task_id=form.text("id"), request_id=form.text("request"), comment=form.text("comment"))


PAGES = {"tasks": tasks, "send": send_form}
ACTIONS = {f"task/{action.__name__}": action for action in (send, cancel, retry, move, waive, approve, deny)}
