"""How many more tasks each of this node's workers could start at once."""

from collections import Counter
from functools import partial

from covey.words import State, Upkeep
from covey_node.shortages import Shortages
from covey_node.store.transaction import Tx
from covey_node.tasks import provisional
from covey_node.tasks.rows import Row
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher


class Room:
    def __init__(self, catalog: Catalog, dispatcher: Dispatcher, shortages: Shortages) -> None:
        self._catalog, self._dispatcher, self._shortages = catalog, dispatcher, shortages
        # The provisional tasks that are queued here, each with its worker and whether that needs a process.
        self.arrived: dict[int, tuple[str, bool]] = {}
        self._arrived_for = Counter[str]()
        self._arrived_processes = 0

    def is_shut(self) -> bool:
        return not self._dispatcher.is_started or bool(self._shortages.look())

    def uses_process(self, name: str) -> bool:
        return bool((settings := self._catalog.worker_settings().get(name)) and settings.uses_process)

    def idle_slots(self, name: str) -> int:
        """None for a worker that is paused or gone."""
        if not (settings := self._catalog.worker_settings().get(name)) or name in self._catalog.paused:
            return 0
        idle = settings.slots - self._dispatcher.turns_of(name)
        if settings.free_time.turns_per_day:
            # Work that arrives ends it.
            tasks = (turn.row.task for turn in self._dispatcher.active.values())
            idle += sum((task.kind, task.worker) == (Upkeep.FREE_TIME, name) for task in tasks)
        return idle

    def could_start(self, name: str) -> bool:
        return self.idle_slots(name) > 0 and (not self.uses_process(name) or self._dispatcher.idle_processes() > 0)

    def free_slots(self, name: str) -> int:
        """Those that no task has come for."""
        return self.idle_slots(name) - self._arrived_for[name]

    def free_processes(self) -> int:
        return self._dispatcher.idle_processes() - self._arrived_processes

    def has_room(self, name: str) -> bool:
        lacks_process = self.uses_process(name) and self.free_processes() <= 0
        return self.free_slots(name) > 0 and not (lacks_process or self.is_shut())

    def moved(self, tx: Tx, row: Row) -> None:
        is_ready = row.task.state == State.QUEUED and not (row.executor or row.hold or row.task.turns)
        if is_ready and row.assignment(tx).HasField("wish") and provisional.has(tx, row):
            self._change(tx, row.seq, (row.task.worker, self.uses_process(row.task.worker)))
        else:
            self.left(tx, row)

    def left(self, tx: Tx, row: Row) -> None:
        self._change(tx, row.seq, None)

    def _change(self, tx: Tx, seq: int, entry: tuple[str, bool] | None) -> None:
        if (earlier := self.arrived.get(seq)) != entry:
            self._set(seq, entry)
            tx.on_rollback(partial(self._set, seq, earlier))

    def _set(self, seq: int, entry: tuple[str, bool] | None) -> None:
        for each, change in ((self.arrived.pop(seq, None), -1), (entry, 1)):
            if each:
                self._arrived_for[each[0]] += change
                self._arrived_processes += change * each[1]
        if entry:
            self.arrived[seq] = entry
