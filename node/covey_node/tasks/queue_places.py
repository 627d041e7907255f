"""Where a task stands in the queue of the worker that it named. It is worked out for one answer, and never stored."""

from collections import defaultdict
from functools import cached_property

from covey.endings import place_of
from covey.v1.task_pb2 import Task
from covey.words import State
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.kinds import Kind
from covey_node.tasks.rows import Row

# A priority is only in a task's record, so each has to be read.
MOST_COUNTED = 500
_QUEUED = "INDEXED BY tasks_by_state WHERE state = 'queued' AND scope = ?"


def stays_behind(task: Task) -> bool:
    """It continues a conversation, whose order no priority changes."""
    return bool(task.follows) or task.kind == Kind.MESSAGE


class QueuePlaces:
    """Of one user's tasks. Those of other users are not theirs to count."""

    def __init__(self, db: Reader, scope: str) -> None:
        self._db, self._scope = db, scope

    def added_to(self, shown: Task, row: Row) -> Task:
        if shown.state != State.QUEUED or row.hold or not (position := self._positions.get(row.seq)):
            return shown
        (task := Task()).CopyFrom(shown)
        task.queue_position = position
        return task

    @cached_property
    def _positions(self) -> dict[int, int]:
        """In the order of `WorkerQueue`, also for a worker on a peer."""
        if self._db.one(f"SELECT 1 FROM tasks {_QUEUED} LIMIT 1 OFFSET {MOST_COUNTED}", self._scope):
            return {}
        queued = rows.select(self._db, f"{_QUEUED} AND hold = ''", self._scope)
        queues, last_ranks = defaultdict[str, list[tuple[int, float, int]]](list), dict[tuple[str, str], int]()
        for row in sorted(queued, key=lambda row: (row.task.queued_at, row.seq)):
            task, rank = row.task, -row.task.priority
            session = (place := place_of(task), task.session or task.task_id)
            last_ranks[session] = last = max(rank, last_ranks.get(session, rank))
            queues[place].append((last if stays_behind(task) else rank, task.queued_at, row.seq))
        return {seq: number for queue in queues.values() for number, (*_, seq) in enumerate(sorted(queue), 1)}
