"""Removes the checkout of a review that has ended, and of a candidate that has lost, on the node that ran it."""

import contextlib
from functools import partial

from covey.errors import NotFound, WrongState
from covey.v1.mesh_pb2 import Envelope
from covey.v1.worktree_pb2 import PruneWorktreeRequest
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.kinds import Kind
from covey_node.tasks.rows import Row
from covey_node.worktrees.checkouts import Checkouts


class Throwaways:
    def __init__(
        self,
        store: Store,
        shortages: Shortages,
        checkouts: Checkouts,
        origin: Origin,
        executor: Executor,
        outbox: Outbox,
    ) -> None:
        self._origin, self._executor, self._outbox = origin, executor, outbox
        self._store, self._shortages, self._checkouts = store, shortages, checkouts
        self.jobs = Jobs()

    def ended(self, tx: Tx, row: Row) -> None:
        if row.task.kind == Kind.REVIEW and not row.executor:
            self.discard(tx, row)

    def discard(self, tx: Tx, side: Row) -> None:
        """Its commit stays, and a follow-up checks that out again. A checkout that another task has had is kept."""
        sharing = "SELECT 1 FROM checkout_tasks WHERE name = ? AND task != ?"
        if tx.one(sharing, side.assignment(tx).base.name, side.seq):
            return
        if side.executor:
            self._outbox.put_about(tx, side, Envelope(discard=self._origin.key(side)))
        else:
            self._throw_away(tx, side)

    def receive(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        row = self._executor.find(tx, peer, envelope.discard)
        if row and row.ended and row.task.kind == Kind.CANDIDATE:
            self.discard(tx, row)

    def recover(self, tx: Tx) -> None:
        for at, (scope, name) in enumerate(tx.all("SELECT scope, name FROM throwaways"), 1):
            tx.after_commit(partial(self._start, -at, scope, name))

    def _throw_away(self, tx: Tx, row: Row) -> None:
        name = row.assignment(tx).base.name
        tx.run("REPLACE INTO throwaways VALUES (?, ?)", row.scope, name)
        tx.after_commit(partial(self._start, row.seq, row.scope, name))

    def _start(self, key: int, scope: str, name: str) -> None:
        self.jobs.start(key, self._remove(scope, name))

    async def _remove(self, scope: str, name: str) -> None:
        # One that never had a turn has no checkout, and a candidate may have been followed up meanwhile.
        with contextlib.suppress(NotFound, WrongState):
            await self._shortages.outlasted(
                partial(self._checkouts.prune, scope, PruneWorktreeRequest(name=name, discard=True))
            )
        sql = "DELETE FROM throwaways WHERE scope = ? AND name = ?"
        await self._store.write_until_stored(lambda tx: tx.run(sql, scope, name))
