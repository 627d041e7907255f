"""Spans of time such as `1h30m`."""

import re


def seconds(span: str) -> int:
    match = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", span)
    if not span or not match:
        raise ValueError(f"{span!r} is not a span")
    return sum(int(count or 0) * unit for count, unit in zip(match.groups(), (3600, 60, 1), strict=True))
