"""A paused worker starts no turn, and the tasks that queue for it say so, also at their origins."""

from collections.abc import Callable
from functools import partial

from covey.words import State
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, each_open_task
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.workers.catalog import Catalog

_WAITS_FOR_IT = "state = 'queued' AND executor = '' AND worker = ?"


class Pauses:
    def __init__(self, store: Store, lifecycle: Lifecycle, arrears: Arrears, catalog: Catalog) -> None:
        self._store, self._lifecycle, self._arrears, self._catalog = store, lifecycle, arrears, catalog
        self.on_changed: list[Callable[[], None]] = []
        catalog.paused.update(store.reader.column("SELECT worker FROM pauses"))

    def set(self, tx: Tx, worker: str, *, paused: bool) -> bool:
        """Returns whether that changed anything."""
        names = self._catalog.paused
        if paused == (worker in names):
            return False
        tx.run("INSERT INTO pauses VALUES (?)" if paused else "DELETE FROM pauses WHERE worker = ?", worker)
        (names.add if paused else names.discard)(worker)
        tx.on_rollback(partial(names.discard if paused else names.add, worker))
        scopes = tx.column(f"SELECT DISTINCT scope FROM tasks WHERE {_WAITS_FOR_IT}", worker)
        self._arrears.owe_for_all(tx, scopes, Chore.PAUSE_CHANGED, worker)
        for listener in self.on_changed:
            tx.after_commit(listener)
        return True

    def settings_changed(self) -> None:
        if self._catalog.paused:
            self._store.post(self.forget_removed)

    def forget_removed(self, tx: Tx) -> None:
        """Its queue has to fail, and a new worker of that name is not paused."""
        for worker in self._catalog.paused - self._catalog.worker_settings().keys():
            self.set(tx, worker, paused=False)

    def released(self, tx: Tx, row: Row) -> None:
        if self._catalog.paused:
            self._tell(tx, row)

    def tell_queue(self, tx: Tx, debt: Debt) -> Steps:
        return each_open_task(tx, debt, self._tell, _WAITS_FOR_IT, debt.subject)

    def _tell(self, tx: Tx, row: Row) -> None:
        """A task that waits for something else as well keeps that reason."""
        task = row.task
        if task.state != State.QUEUED or row.executor or row.hold:
            return
        reason = self._catalog.why_waiting(task.worker)
        if task.reason != reason and task.reason in ("", self._catalog.pause_words(task.worker)):
            task.reason = reason
            self._lifecycle.save(tx, row)
