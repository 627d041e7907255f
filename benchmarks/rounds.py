"""The order in which the cases of a section are measured."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

C = TypeVar("C")


def interleaved(cases: Sequence[C], rounds: int) -> Iterator[C]:
    """Each round has every case once, and starts one case later, so that a drift of the machine falls on all alike."""
    for number in range(rounds):
        first = number % len(cases)
        yield from (*cases[first:], *cases[:first])
