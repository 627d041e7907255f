"""Gathers what is said while a stream is busy into one message."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

from covey.limits import BATCH_BYTES

T = TypeVar("T")


class Batcher(Generic[T]):
    """A queue with one consumer, which takes all that is there. Nothing waits for a batch to fill."""

    def __init__(self) -> None:
        self._items: deque[tuple[T, int]] = deque()
        self._filled = asyncio.Event()
        self.queued_bytes = 0

    def put(self, item: T, size_bytes: int) -> None:
        if not self._items:
            self._filled.set()
        self._items.append((item, size_bytes))
        self.queued_bytes += size_bytes

    async def take(self) -> list[T]:
        await self._filled.wait()
        batch, taken_bytes = [], 0
        while self._items and taken_bytes < BATCH_BYTES:
            item, size_bytes = self._items.popleft()
            batch.append(item)
            taken_bytes += size_bytes
        self.queued_bytes -= taken_bytes
        if not self._items:
            self._filled.clear()
        return batch
