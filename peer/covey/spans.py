"""Spans of time as people write them, such as `5m` or `1h30m`."""

import re

from covey.limits import MAX_TIMEOUT_S

_PART = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) *(ms|s|m|h|d) *", re.ASCII)
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_MAX_CHARS = 100


def span_s(typed: str) -> float | None:
    """None for a text that is not made of numbers with units."""
    text = typed.strip().lower()
    if not text or len(text) > _MAX_CHARS or _PART.sub("", text):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in _PART.findall(text))


def time_limit_s(typed: str) -> float:
    """A span, or a bare number of seconds. The `ValueError` completes a sentence about the value."""
    is_bare = typed.strip().replace(".", "", 1).isdecimal()
    if (limit_s := span_s(typed + "s" * is_bare)) is None:
        raise ValueError("must be seconds or a span such as 30s, 5m or 2h")
    if limit_s > MAX_TIMEOUT_S:
        raise ValueError(f"may be at most {MAX_TIMEOUT_S // _UNIT_S['d']:.0f} days")
    return limit_s
