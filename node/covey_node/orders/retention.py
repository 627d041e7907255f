"""Forgets ended runs and their logs once they are old."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from covey_node.clock import Alarm, Clock
from covey_node.orders.logs import log_file
from covey_node.orders.settings import OrderSettings
from covey_node.store.database import Store
from covey_node.store.transaction import Tx

_BATCH = 50
_DAY_S = 86_400


class Retention:
    def __init__(self, store: Store, clock: Clock, logs: Path, settings: Callable[[], OrderSettings]) -> None:
        self._store, self._logs, self._settings = store, logs, settings
        self._alarm = Alarm(clock, self.run)

    def run(self) -> None:
        self._store.post(self.prune)

    async def stop(self) -> None:
        self._alarm.cancel()

    def run_ended(self, tx: Tx) -> None:
        self._alarm.set(tx.now + self._keep_s())

    def prune(self, tx: Tx) -> None:
        for seq in tx.column("SELECT seq FROM runs WHERE ended_at <= ? LIMIT ?", tx.now - self._keep_s(), _BATCH):
            tx.run("DELETE FROM runs WHERE seq = ?", seq)
            tx.after_commit(partial(log_file(self._logs, seq).unlink, missing_ok=True))
        if oldest := tx.one("SELECT ended_at FROM runs WHERE ended_at IS NOT NULL ORDER BY 1 LIMIT 1"):
            self._alarm.set(oldest[0] + self._keep_s())

    def _keep_s(self) -> float:
        return self._settings().keep_days * _DAY_S
