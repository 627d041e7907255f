"""Which workers could take a waiting task, and how that is told to its user."""

from itertools import islice

from covey import lapses
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import Attention, Task
from covey_node.delegation import moves
from covey_node.delegation.placement import Placement
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.versions import Versions
from covey_node.placing.lines import Ask, Lines
from covey_node.placing.offers import Offers
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

_MOST_NAMED, _MOST_LOOKED_AT = 4, 32
_UNREACHABLE = "is unreachable"


class Prospects:
    def __init__(
        self, node: str, lines: Lines, workers: MeshWorkers, placement: Placement, versions: Versions, offers: Offers
    ) -> None:
        self._node, self._lines, self._workers = node, lines, workers
        self._placement, self._versions, self._offers = placement, versions, offers
        # Those that could take it now, and by handle what keeps the others from that.
        self._sorted: dict[Ask, tuple[list[Worker], dict[str, str]]] = {}
        workers.on_changed.append(self.forget)

    def forget(self) -> None:
        self._sorted.clear()

    def able(self, db: Reader, ask: Ask) -> list[Worker]:
        """Those that lack nothing but, perhaps, room."""
        return self._sort(db, ask)[0]

    def of_task(self, db: Reader, row: Row) -> list[Worker]:
        return self.able(db, ask) if (ask := self._lines.ask_of(row.seq)) else []

    def awaited(self, db: Reader, scope: str) -> set[str]:
        """The workers that match those of a user's tasks which none could take, even with room."""
        sorted_for = (self._sort(db, ask) for ask in self._lines.by_scope.get(scope, ()))
        return {handle for able, hindrances in sorted_for if not able for handle in hindrances}

    def stranded(self, db: Reader, scope: str) -> list[Attention]:
        """For the first task in each of a user's lines whose workers are all removed or out of reach."""
        lines = self._lines.by_scope.get(scope, {}).items()
        firsts = ((ask, line[0][1]) for ask, line in lines if self._is_stranded(db, ask))
        return [
            need for ask, seq in islice(firsts, _MOST_NAMED) for need in self._needs(db, ask, rows.get(db, seq).task)
        ]

    def _is_stranded(self, db: Reader, ask: Ask) -> bool:
        able, hindrances = self._sort(db, ask)
        return not able and all(why == _UNREACHABLE for why in hindrances.values())

    def _needs(self, db: Reader, ask: Ask, task: Task) -> list[Attention]:
        why = "all that match are unreachable" if self._sort(db, ask)[1] else "none that you may use matches now"
        asked = " ".join(filter(None, [ask.word, *map("=".join, ask.labels)]))
        return [moves.attention(task, f"a worker ({asked}), but {why}")] if moves.is_movable(task) else []

    def shown(self, db: Reader, row: Row) -> Task:
        """Worked out when it is read, since each task that leaves a line moves all those behind it."""
        if not (ask := self._lines.ask_of(row.seq)):
            return row.task
        (task := Task()).CopyFrom(row.task)
        able, hindrances = self._sort(db, ask)
        hindered = [f"{handle} {why}" for handle, why in hindrances.items()]
        if len(able) <= _MOST_LOOKED_AT and (silent := [w for w in able if self._offers.is_silent(w.node)]):
            able = [worker for worker in able if worker not in silent]
            hindered = [*(f"{worker.handle} does not answer" for worker in silent), *hindered]
        facts, unnamed = hindered[:_MOST_NAMED], len(hindered) - _MOST_NAMED
        if unnamed > 0:
            facts.append(f"{unnamed} more cannot take it")
        if able:
            facts.insert(0, f"{able[0].handle} has no room" if len(able) == 1 else f"{len(able)} workers have no room")
        task.queue_position, task.reason_code = self._lines.position(row.seq), "no_free_worker"
        why = ", ".join(facts) or "no worker that you may use matches now"
        task.reason += f", number {task.queue_position:,} in the queue: {why}"
        if self._is_stranded(db, ask):
            task.attention.extend(self._needs(db, ask, task))
        return task

    def _sort(self, db: Reader, ask: Ask) -> tuple[list[Worker], dict[str, str]]:
        # Sessions come without any news of workers.
        if ask.continues or ask not in self._sorted:
            usable = self._placement.usable(ask.scope, ask.word, dict(ask.labels), via_peer=ask.via_peer)
            if ask.continues:
                # A node that drains is about to lose its sessions.
                staying = [worker for worker in usable if not worker.draining]
                usable = self._placement.with_session(db, ask.scope, staying) or usable
            usable = [worker for worker in usable if worker.node != ask.spared] or usable
            judged = [(worker, self._hindrance(ask, worker)) for worker in usable]
            self._sorted[ask] = [w for w, why in judged if not why], {w.handle: why for w, why in judged if why}
        return self._sorted[ask]

    def _hindrance(self, ask: Ask, worker: Worker) -> str:
        if not self._workers.is_reachable(worker.node):
            return _UNREACHABLE
        if ask.needs_grants and self._versions.knows_no_grants(worker.node):
            return "is on a Covey that is too old for it"
        if worker.draining and not (ask.is_own_work and worker.node == self._node):
            return "is draining"
        if worker.HasField("lapse"):
            return f"is paused {lapses.end_of(worker.lapse)} (it {lapses.cause_of(worker.lapse)})"
        return "is paused" if worker.paused else ""
