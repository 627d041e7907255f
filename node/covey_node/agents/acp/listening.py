"""What an agent says and asks during a prompt: its report, its usage and its requests for permission."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from covey.v1.task_pb2 import Task
from covey_node.agents.acp import faults
from covey_node.agents.acp.calls import Call, Calls, described, is_mesh_tool
from covey_node.workers.output import Output
from covey_node.workers.turn import TurnFailed

Permits = Callable[[str], Awaitable[bool]]

_MOST_TOKENS = 2**32 - 1


class Listener:
    """With no `output`, as for a probe, nothing is recorded."""

    def __init__(self, output: Output | None, permits: Permits) -> None:
        self._output, self._permits = output, permits
        self._session_id: str | None = None
        self._asking: set[asyncio.Future[bool]] = set()
        self._calls = Calls()
        self._message_id: object = None
        self._mid_line = self._message_ended = False
        self._refusing = True
        # Tool calls and requests for permission, over all prompts.
        self.actions = 0
        self.has_written = False
        # Claude also says its error as a message. In the report, that would make a turn that did nothing look begun.
        self._held: tuple[str, object] | None = None
        # These three are about the latest prompt.
        self.has_spoken = self.silenced_by_denial = False
        self.failure: TurnFailed | None = None

    def begin(self, session_id: str) -> None:
        self._session_id, self._message_ended, self._refusing = session_id, True, False
        self.has_spoken, self.silenced_by_denial, self.failure, self._held = False, False, None, None

    async def write_held(self) -> None:
        """For words like an error that have turned out to be the model's own."""
        if held := self._held:
            self._held = None
            await self._write(*held)

    def withdraw_requests(self) -> None:
        """Answers all requests as cancelled until the next prompt, as the protocol demands of a stop."""
        self._refusing = True
        for asking in self._asking:
            asking.cancel()

    async def on_update(self, session_id: object, update: dict[str, Any]) -> None:
        if session_id != self._session_id:
            return
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}} if text:
                is_first, self.has_spoken, self.silenced_by_denial = not self.has_spoken, True, False
                await self.write_held()
                if is_first and faults.may_be_an_error(text):
                    self._held = text, update.get("messageId")
                else:
                    await self._write(text, update.get("messageId"))
            case {"sessionUpdate": "tool_call"}:
                await self.write_held()
                self._note_action()
                self._calls.merged(update)
                await self._record(_count_tool_call)
            case {"sessionUpdate": "tool_call_update"}:
                self._calls.merged(update)
            case {"sessionUpdate": "session_info_update", "_meta": meta}:
                self.failure = faults.in_meta(meta) or self.failure
            case {"sessionUpdate": "usage_update", "used": int(used), "size": int(size)}:

                def record(task: Task) -> None:
                    task.usage.context_tokens, task.usage.context_limit = _fitted(used), _fitted(size)

                await self._record(record)

    async def record_tokens(self, usage: object) -> None:
        """Some agents count cached tokens in `inputTokens` and some do not, but all count them once in the total."""
        match usage:
            case {"totalTokens": int(total), "outputTokens": int(written)}:

                def record(task: Task) -> None:
                    task.usage.input_tokens = _fitted(task.usage.input_tokens + max(total - written, 0))
                    task.usage.output_tokens = _fitted(task.usage.output_tokens + written)

                await self._record(record)

    async def request_permission(self, tool_call: Call, options: list[Any]) -> dict[str, Any]:
        if self._refusing:
            return _response(None)
        await self.write_held()
        self._note_action()
        call, allow = self._calls.merged(tool_call), _option(options, "allow_once", "allow_always")
        # The worker's role and `tools` decide which of them it has, and each acts only for the task's user.
        if is_mesh_tool(call):
            return _response(allow)
        asking = asyncio.ensure_future(self._ask(call, lasting=bool(allow and allow["kind"] == "allow_always")))
        self._asking.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            self._asking.discard(asking)
            asking.cancel()
        if asking.cancelled() or self._refusing:
            return _response(None)
        if asking.result():
            return _response(allow)
        self.silenced_by_denial = True
        return _response(_option(options, "reject_once", "reject_always"))

    def _note_action(self) -> None:
        self._message_ended, self.actions = True, self.actions + 1
        if self._output:
            self._output.reader.void_result()

    async def _ask(self, call: Call, *, lasting: bool) -> bool:
        text = printable(await asyncio.to_thread(described, call))
        return await self._permits(f"[an approval also covers later calls like it] {text}" if lasting else text)

    async def _write(self, text: str, message_id: object) -> None:
        # Messages come with no line break between them, and `RESULT:` counts only at the start of a line.
        if self._mid_line and (self._message_ended or message_id != self._message_id):
            text = "\n" + text
        self._message_id, self._message_ended, self._mid_line = message_id, False, not text.endswith("\n")
        self.has_written = True
        if self._output:
            await self._output.write(text)

    async def _record(self, change: Callable[[Task], None]) -> None:
        if self._output:
            await self._output.update(change)


def printable(text: str) -> str:
    """JSON can carry half a surrogate pair, which no record can."""
    return text.encode(errors="replace").decode()


def _option(options: list[Any], *kinds: str) -> dict[str, Any] | None:
    offered = [option for option in options if isinstance(option, dict) and "optionId" in option]
    return next((option for kind in kinds for option in offered if option.get("kind") == kind), None)


def _response(option: dict[str, Any] | None) -> dict[str, Any]:
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]} if option else {"outcome": "cancelled"}}


def _count_tool_call(task: Task) -> None:
    task.usage.tool_calls += 1


def _fitted(tokens: int) -> int:
    return max(0, min(tokens, _MOST_TOKENS))
