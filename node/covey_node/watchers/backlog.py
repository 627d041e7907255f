"""The default due time is for the work itself. The wait for a turn does not count while the queue moves."""

from collections.abc import Callable

from covey.v1.node_pb2 import Worker
from covey.words import State
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import OPEN_SQL, Hold, Row
from covey_node.watchers.records import Watch

_MOST_SURVEYED = 32
_RUNNING = "INDEXED BY tasks_by_state WHERE state = 'running' AND executor = ? AND worker = ?"
_JUST_ENDED = """
WHERE seq IN (SELECT seq FROM (SELECT seq, executor, worker FROM tasks INDEXED BY tasks_by_settling
                               WHERE settled_at IS NOT NULL ORDER BY settled_at DESC LIMIT 1000)
              WHERE executor = ? AND worker = ? LIMIT 20)"""
_SERVING = f"WHERE seq IN (SELECT task FROM side_tasks WHERE serves = ?) AND +{OPEN_SQL}"
_SIBLINGS_DUE = f"""
SELECT max(due_at) FROM watchers WHERE state = 'open' AND task IN (
    SELECT seq FROM tasks INDEXED BY tasks_by_parent WHERE parent = ? AND hold IN ('', 'worker') AND {OPEN_SQL})"""


class Backlog:
    """For one commit, in which many watchers may ask about the same queue."""

    def __init__(
        self,
        tx: Tx,
        period_s: float,
        is_linked: Callable[[str], bool],
        shortened_at: Callable[[str, str], float],
        prospects: Callable[[Tx, Row], list[Worker]],
    ) -> None:
        self._prospects = prospects
        self._tx, self._period_s, self._is_linked, self._shortened_at = tx, period_s, is_linked, shortened_at
        self._queues: dict[tuple[str, str], tuple[float, dict[tuple[str, str], float]]] = {}

    def in_time_until(self, watch: Watch) -> float:
        """For a watcher whose due time has come. A moment that has passed means that the task is overdue."""
        row, task = watch.row, watch.row.task
        if row.ended or task.due_at == watch.watcher.due_at:
            return 0
        if row.hold == Hold.SLOT:
            return float(self._tx.one(_SIBLINGS_DUE, row.parent)[0] or 0)
        # Its candidates or its review may be what waits in a queue.
        sides = rows.select(self._tx, _SERVING, row.seq) if task.state == State.CHECKING else []
        return max(map(self._until, (row, *sides)))

    def _until(self, row: Row) -> float:
        task = row.task
        if task.state != State.QUEUED:
            return self._after(row, task.started_at)
        if row.hold == Hold.WORKER:
            able = self._prospects(self._tx, row)[:_MOST_SURVEYED]
            return max((self._queue("" if w.node == task.origin else w.node, w.name)[0] for w in able), default=0)
        # A reason says that more than its turn is lacking: its worker is paused, say, or its base has not come.
        if task.reason or (row.executor and not self._is_linked(row.executor)):
            return 0
        moving_until, by_session = self._queue(row.executor, task.worker)
        return by_session.get((row.scope, task.session), moving_until)

    def _queue(self, executor: str, worker: str) -> tuple[float, dict[tuple[str, str], float]]:
        if (executor, worker) not in self._queues:
            self._queues[executor, worker] = self._survey(executor, worker)
        return self._queues[executor, worker]

    def _survey(self, executor: str, worker: str) -> tuple[float, dict[tuple[str, str], float]]:
        """Until when the queue counts as moving, and until when each task that holds a session is in time."""
        moments, by_session = [self._shortened_at(executor, worker) + self._period_s], {}
        for row in rows.select(self._tx, _RUNNING, executor, worker):
            task = row.task
            moments.append(until := max(self._after(row, max(task.started_at, task.queued_at)), task.due_at))
            if task.session:
                by_session[row.scope, task.session] = until
        ran = (row for row in rows.select(self._tx, _JUST_ENDED, executor, worker) if row.task.started_at)
        return max(*moments, *(self._after(row, row.task.ended_at) for row in ran), 0), by_session

    def _after(self, row: Row, moment: float) -> float:
        """The moment may be by a peer's clock, and cannot be later than this node heard of it."""
        return min(moment, row.task.updated_at) + self._period_s
