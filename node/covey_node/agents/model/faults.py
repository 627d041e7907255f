"""Sorts what a provider can answer with by what is to be done about it."""

import random
import re
from dataclasses import dataclass
from enum import Enum, auto

from pydantic_ai import exceptions as ai

# The numbers and statuses are those of OpenAI's and Anthropic's own clients.
_FIRST_DELAY_S, _LONGEST_DELAY_S, _LONGEST_ASKED_DELAY_S = 0.5, 8.0, 120.0
_PASSING_STATUSES = (408, 409, 429)
# Wordings that pydantic-ai does not know: llama.cpp's, LM Studio's, vLLM's and Anthropic's second one.
_OVERFLOW = re.compile(
    r"exceed\w* (the )?(available |model's )?context|context (size|length|window) (has been |is )?exceeded"
    r"|exceed_context_size|context length of only|longer than the maximum model length|(prompt|input) is too long",
    re.IGNORECASE,
)


class Kind(Enum):
    OVERFLOW = auto()
    PASSING = auto()
    LASTING = auto()


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    text: str
    asked_delay_s: float | None = None

    def delay_s(self, retries_made: int) -> float:
        backoff_s = min(_FIRST_DELAY_S * 2.0**retries_made, _LONGEST_DELAY_S)
        return self.asked_delay_s or backoff_s * random.uniform(0.75, 1)


def fault_of(error: Exception) -> Fault:
    """The text is the provider's, and may quote the key."""
    if not isinstance(error, ai.ModelAPIError):
        return Fault(Kind.LASTING, f"its answer could not be used ({type(error).__name__}: {error})")
    status, headers = (error.status_code, error.headers or {}) if isinstance(error, ai.ModelHTTPError) else (0, {})
    text = f"HTTP {status}: {_message(error.body)}" if status else error.message
    if isinstance(error, ai.ModelContextWindowExceededError) or status == 413:
        return Fault(Kind.OVERFLOW, text)
    if status != 429 and _OVERFLOW.search(f"{text} {error.provider_error_type}"):
        return Fault(Kind.OVERFLOW, text)
    if isinstance(error, ai.ModelConnectionError):
        return Fault(Kind.PASSING, f"it could not be reached, or broke off ({text})")
    # An empty account is a 429 too, and no wait mends it.
    if isinstance(error, ai.ModelQuotaExceededError) or headers.get("x-should-retry") == "false":
        return Fault(Kind.LASTING, text)
    if (error.retry_after or 0) > _LONGEST_ASKED_DELAY_S:
        return Fault(Kind.LASTING, f"it asks for a wait of {error.retry_after:,.0f} s ({text})")
    passing = (
        status in _PASSING_STATUSES
        or status >= 500
        or headers.get("x-should-retry") == "true"
        or isinstance(error, ai.ModelEmptyResponseError)
        or (error.in_stream and not status)
    )
    return Fault(Kind.PASSING if passing else Kind.LASTING, text, error.retry_after)


def _message(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body)
