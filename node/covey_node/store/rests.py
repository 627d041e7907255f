"""Pauses in work of many commits, during which other users' calls get theirs."""

import asyncio
from collections.abc import Callable

from covey_node.store.database import Store


class Rests:
    """`go_on` is given the name of a piece of work whose rest is over."""

    def __init__(self, store: Store, go_on: Callable[[str], object]) -> None:
        self._store, self._go_on = store, go_on
        self.resting: set[str] = set()

    def take(self, name: str, line: str) -> None:
        """After a commit. It rests only if `Store.rest_s` says so for its line."""
        if name not in self.resting and (rest_s := self._store.rest_s(line)):
            self.resting.add(name)
            asyncio.get_running_loop().call_later(rest_s, self._over, name)

    def _over(self, name: str) -> None:
        self.resting.remove(name)
        self._go_on(name)
