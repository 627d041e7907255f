"""Wakes callers that wait for a task, or for anything of a user's, to change."""

import asyncio
from collections.abc import Hashable
from typing import Any

from covey.ids import new_id
from covey_node.clock import Clock
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.ledger import Ledger
from covey_node.tasks.rows import Row


class Changes:
    """Look at the store, then ask here, with no `await` between: then no change can be missed."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._clock = clock
        self._waiting: dict[Hashable, set[asyncio.Future[Any]]] = {}
        self._boot = new_id()
        self._revisions: dict[str, int] = {}
        self._shared_revision = 0
        # Looked up again, since a refusal later in the group makes the saved object stale.
        ledger.on_saved.append(lambda tx, row: tx.after_commit(lambda: self._saved(rows.get(tx, row.seq))))

    def ending(self, seq: int, timeout_s: float) -> asyncio.Future[Row | None]:
        """The ended task, or None when the time is up."""
        return self._expect(("ending", seq), timeout_s)

    def change(self, seq: int, timeout_s: float) -> asyncio.Future[Row | None]:
        return self._expect(seq, timeout_s)

    def revision(self, scope: str) -> str:
        return f"{self._boot}.{self._shared_revision}.{self._revisions.get(scope, 0)}"

    async def next_revision(self, scope: str, seen: str, timeout_s: float) -> str:
        if seen == self.revision(scope):
            await self._expect(scope, timeout_s)
        return self.revision(scope)

    def touch(self, tx: Tx, scope: str) -> None:
        """For a change to another record of the user's than a task."""
        tx.after_commit(lambda: self._touched(scope))

    def touch_everyone(self) -> None:
        """For a change to what all users see: workers, peers and settings."""
        self._shared_revision += 1
        for scope in [key for key in self._waiting if isinstance(key, str)]:
            self._wake(scope, None)

    def _expect(self, key: Hashable, timeout_s: float) -> asyncio.Future[Row | None]:
        waiter: asyncio.Future[Row | None] = asyncio.get_running_loop().create_future()
        waiters = self._waiting.setdefault(key, set())
        waiters.add(waiter)
        timer = self._clock.call_later(timeout_s, lambda: None if waiter.done() else waiter.set_result(None))

        def forget(_: object) -> None:
            timer.cancel()
            waiters.discard(waiter)
            if not waiters and self._waiting.get(key) is waiters:
                del self._waiting[key]

        waiter.add_done_callback(forget)
        return waiter

    def _saved(self, row: Row) -> None:
        self._touched(row.scope)
        self._wake(row.seq, row)
        if row.ended:
            self._wake(("ending", row.seq), row)

    def _touched(self, scope: str) -> None:
        self._revisions[scope] = self._revisions.get(scope, 0) + 1
        self._wake(scope, None)

    def _wake(self, key: Hashable, row: Row | None) -> None:
        for waiter in self._waiting.pop(key, ()):
            if not waiter.done():
                waiter.set_result(row)
