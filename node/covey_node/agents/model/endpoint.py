"""One request to one model's server, through pydantic-ai."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import cast

import httpx
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelConnectionError, ModelContextWindowExceededError, ModelHTTPError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings as RequestSettings
from pydantic_ai.tools import ToolDefinition

from covey_node.agents.model.clients import connect
from covey_node.agents.model.replaying import replayed
from covey_node.agents.model.settings import Effort, ModelSettings
from covey_node.workers.turn import Tool

# A machine that is switched off says nothing, and its fallback should not wait as for a slow answer.
_CONNECT_TIMEOUT_S = 10
_FULL_CONTEXT = ("model_context_window_exceeded", "model_length")
_OWN_WORDS: dict[str, ai.FinishReason] = {
    **dict.fromkeys(("stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"), "stop"),
    **dict.fromkeys(("tool_call", "tool_calls", "tool_use"), "tool_call"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
}
# What a server answers on a path that it does not have.
_NO_SUCH_PATH = (404, 405, 501)
_NAMES_RESPONSES = re.compile(r"/responses|responses api", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Question:
    instructions: str
    messages: Sequence[ai.ModelMessage]
    tools: Sequence[Tool] = ()
    effort: Effort | None = None


class Endpoint:
    """Make it in a thread: a provider's client takes a second to import."""

    def __init__(self, name: str, settings: ModelSettings, key: str) -> None:
        self.name, self.settings = name, settings
        self._apis, self.close = connect(name, settings, key)
        known_tokens = self._apis[0].context_window  # Always read: it loads a table that each answer needs.
        self.context_tokens = settings.context_tokens or known_tokens or 0

    async def request(self, question: Question, on_text: Callable[[str], Awaitable[None]]) -> ai.ModelResponse:
        model, *others = self._apis
        try:
            return await self._request(model, question, on_text)
        except ModelHTTPError as refusal:
            if not (others and _wants_the_other_api(model, refusal)):
                raise
        self._apis = others
        return await self._request(others[0], question, on_text)

    async def _request(
        self, model: Model, question: Question, on_text: Callable[[str], Awaitable[None]]
    ) -> ai.ModelResponse:
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=dict(tool.parameters),
                    strict=False,
                )
                for tool in question.tools
            ],
            instruction_parts=[ai.InstructionPart(question.instructions)] if question.instructions else [],
        )
        async with model_request_stream(
            model,
            replayed(question.messages, model.base_url),
            model_settings=self._request_settings(question),
            model_request_parameters=parameters,
            instrument=False,
        ) as stream:
            async for event in stream:
                match event:
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=text))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                    ):
                        await on_text(text)
            response = stream.get()
        _require_whole(self.name, response)
        return response

    def _request_settings(self, question: Question) -> RequestSettings:
        own, effort = self.settings, question.effort or self.settings.reasoning_effort
        request = RequestSettings(timeout=httpx.Timeout(own.timeout_s, connect=min(own.timeout_s, _CONNECT_TIMEOUT_S)))
        if question.tools and own.provider == "anthropic" and not own.base_url:
            # An agent sends its whole history again with each request, and Anthropic caches only when asked.
            request["cache"] = True
        if own.max_output_tokens:
            request["max_tokens"] = own.max_output_tokens
        if own.temperature is not None:
            request["temperature"] = own.temperature
        if effort and own.provider == "anthropic":
            request["thinking"] = effort
        elif effort:
            # `thinking` would be dropped for each model that pydantic-ai has not heard of.
            request.update(cast(RequestSettings, {"openai_reasoning_effort": effort}))
        return request


def _wants_the_other_api(tried: Model, refusal: ModelHTTPError) -> bool:
    """Such a refusal comes before any word of an answer. Chat completions are left only on the server's word."""
    from pydantic_ai.models.openai import OpenAIResponsesModel

    if refusal.status_code in _NO_SUCH_PATH and isinstance(tried, OpenAIResponsesModel):
        return True
    return refusal.status_code in (400, *_NO_SUCH_PATH) and bool(_NAMES_RESPONSES.search(str(refusal.body)))


def _require_whole(name: str, response: ai.ModelResponse) -> None:
    """Servers have their own words for why an answer ended. One that is not known to be a good end is none."""
    own_word = str((response.provider_details or {}).get("finish_reason") or "").lower()
    if own_word in _FULL_CONTEXT:
        raise ModelContextWindowExceededError(name, "the answer filled the context")
    response.finish_reason = response.finish_reason or _OWN_WORDS.get(own_word)
    if response.finish_reason in (None, "error"):
        how = f"the server ended the answer with {own_word!r}" if own_word else "the stream ended before the answer did"
        raise ModelConnectionError(name, how)
