"""A session's history, which is fit to send at every moment, whenever the node may die.

A response is stored together with an answer to each of its tool calls. That answer says `cancelled` at first,
`interrupted` from just before the call begins, and then what the tool said. So nothing is left to repair or to run.
"""

import asyncio
from collections.abc import Sequence
from typing import Self

from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from covey_node.agents.model.transcripts import Session, Transcripts

_CANCELLED = "cancelled: the turn ended before this call began, so it did nothing."
_INTERRUPTED = (
    "interrupted: the turn ended while this call ran, so it may have acted in whole or in part. "
    "Look at what it did before you think of repeating it."
)
_CUT_OFF = "[That turn ended before I had answered. I do not take it up again unless I am asked to.]"
_MESSAGE: TypeAdapter[ai.ModelMessage] = TypeAdapter(ai.ModelMessage)


class History:
    def __init__(self, transcripts: Transcripts, session: Session, messages: list[ai.ModelMessage]) -> None:
        self._transcripts, self._session = transcripts, session
        self.messages = messages
        self._asked_at: int | None = None

    @classmethod
    async def load(cls, transcripts: Transcripts, session: Session) -> Self:
        stored = await transcripts.read(session)
        return cls(transcripts, session, await asyncio.to_thread(lambda: list(map(_MESSAGE.validate_json, stored))))

    async def begin_turn(self, prompt: str) -> None:
        added: list[ai.ModelMessage] = [ai.ModelRequest([ai.UserPromptPart(prompt)])]
        if self.messages and isinstance(self.messages[-1], ai.ModelRequest):
            # Or the model would take a cancelled task's request for part of the new one.
            added.insert(0, ai.ModelResponse([ai.TextPart(_CUT_OFF)]))
        self._asked_at = len(self.messages)
        await self._put(len(self.messages), added)

    async def take_back_prompt(self) -> None:
        """For one that got no answer. In a history that has been compacted since, it stays as one that was cut off."""
        if self._asked_at is not None:
            del self.messages[self._asked_at :]
            await self._put(self._asked_at, [])

    async def add_response(self, response: ai.ModelResponse) -> list[tuple[int, ai.ToolCallPart]]:
        """Returns each tool call with the position of its answer."""
        start, calls = len(self.messages), response.tool_calls
        if not calls and not (response.text or "").strip():
            # Providers refuse a history that holds an empty message.
            response = ai.ModelResponse([ai.TextPart("[no answer]")])
        await self._put(start, [response, *(_answer(call, _CANCELLED) for call in calls)])
        return list(enumerate(calls, start + 1))

    async def begin_call(self, position: int, call: ai.ToolCallPart) -> None:
        await self._put(position, [_answer(call, _INTERRUPTED)])

    async def end_call(self, position: int, call: ai.ToolCallPart, result: str) -> None:
        await self._put(position, [_answer(call, result)])

    async def replace(self, messages: Sequence[ai.ModelMessage]) -> None:
        self.messages, self._asked_at = [], None
        await self._put(0, messages)

    async def _put(self, start: int, messages: Sequence[ai.ModelMessage]) -> None:
        self.messages[start : start + len(messages)] = messages
        await self._transcripts.write(self._session, start, list(map(_MESSAGE.dump_json, messages)), len(self.messages))


def _answer(call: ai.ToolCallPart, text: str) -> ai.ModelRequest:
    return ai.ModelRequest([ai.ToolReturnPart(call.tool_name, text, call.tool_call_id)])
