"""Makes pydantic-ai's models on the providers' own clients, with nothing taken from the environment."""

from collections.abc import Awaitable, Callable

from pydantic_ai.models import Model

from covey_node.agents.model.settings import Api, ModelSettings

# Given no key at all, the clients would take one from the environment, whatever server they are pointed at.
_NO_KEY = "none"

Close = Callable[[], Awaitable[None]]


def connect(name: str, settings: ModelSettings, key: str) -> tuple[list[Model], Close]:
    """The model on each API that it may have, the likeliest first."""
    make = _anthropic if settings.provider == "anthropic" else _openai
    return make(settings.model or name, settings, key or _NO_KEY)


def _openai(model: str, settings: ModelSettings, key: str) -> tuple[list[Model], Close]:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=settings.url, api_key=key, max_retries=0)
    # From OPENAI_CUSTOM_HEADERS, which is meant for another server, and can replace the key. No option turns it off.
    client._custom_headers = {}
    if settings.base_url:
        client.organization = client.project = None
    _ = client.chat.completions, client.responses  # Imported at first touch, which must not be on the event loop.
    provider = OpenAIProvider(openai_client=client)
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_supports_max_completion_tokens=settings.at_openai,
        # A gateway may translate, so only the server can say.
        openai_chat_function_tools_require_reasoning_off=False,
    )
    # This API would keep each request for a month, and chat completions keep none.
    unstored = OpenAIResponsesModelSettings(openai_store=False)
    by_api: dict[Api, Model] = {
        "chat": OpenAIChatModel(model, provider=provider, profile=profile),
        "responses": OpenAIResponsesModel(model, provider=provider, settings=unstored),
    }
    if settings.api:
        return [by_api[settings.api]], client.close
    no_tools_in_chat = (provider.model_profile(model) or {}).get("openai_chat_function_tools_require_reasoning_off")
    if settings.at_openai or no_tools_in_chat or settings.base_url.rstrip("/").endswith("/responses"):
        return [by_api["responses"], by_api["chat"]], client.close
    return [by_api["chat"], by_api["responses"]], client.close


def _anthropic(model: str, settings: ModelSettings, key: str) -> tuple[list[Model], Close]:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(base_url=settings.url, api_key=key, max_retries=0)
    client._custom_headers = {}
    _ = client.beta.messages
    return [AnthropicModel(model, provider=AnthropicProvider(anthropic_client=client))], client.close
