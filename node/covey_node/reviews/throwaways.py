"""Removes the checkout of a review that has ended, on the node that ran it."""

import contextlib
from functools import partial

from covey.errors import NotFound
from covey.v1.worktree_pb2 import PruneWorktreeRequest
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.kinds import Kind
from covey_node.tasks.rows import Row
from covey_node.worktrees.checkouts import Checkouts


class Throwaways:
    def __init__(self, store: Store, shortages: Shortages, checkouts: Checkouts) -> None:
        self._store, self._shortages, self._checkouts = store, shortages, checkouts
        self.jobs = Jobs()

    def ended(self, tx: Tx, row: Row) -> None:
        if row.task.kind == Kind.REVIEW and not row.executor:
            name = row.assignment(tx).base.name
            tx.run("REPLACE INTO throwaways VALUES (?, ?)", row.scope, name)
            tx.after_commit(partial(self._start, row.seq, row.scope, name))

    def recover(self, tx: Tx) -> None:
        for at, (scope, name) in enumerate(tx.all("SELECT scope, name FROM throwaways"), 1):
            tx.after_commit(partial(self._start, -at, scope, name))

    def _start(self, key: int, scope: str, name: str) -> None:
        self.jobs.start(key, self._remove(scope, name))

    async def _remove(self, scope: str, name: str) -> None:
        # One that never had a turn has no checkout.
        with contextlib.suppress(NotFound):
            await self._shortages.outlasted(
                partial(self._checkouts.prune, scope, PruneWorktreeRequest(name=name, discard=True))
            )
        sql = "DELETE FROM throwaways WHERE scope = ? AND name = ?"
        await self._store.write_until_stored(lambda tx: tx.run(sql, scope, name))
