"""Reading what a user types: spans of time, counts, KEY=VALUE pairs, and a text or `-`."""

import signal
import sys
from collections.abc import Sequence

import click

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PROMPT_BYTES, MIB
from covey.spans import time_limit_s

UINT32_MAX = 2**32 - 1
POSITIVE = click.IntRange(1, UINT32_MAX)
EFFORT = click.Choice(["low", "medium", "high"])


def span(typed: str) -> float:
    """A click type: seconds from `90`, `5m` or `1h30m`."""
    try:
        return time_limit_s(typed)
    except ValueError as error:
        raise ValueError(f"{typed[:100]!r} {error}.") from None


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
