"""What an agent says and asks during a prompt: its report, its usage and its requests for permission."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from acp import schema

from covey.v1.task_pb2 import Task
from covey_node.workers.turn import ActiveTurn

Permits = Callable[[str], Awaitable[bool]]

_CALLS_REMEMBERED = 32
_MOST_TOKENS = 2**32 - 1
_Call = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class Listener:
    """The client that the SDK calls. It offers no files and no terminal: the agent's own are in its sandbox."""

    def __init__(self, turn: ActiveTurn, permits: Permits) -> None:
        self._turn, self._permits = turn, permits
        self._session_id: str | None = None
        self._asking: set[asyncio.Future[bool]] = set()
        # A request may name its tool call by id alone.
        self._calls: dict[str, tuple[str, str]] = {}
        self._message_id: str | None = None
        self._mid_line = self._message_ended = self._refusing = False

    def begin(self, session_id: str) -> None:
        self._session_id = session_id

    def withdraw_requests(self) -> None:
        """Answers all open and later requests as cancelled, as the protocol demands of a stop."""
        self._refusing = True
        for asking in self._asking:
            asking.cancel()

    async def on_update(self, notification: schema.SessionNotification) -> None:
        if notification.session_id != self._session_id:
            return
        match update := notification.update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                await self._write(text, update.message_id)
            case schema.ToolCallStart():
                self._message_ended = True
                self._remember(update)
                await self._turn.output.update(_count_tool_call)
            case schema.ToolCallProgress():
                self._remember(update)
            case schema.UsageUpdate(used=used, size=size):

                def record(task: Task) -> None:
                    task.usage.context_tokens, task.usage.context_limit = _fitted(used), _fitted(size)

                await self._turn.output.update(record)

    async def record_tokens(self, spent: schema.Usage) -> None:
        read = spent.input_tokens + (spent.cached_read_tokens or 0) + (spent.cached_write_tokens or 0)

        def record(task: Task) -> None:
            task.usage.input_tokens = _fitted(task.usage.input_tokens + read)
            task.usage.output_tokens = _fitted(task.usage.output_tokens + spent.output_tokens)

        await self._turn.output.update(record)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        if self._session_id is None or self._refusing:
            return _response(None)
        self._message_ended = True
        allow = _option(options, "allow_once", "allow_always")
        lasting = ["[an approval also covers later calls like it]"] if allow and allow.kind == "allow_always" else []
        text = " ".join(filter(None, [*lasting, *self._remember(tool_call)])) or "a tool call that it did not describe"
        asking = asyncio.ensure_future(self._permits(printable(text)))
        self._asking.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            self._asking.discard(asking)
            asking.cancel()
        if asking.cancelled() or self._refusing:
            return _response(None)
        return _response(allow if asking.result() else _option(options, "reject_once", "reject_always"))

    async def _write(self, text: str, message_id: str | None) -> None:
        # Messages come with no line break between them, and `RESULT:` counts only at the start of a line.
        if self._mid_line and (self._message_ended or message_id != self._message_id):
            text = "\n" + text
        self._message_id, self._message_ended, self._mid_line = message_id, False, not text.endswith("\n")
        await self._turn.write(text)

    def _remember(self, call: _Call) -> tuple[str, str]:
        """The call's title and arguments, as far as they are known by now."""
        title, arguments = self._calls.pop(call.tool_call_id, ("", ""))
        if call.raw_input:
            arguments = json.dumps(call.raw_input, ensure_ascii=False)
        elif call.locations and not arguments:
            arguments = json.dumps([location.path for location in call.locations], ensure_ascii=False)
        known = self._calls[call.tool_call_id] = (call.title or title, arguments)
        if len(self._calls) > _CALLS_REMEMBERED:
            del self._calls[next(iter(self._calls))]
        return known


def printable(text: str) -> str:
    """JSON can carry half a surrogate pair, which no record can."""
    return text.encode(errors="replace").decode()


def _option(options: Sequence[schema.PermissionOption], *kinds: str) -> schema.PermissionOption | None:
    return next((option for kind in kinds for option in options if option.kind == kind), None)


def _response(option: schema.PermissionOption | None) -> schema.RequestPermissionResponse:
    if option is None:
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
    chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
    return schema.RequestPermissionResponse(outcome=chosen)


def _count_tool_call(task: Task) -> None:
    task.usage.tool_calls += 1


def _fitted(tokens: int) -> int:
    return max(0, min(tokens, _MOST_TOKENS))
