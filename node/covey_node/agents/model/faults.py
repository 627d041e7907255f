"""Sorts what a provider can answer with by what is to be done about it."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from pydantic_ai import exceptions as ai

# The statuses are those of OpenAI's and Anthropic's own clients.
_PASSING_STATUSES = (408, 409)
_BUSY_STATUSES = (429, 503, 529)
# Wordings that pydantic-ai does not know: llama.cpp's, LM Studio's, vLLM's and Anthropic's second one.
_OVERFLOW = re.compile(
    r"exceed\w* (the )?(available |model's )?context|context (size|length|window) (has been |is )?exceeded"
    r"|exceed_context_size|context length of only|longer than the maximum model length|(prompt|input) is too long",
    re.IGNORECASE,
)
# OpenRouter's and Groq's limits for a day, and the plans of Ollama and OpenAI.
_SPENT = re.compile(r"per.day|usage limit", re.IGNORECASE)
# A 429 that asks for a longer wait is not waited out in a turn, behind which other tasks would stand.
_LONGEST_RATE_LIMIT_S = 600


class Kind(Enum):
    OVERFLOW = auto()
    # For the server, its proxy or the account's plan, whatever the model's context.
    TOO_LARGE = auto()
    # The server has said that it will take the request later.
    BUSY = auto()
    PASSING = auto()
    # The account's limit is reached, or its key is refused.
    SPENT = auto()
    NO_LOGIN = auto()
    LASTING = auto()


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    text: str
    asked_delay_s: float | None = None


def fault_of(error: Exception) -> Fault:
    """The text is the provider's, and may quote the key."""
    if not isinstance(error, ai.ModelAPIError):
        return Fault(Kind.LASTING, f"its answer could not be used ({type(error).__name__}: {error})")
    status, headers = (error.status_code, error.headers or {}) if isinstance(error, ai.ModelHTTPError) else (0, {})
    text = f"HTTP {status}: {_message(error.body)}" if status else error.message
    # OpenAI's 429 for a request that alone passes the tokens of a minute never passes.
    if status == 413 or (status == 429 and "request too large" in text.lower()):
        return Fault(Kind.TOO_LARGE, text)
    if isinstance(error, ai.ModelContextWindowExceededError):
        return Fault(Kind.OVERFLOW, text)
    if status != 429 and _OVERFLOW.search(f"{text} {error.provider_error_type}"):
        return Fault(Kind.OVERFLOW, text)
    if isinstance(error, ai.ModelConnectionError):
        return Fault(Kind.PASSING, f"it could not be reached, or broke off ({text})")
    # An empty account is a 429 too, and no short wait mends it.
    if isinstance(error, ai.ModelQuotaExceededError) or (status == 429 and _is_a_usage_limit(error, text)):
        return Fault(Kind.SPENT, text, error.retry_after)
    if isinstance(error, ai.ModelAuthenticationError):
        return Fault(Kind.NO_LOGIN, text)
    if headers.get("x-should-retry") == "false":
        return Fault(Kind.LASTING, text)
    if status in _BUSY_STATUSES or isinstance(error, ai.ModelRateLimitError | ai.ModelOverloadedError):
        return Fault(Kind.BUSY, text, error.retry_after)
    passing = (
        status in _PASSING_STATUSES
        or status >= 500
        or headers.get("x-should-retry") == "true"
        or isinstance(error, ai.ModelEmptyResponseError)
        or (error.in_stream and not status)
    )
    return Fault(Kind.PASSING if passing else Kind.LASTING, text, error.retry_after)


def _is_a_usage_limit(error: ai.ModelAPIError, text: str) -> bool:
    return (error.retry_after or 0) > _LONGEST_RATE_LIMIT_S or bool(_SPENT.search(text))


def _message(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body)
