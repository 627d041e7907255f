"""Holds back word that a plain task is queued or running, since most have ended a moment later.

It is not stored meanwhile. A crash interrupts a running task, which is told, and a queued one is as its origin has it.
"""

import asyncio
import contextvars
import json
from collections.abc import Callable
from functools import partial

from covey_node.store.database import Store
from covey_node.store.transaction import Tx

_HALF_THE_WAIT_S = 0.025
_STILL_OPEN = """SELECT seq FROM json_each(?) CROSS JOIN tasks ON seq = value
                 WHERE state IN ('queued', 'running') AND sender != ''"""


class Lingering:
    def __init__(self, store: Store, tell: Callable[[Tx, int], None]) -> None:
        self._store, self._tell = store, tell
        self._young: set[int] = set()
        self._old: set[int] = set()

    def add(self, seq: int) -> None:
        if not (self._young or self._old):
            self._age_soon()
        self._young.add(seq)

    def _age_soon(self) -> None:
        asyncio.get_running_loop().call_later(_HALF_THE_WAIT_S, self._age, context=contextvars.Context())

    def _age(self) -> None:
        due, self._old, self._young = self._old, self._young - self._old, set()
        if due:
            self._store.post(partial(self._tell_of_open, sorted(due)))
        if self._old:
            self._age_soon()

    def _tell_of_open(self, due: list[int], tx: Tx) -> None:
        for seq in tx.column(_STILL_OPEN, json.dumps(due)):
            self._tell(tx, seq)
