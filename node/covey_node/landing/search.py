"""Finds how much of a batch may land, in few runs of the tests."""

from collections.abc import Awaitable, Callable


async def longest_good(length: int, passes: Callable[[int], Awaitable[bool]]) -> int:
    """A length at which the batch has passed, or 0, and unless that is all of it, one more has failed.

    That holds even where a later entry mends what an earlier one broke.
    """
    good, bad, tried = 0, length + 1, length
    while bad - good > 1:
        good, bad = (tried, bad) if await passes(tried) else (good, tried)
        tried = (good + bad) // 2
    return good
