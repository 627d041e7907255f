"""One request to one model's server, through pydantic-ai."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import httpx
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelConnectionError, ModelContextWindowExceededError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings as RequestSettings
from pydantic_ai.tools import ToolDefinition

from covey_node.agents.model.replaying import replayed
from covey_node.agents.model.settings import Effort, ModelSettings
from covey_node.workers.turn import Tool

# Given no key at all, the clients would take one from the environment, whatever server they are pointed at.
_NO_KEY = "none"
# A machine that is switched off says nothing, and its fallback should not wait as for a slow answer.
_CONNECT_TIMEOUT_S = 10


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
        connect = _anthropic if settings.provider == "anthropic" else _openai
        self._model, self.close = connect(settings.model or name, settings, key or _NO_KEY)
        known_tokens = self._model.context_window  # Always read: it loads a table that each answer needs.
        self.context_tokens = settings.context_tokens or known_tokens or 0

    async def request(self, question: Question, on_text: Callable[[str], Awaitable[None]]) -> ai.ModelResponse:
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
            self._model,
            replayed(question.messages, self._model.base_url),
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
        own_word = (response.provider_details or {}).get("finish_reason")
        if own_word == "model_context_window_exceeded":
            raise ModelContextWindowExceededError(self.name, "the answer filled the context")
        if not (response.finish_reason or own_word):
            raise ModelConnectionError(self.name, "the stream ended before the answer did")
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
            request["extra_body"] = {"reasoning_effort": effort}
        return request


def _openai(model: str, settings: ModelSettings, key: str) -> tuple[Model, Callable[[], Awaitable[None]]]:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=settings.url, api_key=key, max_retries=0)
    # From OPENAI_CUSTOM_HEADERS, which is meant for another server, and can replace the key. No option turns it off.
    client._custom_headers = {}
    if settings.base_url:
        client.organization = client.project = None
    _ = client.chat.completions  # Imported at first touch, which must not be on the event loop.
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_supports_max_completion_tokens=not settings.base_url or "api.openai.com" in settings.base_url,
    )
    return OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client), profile=profile), client.close


def _anthropic(model: str, settings: ModelSettings, key: str) -> tuple[Model, Callable[[], Awaitable[None]]]:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(base_url=settings.url, api_key=key, max_retries=0)
    client._custom_headers = {}
    _ = client.beta.messages
    return AnthropicModel(model, provider=AnthropicProvider(anthropic_client=client)), client.close
