"""Sorts what an agent says went wrong by what is to be done about it."""

import json
import re
import time
from typing import Any

from covey import lapses
from covey_node.agents.resets import reset_in
from covey_node.workers.turn import CannotWork, TurnFailed

NOT_LOGGED_IN = lapses.NOT_LOGGED_IN
AGENT_ERROR = "agent_error"
# Without this Codex sends a provider's error as its answer, and ends the turn as usual.
TYPED_FAILURES = {"jetbrains": {"air": {"version": 1, "capabilities": ["sessionFailure"]}}}

_AUTH_REQUIRED = (-32000, 401)
_MOST_CHARS, _LONGEST_ERROR_CHARS = 4000, 1000
# Most agents pass on no status, only the provider's words.
_PASSING = re.compile(
    r"\b(?:429|50[0234]|529)\b|overloaded|rate.?limit|too many requests|at capacity|high demand|resource.exhausted"
    r"|(?:temporarily|service) unavailable|(?:retry|try again) (?:in|later)|temporarily limiting"
    r"|connection error|ECONNRESET|stream disconnected",
    re.IGNORECASE,
)
# An empty account is a 429 too. A limit for the minute may point to billing as well, but says when to retry.
_SPENT = re.compile(
    r"(?<!not your )usage limit|credit balance|insufficient.(?:quota|credits|balance)|billing_error|spend(?:ing)? cap"
    r"|\b(?:daily|weekly|monthly)\b.{0,20}(?:limit|quota)|per.?day|exceeded your current quota(?!.*retry in)"
    r"|\byou.(?:ve (?:hit|reached) your (?!rate).{0,30}limit|re out of (?:extra )?usage)|limit reached . resets"
    r"|quota will reset after \d+[hm](?!s)",
    re.IGNORECASE | re.DOTALL,
)
# Gemini and opencode give a bad key no code of its own.
_BAD_KEY = re.compile(
    r"API_KEY_INVALID|(?:invalid|incorrect) (?:x-)?api.key|api key (?:not valid|expired|is (?:missing|invalid))"
    r"|ProviderAuthError|token refresh failed: 40[01]|invalid_grant|(?:oauth|authentication) token (?:has|is) expired",
    re.IGNORECASE,
)
_SAID_ERROR = re.compile(r"^(?:API Error|Failed to authenticate)|run /login", re.IGNORECASE)
_RETRY_SOON = re.compile(r"(?:retry|try again) in [\d.]+ ?m?s", re.IGNORECASE)
_QUOTA_EXCEEDED = -32003
_CUT_OFF = "max_output_tokens"


class PassingFault(TurnFailed):
    """The provider is busy or down, and the same request may well work later."""


def of_error(method: str, code: object, message: str, data: object) -> TurnFailed:
    """Gemini gives the provider's HTTP status as the code, and 500 for any error that has none."""
    said = (f"{message} {json.dumps(data, ensure_ascii=False)}" if data else message)[:_MOST_CHARS]
    if code in _AUTH_REQUIRED or _BAD_KEY.search(said):
        return _not_logged_in(said)
    reason = f"the agent refused {method}: {said}"
    if code in (_QUOTA_EXCEEDED, 402) or _tells_of_a_limit(said):
        return _at_its_limit(message or said, said)
    if method != "session/prompt" or code in (400, 403, 404, 413):
        return TurnFailed(AGENT_ERROR, reason)
    return _sorted(reason, passing=code in (429, 502, 503, 504, 529))


def in_meta(meta: Any) -> TurnFailed | None:
    match meta:
        case {"jetbrains": {"air": {"sessionFailure": {"severity": "error"} as failure}}}:
            said = " ".join(str(failure[key]) for key in ("title", "details") if failure.get(key))[:_MOST_CHARS]
        case _:
            return None
    reason = f"the agent failed: {said}"
    match failure:
        case {"category": "access"}:
            return _not_logged_in(said)
        case {"category": "limit", "actions": []}:
            return _at_its_limit(said, said)
        case _ if _tells_of_a_limit(said):
            return _at_its_limit(said, said)
        case {"actions": [*actions]} if "retry" in actions:
            return _sorted(reason, passing=failure.get("category") == "limit")
    return TurnFailed(AGENT_ERROR, reason)


def _tells_of_a_limit(said: str) -> bool:
    return bool(_SPENT.search(said) or ("billing details" in said and not _RETRY_SOON.search(said)))


def may_be_an_error(message: str) -> bool:
    """For the first words of an answer, which Claude also uses for its errors."""
    return len(message) < _LONGEST_ERROR_CHARS and bool(_SAID_ERROR.search(message) or _tells_of_a_limit(message))


def _sorted(reason: str, *, passing: bool) -> TurnFailed:
    if _CUT_OFF in reason:
        return TurnFailed("agent_max_tokens", reason)
    if passing or _PASSING.search(reason):
        return PassingFault("provider_unavailable", reason)
    return TurnFailed(AGENT_ERROR, reason)


def _not_logged_in(said: str) -> TurnFailed:
    reason = f"the agent is not logged in ({said}). Log in on its node, or name its key in pass_env."
    return CannotWork(NOT_LOGGED_IN, reason, NOT_LOGGED_IN)


def _at_its_limit(words: str, with_data: str) -> TurnFailed:
    reason = f"the agent has reached a usage limit: {words[:_MOST_CHARS]}"
    return CannotWork(AGENT_ERROR, reason, lapses.USAGE_LIMIT, reset_in(with_data, time.time()))
