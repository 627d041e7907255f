"""Puts a history in a form that a server takes, whichever models have added to it.

A provider refuses the whole request over one entry that it dislikes, and so every later turn of that session.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import messages as ai

from covey_node.agents.model.compaction import is_prompt

_MAX_NAME_CHARS = 64


def replayed(messages: Sequence[ai.ModelMessage], server_url: str | None) -> list[ai.ModelMessage]:
    sent: list[ai.ModelMessage] = []
    calls: list[ai.ToolCallPart] = []
    prompt_at = max((at for at, message in enumerate(messages) if is_prompt(message)), default=0)
    for position, message in enumerate(messages):
        if isinstance(message, ai.ModelResponse):
            if message.provider_name == "openai" and (position < prompt_at or message.provider_url != server_url):
                message = _unsealed(message)
            sent.append(response := _response(message, position, foreign=message.provider_url != server_url))
            calls = response.tool_calls
            continue
        # The history keeps each call's answer apart, in the calls' order, and providers want them together.
        parts = [_answer(part, calls.pop(0)) if isinstance(part, ai.ToolReturnPart) else part for part in message.parts]
        if sent and isinstance(last := sent[-1], ai.ModelRequest):
            sent[-1] = replace(last, parts=[*last.parts, *parts])
        else:
            sent.append(replace(message, parts=parts))
    return sent


def _unsealed(response: ai.ModelResponse) -> ai.ModelResponse:
    """OpenAI's sealed reasoning opens only for the account that got it, and an item's id demands its reasoning.

    The model needs it only until it has answered, and the key may be another by the next turn.
    """
    parts = [copy.copy(part) for part in response.parts if not (isinstance(part, ai.ThinkingPart) and part.signature)]
    for part in parts:
        if isinstance(part, ai.TextPart | ai.ToolCallPart):
            part.id = None
    return replace(response, parts=parts)


def _response(response: ai.ModelResponse, position: int, *, foreign: bool) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            position += 1
            # Servers have their own rules for ids, and some repeat them. A server may need its own back, though.
            call_id = f"c{position:08d}" if foreign else part.tool_call_id
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.tool_name)[:_MAX_NAME_CHARS] or "_"
            parts.append(renamed := copy.copy(part))
            renamed.tool_name, renamed.tool_call_id = name, call_id
        elif not isinstance(part, ai.TextPart) or part.content.strip():
            parts.append(part)
    return replace(response, parts=parts)


def _answer(answer: ai.ToolReturnPart, call: ai.ToolCallPart) -> ai.ToolReturnPart:
    return replace(answer, tool_name=call.tool_name, tool_call_id=call.tool_call_id)
