"""Shows in a task's `reason` what a step of it waits for."""

from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row


class Reason:
    """Call it with the text, and with "" to bring back what stood there. An ended attempt is left alone."""

    def __init__(self, store: Store, lifecycle: Lifecycle, row: Row) -> None:
        self._store, self._lifecycle, self._seq, self._attempt = store, lifecycle, row.seq, row.task.attempt
        self._wanted = self._before = ""
        self._said: set[str] = set()

    def __call__(self, reason: str) -> None:
        self._wanted = reason
        self._store.post(self._write)

    def _write(self, tx: Tx) -> None:
        # On a full disk these come late and in any order, so each stores the newest text.
        for row in rows.select(tx, "WHERE seq = ? AND attempt = ?", self._seq, self._attempt):
            task = row.task
            if task.reason not in self._said:
                self._before = task.reason
            if not row.ended and task.reason != (reason := self._wanted or self._before):
                self._said |= {self._wanted} - {""}
                task.reason = reason
                self._lifecycle.save(tx, row)
