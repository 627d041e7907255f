"""Ordered lists of what happens at one moment of a task's life. `app/lifecycle.py` fills them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row

F = TypeVar("F")
Listener = Callable[[Tx, Row], None]


@dataclass(frozen=True)
class UnlessPlain(Generic[F]):
    """Most tasks are plain (see `Row.plain`), and most features have nothing to do for those."""

    hook: F


class Hooks(Generic[F]):
    def __init__(self) -> None:
        self.all: list[F] = []
        self.for_plain: list[F] = []

    def are(self, *hooks: F | UnlessPlain[F]) -> None:
        """The whole list, in order. It is given once, so that one place shows it."""
        assert not self.all
        self.all += [hook.hook if isinstance(hook, UnlessPlain) else hook for hook in hooks]
        self.for_plain += [hook for hook in hooks if not isinstance(hook, UnlessPlain)]

    def of(self, row: Row) -> list[F]:
        return self.for_plain if row.plain else self.all
