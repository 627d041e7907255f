"""Reading what a user types: spans of time, counts, KEY=VALUE pairs, and a text or `-`."""

import re
import signal
import sys
from collections.abc import Sequence

import click

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PROMPT_BYTES, MAX_TIMEOUT_S, MIB

UINT32_MAX = 2**32 - 1
POSITIVE = click.IntRange(1, UINT32_MAX)
EFFORT = click.Choice(["low", "medium", "high"])

_SPAN_PART = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) *(ms|s|m|h|d) *")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def span(typed: str) -> float:
    """A click type: seconds from `90`, `5m` or `1h30m`."""
    text = typed.strip().lower()
    text += "s" if text.replace(".", "", 1).isdecimal() else ""
    if not text or len(text) > 100 or _SPAN_PART.sub("", text):
        raise ValueError(f"{typed[:100]!r} is not a number of seconds, or a span such as 30s, 5m or 2h.")
    span_s = sum(float(number) * _UNIT_S[unit] for number, unit in _SPAN_PART.findall(text))
    if span_s > MAX_TIMEOUT_S:
        raise ValueError(f"the limit is {MAX_TIMEOUT_S // 86400} days.")
    return span_s


def pairs(_: click.Context, __: click.Parameter, typed: Sequence[str]) -> dict[str, str]:
    """A click callback: a mapping from a repeated KEY=VALUE option."""
    found: dict[str, str] = {}
    for pair in typed:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"{pair[:100]!r} is not KEY=VALUE.")
        if found.setdefault(key, value) != value:
            raise click.BadParameter(f"{key[:100]!r} is given two values.")
    return found


def text_or_stdin(typed: str) -> str:
    """The text itself, or standard input for `-`."""
    if typed != "-":
        return typed
    if sys.stdin is None:
        raise InvalidArgument("standard input is closed", "Pipe the text in, or give it as an argument.")
    # One byte past the limit, and three for a byte order mark.
    most_bytes = MAX_PROMPT_BYTES + 4
    # asyncio's handler only cancels a task, which would leave this read waiting after Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        data = sys.stdin.buffer.read(most_bytes)
    finally:
        signal.signal(signal.SIGINT, handler)
    if len(data) == most_bytes:
        raise LimitExceeded(
            f"standard input is over the limit of {MAX_PROMPT_BYTES // MIB} MiB", limit="max_prompt_bytes"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"line {line} of standard input is not UTF-8", "Save it as UTF-8.") from None
