"""Which of a user's tasks have changed, for each reader that follows them all."""

import contextlib
from collections.abc import AsyncIterator

from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row

MAX_BEHIND = 10_000


class Feed:
    """It keeps which tasks changed and not how, so a reader that falls behind costs little."""

    def __init__(self) -> None:
        self._changed: dict[int, None] = {}
        self._missed = False

    def add(self, seq: int) -> None:
        if len(self._changed) == MAX_BEHIND:
            self._changed, self._missed = {}, True
        self._changed[seq] = None

    def take(self) -> tuple[list[int], bool]:
        """The tasks that changed, and whether others did that were too many to keep."""
        taken = list(self._changed), self._missed
        self._changed, self._missed = {}, False
        return taken


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_scope: dict[str, set[Feed]] = {}

    @contextlib.asynccontextmanager
    async def following(self, scope: str) -> AsyncIterator[Feed]:
        feeds = self._by_scope.setdefault(scope, set())
        feeds.add(feed := Feed())
        try:
            # A commit that is under way will not tell this feed, so its reader must not look before that is over.
            await self._store.settled()
            yield feed
        finally:
            feeds.remove(feed)
            if not feeds:
                del self._by_scope[scope]

    def moved(self, tx: Tx, row: Row) -> None:
        if row.scope in self._by_scope:
            tx.after_commit(lambda: self._tell(row))

    def _tell(self, row: Row) -> None:
        for feed in self._by_scope.get(row.scope, ()):
            feed.add(row.seq)
