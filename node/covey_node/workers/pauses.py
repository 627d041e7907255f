"""A paused worker starts no turn, and the tasks that queue for it say so, also at their origins."""

from collections.abc import Callable
from functools import partial

from covey.v1.node_pb2 import Lapse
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
        catalog.paused_by_owner.update(store.reader.column("SELECT worker FROM pauses"))
        for worker, cause, since, until in store.reader.all("SELECT worker, cause, since, until FROM lapses"):
            catalog.lapses[worker] = Lapse(cause=cause, since=since, until=until)
        catalog.paused.update(catalog.paused_by_owner, catalog.lapses)

    def set(self, tx: Tx, worker: str, *, paused: bool) -> bool:
        """The owner's own pause. Returns whether that changed anything."""
        if paused == (worker in self._catalog.paused_by_owner):
            return False
        tx.run("INSERT INTO pauses VALUES (?)" if paused else "DELETE FROM pauses WHERE worker = ?", worker)
        self._change(tx, worker, self._catalog.lapses.get(worker), by_owner=paused)
        return True

    def set_lapse(self, tx: Tx, worker: str, lapse: Lapse | None, said: str = "") -> bool:
        """Likewise. What the agent `said` is kept for its owner alone."""
        if lapse == self._catalog.lapses.get(worker):
            return False
        if lapse:
            tx.run("REPLACE INTO lapses VALUES (?, ?, ?, ?, ?)", worker, lapse.cause, lapse.since, lapse.until, said)
        else:
            tx.run("DELETE FROM lapses WHERE worker = ?", worker)
        self._change(tx, worker, lapse, by_owner=worker in self._catalog.paused_by_owner)
        return True

    def _change(self, tx: Tx, worker: str, lapse: Lapse | None, *, by_owner: bool) -> None:
        catalog = self._catalog
        tx.on_rollback(partial(self._show, worker, catalog.lapses.get(worker), worker in catalog.paused_by_owner))
        self._show(worker, lapse, by_owner)
        scopes = tx.column(f"SELECT DISTINCT scope FROM tasks WHERE {_WAITS_FOR_IT}", worker)
        self._arrears.owe_for_all(tx, scopes, Chore.PAUSE_CHANGED, worker)
        for listener in self.on_changed:
            tx.after_commit(listener)

    def _show(self, worker: str, lapse: Lapse | None, by_owner: bool) -> None:
        catalog = self._catalog
        (catalog.paused_by_owner.add if by_owner else catalog.paused_by_owner.discard)(worker)
        (catalog.paused.add if by_owner or lapse else catalog.paused.discard)(worker)
        if lapse:
            catalog.lapses[worker] = lapse
        else:
            catalog.lapses.pop(worker, None)

    def settings_changed(self) -> None:
        if self._catalog.paused:
            self._store.post(self.forget_removed)

    def forget_removed(self, tx: Tx) -> None:
        """Its queue has to fail, and a new worker of that name is not paused."""
        for worker in self._catalog.paused - self._catalog.worker_settings().keys():
            self.set(tx, worker, paused=False)
            self.set_lapse(tx, worker, None)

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
        if task.reason != reason and (not task.reason or self._catalog.tells_of_a_pause(task.worker, task.reason)):
            task.reason = reason
            self._lifecycle.save(tx, row)
