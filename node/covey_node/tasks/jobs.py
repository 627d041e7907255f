"""Background work that belongs to a task, and stops with it or with the node."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Collection, Coroutine
from typing import Any

from covey.errors import ShuttingDown

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self) -> None:
        self._newest: dict[int, asyncio.Task[None]] = {}
        self._running: set[asyncio.Task[None]] = set()

    def start(self, seq: int, work: Coroutine[Any, Any, None]) -> None:
        """Replaces the task's earlier job."""
        self.cancel(seq)
        job = self._newest[seq] = asyncio.create_task(work, context=contextvars.Context())
        self._running.add(job)
        job.add_done_callback(lambda _: self._done(seq, job))

    def cancel(self, seq: int) -> None:
        if job := self._newest.pop(seq, None):
            job.cancel()

    async def stop(self) -> None:
        for seq in list(self._newest):
            self.cancel(seq)
        await asyncio.gather(*self._running, return_exceptions=True)

    async def stop_all_but(self, spared: Collection[int], grace_s: float, hurry: asyncio.Event) -> None:
        """Waits for those that are spared, until the grace is over."""
        for seq in self._newest.keys() - spared:
            self.cancel(seq)
        with contextlib.suppress(TimeoutError), contextlib.ExitStack() as stack:
            hurried = asyncio.create_task(hurry.wait())
            stack.callback(hurried.cancel)
            async with asyncio.timeout(grace_s):
                while self._running and not hurried.done():
                    await asyncio.wait([hurried, *self._running], return_when=asyncio.FIRST_COMPLETED)

    def _done(self, seq: int, job: asyncio.Task[None]) -> None:
        self._running.discard(job)
        if self._newest.get(seq) is job:
            del self._newest[seq]
        if not job.cancelled() and (error := job.exception()) and not isinstance(error, ShuttingDown):
            log.error("A job failed", exc_info=error)
