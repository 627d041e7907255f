"""The closing turn: one chance for a session to save what it learned, before its worker sleeps."""

from covey.v1.task_pb2 import TaskSpec
from covey.words import State, Upkeep
from covey_node.memory.upkeep import HOW_TO_SAVE, UpkeepTurns
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import kin, kinds, rows
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row
from covey_node.users.callers import is_nobody
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher

CLOSING_TIMEOUT_S = 300
CLOSING_MAX_CALLS = 20

_NOTE = (
    "This is your closing turn before you sleep. Your work is already reported, and nothing that you answer now "
    f"changes that. Do no more of it. {HOW_TO_SAVE} If there is nothing to save, just end the turn."
)
# A worker that was stopped or cut off is not woken again: it might go on with the work.
_ANSWERED = (State.COMPLETED, State.FAILED)


class ClosingTurns:
    def __init__(self, store: Store, catalog: Catalog, dispatcher: Dispatcher, upkeep: UpkeepTurns) -> None:
        self._store, self._catalog, self._dispatcher, self._upkeep = store, catalog, dispatcher, upkeep

    def task_moved(self, tx: Tx, row: Row) -> None:
        task = row.task
        is_elsewhere = row.executor or (task.candidates and task.node != task.origin)
        if is_elsewhere or not self._has_one(task.worker) or task.state == State.RUNNING:
            return
        if task.state in _ANSWERED and task.turns and kinds.has(task, Trait.ASKED_FOR) and not is_nobody(row.scope):
            tx.run("REPLACE INTO closings_owed VALUES (?, ?, ?, ?)", task.worker, row.scope, task.session, row.seq)
        # The worker's queue is only settled when this transaction is.
        tx.after_commit(lambda: self._store.post(self.start_owed))

    def start_owed(self, tx: Tx) -> None:
        for worker in tx.column("SELECT DISTINCT worker FROM closings_owed"):
            # One at a time, so that new work never waits behind more than one.
            while self._is_idle(worker) and (seq := _take_oldest(tx, worker)):
                if self._has_one(worker):
                    self._start(tx, rows.get(tx, seq))

    def _is_idle(self, worker: str) -> bool:
        return not (self._dispatcher.tasks_held_by(worker) or worker in self._dispatcher.reserved)

    def _has_one(self, worker: str) -> bool:
        settings = self._catalog.worker_settings().get(worker)
        return settings is not None and settings.closing_turn

    def _start(self, tx: Tx, last: Row) -> None:
        spec = TaskSpec(worker=last.task.worker, timeout_s=CLOSING_TIMEOUT_S, max_calls=CLOSING_MAX_CALLS)
        title = f"Closing turn after {last.task.task_id}"
        caller = kin.caller_for(last, last.assignment(tx))
        self._upkeep.start(tx, caller, Upkeep.CLOSING, spec, title=title, note=_NOTE, session=last.task.session)


def _take_oldest(tx: Tx, worker: str) -> int | None:
    sql = """DELETE FROM closings_owed WHERE task = (SELECT min(task) FROM closings_owed WHERE worker = ?)
             RETURNING task"""
    return next(iter(tx.column(sql, worker)), None)


def remove_all(tx: Tx, scope: str) -> None:
    tx.run("DELETE FROM closings_owed WHERE scope = ?", scope)
