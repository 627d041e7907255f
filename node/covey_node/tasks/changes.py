"""Wakes callers that wait for a task, or for anything of a user's, to change."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from covey.ids import new_id
from covey_node.clock import Clock, Timer
from covey_node.pacing import AT_ONCE, Turnstile
from covey_node.store.database import Later, Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row


class Changes:
    """Look at the store, then ask here, with no `await` between: then no change can be missed."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        # A user may have thousands of readers. Those that wait their turn then learn of many changes at once.
        self.turnstile = Turnstile()
        # By a user's scope, by a task's seq for any change of it, and by minus that for its ending.
        self._waiting: dict[str | int, set[asyncio.Future[Any]]] = {}
        self._boot = new_id()
        self._revisions: dict[str, int] = {}
        self._shared_revision = 0
        # The scope of each task that was saved since the last commit. One that was rolled back only wakes in vain.
        self._saved: dict[int, str] = {}
        store.after_commit.append(self._committed)

    async def ending(self, seq: int, timeout_s: float) -> Row | None:
        """The ended task, or None when the time is up."""
        waiter: asyncio.Future[Row | None] = asyncio.Future()
        timer = self._expect(-seq, waiter, timeout_s)
        try:
            return await waiter
        finally:
            self._forget(-seq, timer, waiter)

    async def written_and_ended(self, work: Callable[[Tx], Row], timeout_s: float) -> Row | None:
        """A write and then the wait for its task, which wake the caller once. None if the wait has not begun."""
        seq = 0
        timer: Timer | None = None

        def begin_wait(tx: Tx, row: Row, waiter: asyncio.Future[Row | None]) -> None:
            nonlocal seq, timer
            # After a refusal in the same group, the row is stale.
            if tx.rows.get(seq := row.seq) is not row:
                waiter.set_result(None)
            elif row.ended:
                waiter.set_result(row)
            else:
                timer = self._expect(-seq, waiter, timeout_s)

        waiter: asyncio.Future[Any] = self._store.write(lambda tx: Later(begin_wait, tx, work(tx)))
        try:
            return await waiter or (rows.get(self._store.reader, seq) if timer else None)
        finally:
            if timer:
                self._forget(-seq, timer, waiter)

    def change(self, seq: int, timeout_s: float) -> asyncio.Future[Row | None]:
        """It counts from this call, not from when it is awaited. The task may have changed again by then."""
        return self._future(seq, timeout_s)

    def revision(self, scope: str) -> str:
        return f"{self._boot}.{self._shared_revision}.{self._revisions.get(scope, 0)}"

    async def next_revision(self, scope: str, seen: str, timeout_s: float) -> str:
        if seen == self.revision(scope):
            await self._future(scope, timeout_s)
        else:
            await self.turnstile.wait(scope)
        return self.revision(scope)

    def touch(self, tx: Tx, scope: str) -> None:
        """For a change to another record of the user's than a task."""
        tx.after_commit(lambda: self.touched(scope))

    def touch_everyone(self) -> None:
        """For a change to what all users see: workers, peers and settings."""
        self._shared_revision += 1
        for scope in [key for key in self._waiting if isinstance(key, str)]:
            self._wake(scope, scope, None)

    def _future(self, key: str | int, timeout_s: float) -> asyncio.Future[Row | None]:
        waiter: asyncio.Future[Row | None] = asyncio.Future()
        timer = self._expect(key, waiter, timeout_s)
        waiter.add_done_callback(partial(self._forget, key, timer))
        return waiter

    def _expect(self, key: str | int, waiter: asyncio.Future[Row | None], timeout_s: float) -> Timer:
        self._waiting.setdefault(key, set()).add(waiter)
        return self._clock.call_later(timeout_s, partial(_settle, waiter, None))

    def _forget(self, key: str | int, timer: Timer, waiter: asyncio.Future[Row | None]) -> None:
        timer.cancel()
        if waiters := self._waiting.get(key):
            waiters.discard(waiter)
            if not waiters:
                del self._waiting[key]

    def saved(self, tx: Tx, row: Row) -> None:
        self._saved[row.seq] = row.scope

    def vacated(self, tx: Tx, row: Row) -> None:
        """An executor forgets the task, so there is no row to wake anyone with."""
        if row.sender:
            self._saved.pop(row.seq, None)
            self.touch(tx, row.scope)

    def _committed(self, tx: Tx) -> None:
        saved, self._saved = self._saved, {}
        for scope in set(saved.values()):
            self.touched(scope)
        for seq in saved:
            if seq in self._waiting:
                self._wake(saved[seq], seq, rows.get(tx, seq))
            if -seq in self._waiting and (row := rows.get(tx, seq)).ended:
                self._wake(row.scope, -seq, row)

    def touched(self, scope: str) -> None:
        self._revisions[scope] = self._revisions.get(scope, 0) + 1
        self._wake(scope, scope, None)

    def _wake(self, scope: str, key: str | int, row: Row | None) -> None:
        waiters = self._waiting.pop(key, ())
        for waiter in waiters:
            # The few who wait for one task are part of that task's cost.
            if key == scope or len(waiters) > AT_ONCE:
                self.turnstile.let(scope, partial(_settle, waiter, row))
            else:
                _settle(waiter, row)


def _settle(waiter: asyncio.Future[Row | None], row: Row | None) -> None:
    if not waiter.done():
        waiter.set_result(row)
