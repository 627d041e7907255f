"""Which of a user's tasks have changed. It is kept once, however many readers follow them all."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row

K = TypeVar("K", bound=Hashable)

MAX_BEHIND = 10_000


@dataclass(slots=True)
class Change(Generic[K]):
    number: int
    task: K
    # The first reader to get here makes it for all.
    event: bytes | None = None


class Feed(Generic[K]):
    """It keeps each task's last change alone, so a reader that falls behind costs little."""

    def __init__(self) -> None:
        # Oldest first.
        self._changes: dict[K, Change[K]] = {}
        self._forgotten = self.latest = 0
        # The last number that each reader has taken.
        self._places: dict[object, int] = {}

    @property
    def is_read(self) -> bool:
        return bool(self._places)

    def add(self, task: K, event: bytes | None = None) -> None:
        self._changes.pop(task, None)
        if len(self._changes) == MAX_BEHIND:
            self._forgotten = self._changes.pop(next(iter(self._changes))).number
        self.latest += 1
        self._changes[task] = Change(self.latest, task, event)
        if self.latest % 256 == 0:
            self._drop_what_all_have_taken()

    def lose_track(self) -> None:
        self._forgotten = self.latest = self.latest + 1

    def join(self, reader: object) -> None:
        self._places[reader] = self.latest

    def leave(self, reader: object) -> None:
        del self._places[reader]

    def take(self, reader: object) -> tuple[list[Change[K]], bool]:
        """The changes since it last asked, and whether there were others that were too many to keep."""
        place, self._places[reader] = self._places[reader], self.latest
        unread = itertools.takewhile(lambda change: change.number > place, reversed(self._changes.values()))
        return [*unread][::-1], place < self._forgotten

    def _drop_what_all_have_taken(self) -> None:
        slowest = min(self._places.values(), default=self.latest)
        for change in [*itertools.takewhile(lambda change: change.number <= slowest, self._changes.values())]:
            del self._changes[change.task]


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_scope: dict[str, Feed[int]] = {}

    @contextlib.asynccontextmanager
    async def following(self, scope: str, reader: object) -> AsyncIterator[Feed[int]]:
        feed = self._by_scope.setdefault(scope, Feed())
        feed.join(reader)
        try:
            # A commit that is under way may not tell this feed, so its reader must not look before that is over.
            await self._store.settled()
            yield feed
        finally:
            feed.leave(reader)
            if not feed.is_read:
                del self._by_scope[scope]

    def moved(self, tx: Tx, row: Row) -> None:
        if row.scope in self._by_scope:
            tx.after_commit(lambda: self._tell(row))

    def _tell(self, row: Row) -> None:
        if feed := self._by_scope.get(row.scope):
            feed.add(row.seq)
