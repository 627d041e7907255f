"""Turns a message into a task."""

import contextlib

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
)
from a2a.utils.task import validate_history_length

from covey.errors import NotFound
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import ListTasksRequest, SendTaskRequest, TaskPage, TaskReply
from covey_node.api.a2a import records
from covey_node.api.a2a.asking import Asker
from covey_node.tasks import contexts

_COVER_TEXT = {records.TEXT, "text/*", "*/*", "text"}
_WORKERS_NAMED = 10


async def send(asker: Asker, request: a2a.SendMessageRequest, tenant: str) -> Task:
    message, task_id = request.message, records.task_id_of(request.message.message_id)
    _check(request)
    prompt = records.prompt_of(message)
    if message.task_id:
        context = contexts.name_of(await asker.task(message.task_id))
        raise UnsupportedOperationError(f"a task takes one message; send the next with contextId {context!r} alone")
    # A repeat may name the context that the first answer gave.
    context = "" if message.context_id == contexts.begun_by(task_id) else message.context_id
    worker = _named_worker(request, tenant) or await _implied_worker(asker, task_id, context)
    spec = TaskSpec(worker=worker, prompt=prompt, context=context, channel="a2a")
    sent = SendTaskRequest(task_id=task_id, spec=spec, trace=asker.trace)
    return (await asker.ask("SendTask", sent, TaskReply)).task


def _check(request: a2a.SendMessageRequest) -> None:
    wanted = request.configuration
    validate_history_length(wanted)
    if request.message.role != a2a.ROLE_USER:
        raise InvalidParamsError("a message to an agent has the role ROLE_USER")
    if wanted.HasField("task_push_notification_config"):
        raise PushNotificationNotSupportedError
    modes = {mode.partition(";")[0].strip().lower() for mode in wanted.accepted_output_modes}
    if modes and not modes & _COVER_TEXT:
        raise ContentTypeNotSupportedError(f"a report is {records.TEXT}, which the request does not accept")


def _named_worker(request: a2a.SendMessageRequest, tenant: str) -> str:
    given = [data.fields["worker"] for data in (request.message.metadata, request.metadata) if "worker" in data]
    if not all(value.HasField("string_value") for value in given):
        raise InvalidParamsError("`worker` in the metadata must be a string")
    named = {tenant, request.tenant, *(value.string_value for value in given)} - {""}
    if len(named) > 1:
        raise InvalidParamsError("the tenant and `worker` in the metadata name different workers")
    return named.pop() if named else ""


async def _implied_worker(asker: Asker, task_id: str, context: str) -> str:
    """A repeat must come to the same answer, even if the workers have changed since."""
    with contextlib.suppress(NotFound):
        return _handle(await asker.task(task_id))
    if (
        context
        and (page := await asker.ask("ListTasks", ListTasksRequest(context=context, page_size=1), TaskPage)).tasks
    ):
        return _handle(page.tasks[0])
    usable = [worker.handle for worker in await asker.usable_workers()]
    if len(usable) != 1:
        choice = ", ".join(usable[:_WORKERS_NAMED]) + (" and more" if len(usable) > _WORKERS_NAMED else "")
        raise InvalidParamsError(
            f"name a worker as `worker` in the message's metadata, or as the tenant: you may use {choice or 'none'}"
        )
    return usable[0]


def _handle(task: Task) -> str:
    return f"{task.worker}@{task.node}" if task.node else task.worker
