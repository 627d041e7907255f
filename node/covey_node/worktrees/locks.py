"""Locks by key."""

import asyncio
import weakref
from collections.abc import Hashable


class Locks:
    """One lock for each key, for as long as someone holds or awaits it."""

    def __init__(self) -> None:
        self._locks = weakref.WeakValueDictionary[Hashable, asyncio.Lock]()

    def __call__(self, *key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())
