"""Answers each A2A request from the operations, and so with Covey's own tasks and user rules."""

import contextlib
import logging
import re
from collections.abc import AsyncGenerator, Iterator
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils.task import validate_history_length
from google.protobuf.message import Message

from covey.errors import CoveyError
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import AttemptRequest, ReadOutputRequest, TaskReply, WaitTaskRequest
from covey.words import ENDINGS
from covey_node.api.a2a import checking, listing, records, refusals, sending
from covey_node.api.a2a.asking import Asker
from covey_node.api.a2a.cards import Cards

log = logging.getLogger(__name__)

ASKER, REFUSAL = "covey_asker", "covey_refusal"

_CANCEL_WAIT_S = 3
_VERSION = re.compile(r"1\.0(\.\d+)?")
# At four bytes each, this stays within the 4 MB that a gRPC client takes in one message.
_FIRST_EVENT_CHARS = 900_000


class Handler(RequestHandler):
    def __init__(self, cards: Cards) -> None:
        self._cards = cards

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _answering(params, context) as asker:
            task = await sending.send(asker, params, context.tenant)
            while not (params.configuration.return_immediately or task.state in ENDINGS):
                reply = await asker.ask("WaitTask", WaitTaskRequest(task_id=task.task_id), TaskReply)
                task = reply.task
                # A turn may not block. Its task is resumed when this one has ended.
                if reply.wait_registered:
                    break
            return await _whole(asker, task.task_id, params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _answering(params, context) as asker:
            task = await sending.send(asker, params, context.tenant)
            if task.state in ENDINGS:
                yield await _whole(asker, task.task_id, params.configuration)
                return
            async for event in _follow(asker, task):
                yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _answering(params, context) as asker:
            task = await asker.task(params.id)
            if task.state in ENDINGS:
                raise errors.UnsupportedOperationError(f"{task.task_id} has ended; GetTask returns it")
            async for event in _follow(asker, task):
                yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _answering(params, context) as asker:
            validate_history_length(params)
            return await _whole(asker, params.id, params)

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        with _answering(params, context) as asker:
            return await listing.page(asker, params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _answering(params, context) as asker:
            task = await asker.task(params.id)
            task = await asker.ask("CancelTask", AttemptRequest(task_id=task.task_id, attempt=task.attempt), Task)
            if task.state not in ENDINGS and asker.caller.turn_of is None:
                waiting = WaitTaskRequest(task_id=task.task_id, timeout_s=_CANCEL_WAIT_S)
                task = (await asker.ask("WaitTask", waiting, TaskReply)).task
            if task.state in ENDINGS and records.state_of(task) != a2a.TASK_STATE_CANCELED:
                raise errors.TaskNotCancelableError(f"{task.task_id} has ended as {task.state}")
            return records.task_record(task, await asker.report(task))

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> a2a.AgentCard:
        with _answering(params, context) as asker:
            return await self._cards.extended(asker, context.tenant)

    async def _no_push(self, params: Message, context: ServerCallContext) -> NoReturn:
        _check_version(context)
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push


async def _whole(asker: Asker, task_id: str, wanted: a2a.GetTaskRequest | a2a.SendMessageConfiguration) -> a2a.Task:
    with_history = wanted.history_length > 0 or not wanted.HasField("history_length")
    while True:
        task = await asker.task(task_id, with_prompt=with_history)
        # It falls short only if a retry has begun a new report meanwhile.
        report = await asker.report(task)
        if len(report) >= task.report_chars or (await asker.task(task_id)).attempt == task.attempt:
            return records.task_record(task, report)


async def _follow(asker: Asker, task: Task) -> AsyncGenerator[Event]:
    """The task as it stands, its report from the start in place of that one's, and each change up to its ending."""
    yield records.task_record(task, await asker.report(task, _FIRST_EVENT_CHARS))
    offset, attempt = 0, task.attempt
    while True:
        page = await asker.page(
            ReadOutputRequest(task_id=task.task_id, offset=offset, wait=True, seen_state=task.state)
        )
        # This also keeps from a user who was removed during the wait what came after it.
        now = await asker.task(task.task_id)
        if page.attempt != attempt or now.attempt != attempt:
            offset, attempt = 0, now.attempt
            continue
        # An ending is told only after the last of the report.
        if now.state != task.state and now.state not in ENDINGS:
            yield records.status_event(task := now)
        if page.text or (page.done and offset):
            yield records.report_event(task, page.text, append=offset > 0, last=page.done and page.state in ENDINGS)
        offset = page.next_offset
        if page.done and page.state in ENDINGS:
            yield records.status_event(now)
        # For a turn, which may not block, the stream ends with the text that there is.
        if page.done:
            return


@contextlib.contextmanager
def _answering(request: Message, context: ServerCallContext) -> Iterator[Asker]:
    try:
        _check_version(context)
        checking.require_well_formed(request)
        yield context.state[ASKER]
    except errors.A2AError:
        raise
    except CoveyError as error:
        context.state[REFUSAL] = refusal = refusals.translated(error)
        raise refusal from None
    except Exception:
        log.exception("An A2A %s failed", type(request).__name__)
        raise errors.InternalError("the node met a fault of its own") from None


def _check_version(context: ServerCallContext) -> None:
    """The SDK checks the major number alone, and over gRPC nothing."""
    if not _VERSION.fullmatch(asked := context.state[ASKER].headers.get("a2a-version", "")):
        named = f"is {asked[:40]!r}" if asked else "is missing, which means 0.3"
        raise errors.VersionNotSupportedError(f"A2A-Version {named}; this node serves 1.0")
