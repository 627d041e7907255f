"""Prunes the checkouts of work that has landed, on whichever node they are, once that can be reached."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from covey.errors import CoveyError, Unavailable
from covey.v1.landing_pb2 import Landing
from covey.v1.worktree_pb2 import PruneWorktreeRequest
from covey_node.landing import records
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.jobs import Jobs


class Tidying:
    def __init__(self, store: Store, prune: Callable[[str, PruneWorktreeRequest], Awaitable[object]]) -> None:
        self._store, self._prune = store, prune
        self._stirred, self.jobs = asyncio.Event(), Jobs()

    async def start(self) -> None:
        self.stir()
        self.jobs.start(0, self._work())

    def stir(self) -> None:
        self._stirred.set()

    def ended(self, tx: Tx) -> None:
        tx.after_commit(self.stir)

    async def _work(self) -> None:
        while await self._stirred.wait():
            self._stirred.clear()
            for number, scope in self._store.reader.all("SELECT seq, scope FROM landings WHERE is_untidy"):
                for entry in records.select(self._store.reader, "seq = ?", number):
                    with contextlib.suppress(Unavailable):
                        await self._tidy(scope, entry)

    async def _tidy(self, scope: str, entry: Landing) -> None:
        try:
            await self._prune(scope, PruneWorktreeRequest(name=entry.checkout, node=entry.node, merged=entry.commit))
        except Unavailable:
            raise
        except CoveyError:
            pass  # It holds more than has landed, or is in use, and so is the user's to prune.
        await self._store.write_until_stored(partial(_note_tidy, entry.id))


def _note_tidy(number: int, tx: Tx) -> None:
    tx.run("UPDATE landings SET is_untidy = 0 WHERE seq = ?", number)
