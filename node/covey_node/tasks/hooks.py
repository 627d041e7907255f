"""What features do at one moment of a task's life."""

from typing import Generic, TypeVar

F = TypeVar("F")


class Hooks(Generic[F]):
    """Most tasks are plain (see `Row.plain`), and most features have nothing to do for those."""

    def __init__(self) -> None:
        self.all: list[F] = []
        self.for_plain: list[F] = []

    def add(self, hook: F, *, first: bool = False, skip_plain: bool = False) -> None:
        for hooks in [self.all] if skip_plain else [self.all, self.for_plain]:
            hooks.insert(0 if first else len(hooks), hook)

    def switch(self, hook: F, *, on: bool) -> None:
        """For a hook that is seldom needed, and then for any task. Not for use inside a transaction."""
        for hooks in (self.all, self.for_plain):
            hooks[:] = [other for other in hooks if other != hook] + [hook] * on
