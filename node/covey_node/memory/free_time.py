"""Free time: wakes a worker that has been idle, as often as its budget allows."""

import logging

from covey.v1.task_pb2 import TaskSpec
from covey.words import CancelCause, Upkeep
from covey_node.clock import Alarm, Clock
from covey_node.memory.upkeep import HOW_TO_SAVE, UpkeepTurns
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import OWNER, Caller
from covey_node.users.roster import Directory
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher
from covey_node.workers.settings import FreeTimeSettings

log = logging.getLogger(__name__)

_DAY_S = 86_400
_NOTE = (
    "This is free time: no one is waiting for you, you cannot delegate, and the turn is stopped if work arrives. "
    f"Unless you are asked for something else, look over your recent work. {HOW_TO_SAVE}"
)


class FreeTime:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        catalog: Catalog,
        directory: Directory,
        dispatcher: Dispatcher,
        stopping: Stopping,
        upkeep: UpkeepTurns,
    ) -> None:
        self._clock, self._catalog, self._directory = clock, catalog, directory
        self._dispatcher, self._stopping, self._upkeep = dispatcher, stopping, upkeep
        self._alarm = Alarm(clock, lambda: store.post(self._wake_idle))
        self._policies: dict[str, FreeTimeSettings] = {}
        self._idle_since: dict[str, float] = {}
        # The scope and id of each worker's latest turn of free time.
        self._latest: dict[str, tuple[str, str]] = {}

    def settings_changed(self) -> None:
        workers = self._catalog.worker_settings().items()
        self._policies = {name: worker.free_time for name, worker in workers if worker.free_time.turns_per_day}
        self._idle_since = {name: self._idle_since.get(name, self._clock.now()) for name in self._policies}
        for name in self._policies:
            self._alarm.set(self._rested_at(name))

    def task_moved(self, tx: Tx, row: Row) -> None:
        if row.task.worker in self._policies and not row.executor:
            self._idle_since[row.task.worker] = tx.now
            self._alarm.set(self._rested_at(row.task.worker))

    def task_released(self, tx: Tx, row: Row) -> None:
        """Work that someone asked for does not wait for free time to end."""
        if row.executor:
            return
        if row.task.kind == Upkeep.FREE_TIME:
            self._latest[row.task.worker] = (row.scope, row.task.task_id)
        elif latest := self._latest.pop(row.task.worker, None):
            tx.on_rollback(lambda: self._latest.setdefault(row.task.worker, latest))
            if free := rows.find(tx, *latest):
                self._stopping.stop(tx, free, CancelCause.ASKED)

    def _rested_at(self, worker: str) -> float:
        return self._idle_since[worker] + self._policies[worker].idle_minutes * 60

    def _wake_idle(self, tx: Tx) -> None:
        tx.run("DELETE FROM free_time_turns WHERE began_at + ? <= ?", _DAY_S, tx.now)
        for worker, policy in self._policies.items():
            if self._dispatcher.tasks_held_by(worker):
                continue  # The end of its work sets the alarm.
            sql = "SELECT began_at FROM free_time_turns WHERE worker = ? ORDER BY 1 DESC LIMIT 1 OFFSET ?"
            last_allowed = tx.one(sql, worker, policy.turns_per_day - 1)
            due_at = max(self._rested_at(worker), last_allowed[0] + _DAY_S if last_allowed else 0)
            if due_at <= tx.now:
                self._start(tx, worker, policy)
                self._idle_since[worker] = tx.now
            self._alarm.set(max(due_at, self._rested_at(worker)))

    def _start(self, tx: Tx, worker: str, policy: FreeTimeSettings) -> None:
        # A turn that cannot start counts too, which bounds the warnings.
        tx.run("INSERT INTO free_time_turns VALUES (?, ?)", worker, tx.now)
        if self._catalog.draining:
            return
        if policy.user != OWNER and policy.user not in self._directory.accounts:
            log.warning("%s gets no free time: there is no user %s", worker, policy.user)
            return
        spec = TaskSpec(worker=worker, prompt=policy.prompt, timeout_s=policy.timeout_s, max_tokens=policy.max_tokens)
        caller = Caller(self._directory.holders.named_in_settings(policy.user))
        self._upkeep.start(tx, caller, Upkeep.FREE_TIME, spec, title="Free time", note=_NOTE)
