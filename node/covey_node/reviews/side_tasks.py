"""The tasks that an origin starts for another of its tasks. They are no children, which would be its executor's."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from covey.errors import Draining, WrongState
from covey.limits import MAX_ID_CHARS, MAX_WAIT_S
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import TaskSpec, Usage
from covey.words import CancelCause, State
from covey_node.delegation.placement import Placement
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kin, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake
from covey_node.tasks.places import Place
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.tasks.stopping import Stopping

T = TypeVar("T")

_SERVING = "seq IN (SELECT task FROM side_tasks WHERE serves = ?)"
_MOST = 2**32 - 1


def id_for(row: Row, suffix: str) -> str:
    """The same after a crash, so that nothing is started twice."""
    stem = row.task.task_id
    if len(stem) + 1 + len(suffix) > MAX_ID_CHARS:
        stem = f"{stem[: MAX_ID_CHARS // 2]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
    return f"{stem}.{suffix}"


def find(db: Reader, row: Row, task_id: str) -> Row | None:
    """A turn may send a task under any id, and that one is not found."""
    side = rows.find(db, row.scope, task_id)
    return side if side and _served_seq(db, side) == row.seq else None


def served_by(db: Reader, side: Row) -> Row | None:
    return rows.get(db, seq) if (seq := _served_seq(db, side)) else None


def of(db: Reader, row: Row, condition: str = "1") -> list[Row]:
    return rows.select(db, f"WHERE {_SERVING} AND {condition} ORDER BY seq", row.seq)


def _served_seq(db: Reader, side: Row) -> int:
    return int((db.one("SELECT serves FROM side_tasks WHERE task = ?", side.seq) or (0,))[0])


def is_needed(db: Reader, side: Row) -> bool:
    return not side.plain and bool(_served_seq(db, side))


def release(tx: Tx, pruned: Row) -> None:
    """They go right after it, so that its id can be used again."""
    if not pruned.plain:
        tx.run(f"UPDATE tasks SET settled_at = 0 WHERE {_SERVING} AND settled_at NOT NULL", pruned.seq)


def add_usage(total: Usage, spent: Usage) -> None:
    for count in ("input_tokens", "output_tokens", "model_calls", "tool_calls"):
        setattr(total, count, min(getattr(total, count) + getattr(spent, count), _MOST))
    total.duration_s += spent.duration_s if spent.duration_s > 0 else 0


class SideTasks:
    def __init__(
        self, store: Store, intake: Intake, placement: Placement, stopping: Stopping, changes: Changes
    ) -> None:
        self._store, self._intake, self._placement = store, intake, placement
        self._stopping, self._changes = stopping, changes
        self._workers_changed = asyncio.Event()

    def workers_changed(self) -> None:
        self._workers_changed.set()
        self._workers_changed = asyncio.Event()

    def places(self, db: Reader, row: Row, spec: TaskSpec, count: int) -> list[Place]:
        # Like a turn, a task that is under way may still use the workers of a node that drains.
        caller = replace(kin.caller_for(row, row.assignment(db)), turn_of=row.seq)
        return self._placement.spread(caller, spec, count)

    def start(self, tx: Tx, row: Row, assignment: Assignment, place: Place, title: str = "") -> Row:
        side = self._intake.start_for(tx, row, assignment, place, title)
        tx.run("INSERT INTO side_tasks VALUES (?, ?)", side.seq, row.seq)
        return side

    async def write(self, judged: Row, work: Callable[[Tx, Row], T]) -> T:
        """For a stage, while its task has the same answer. It waits for as long as a worker's node drains."""

        def if_current(tx: Tx) -> T:
            task = (row := rows.get(tx, judged.seq)).task
            if (task.state, task.attempt, task.turns) != (State.CHECKING, judged.task.attempt, judged.task.turns):
                raise WrongState(f"{task.task_id} has gone on")
            if task.cancel_requested:
                raise WrongState(f"{task.task_id} is being stopped")
            return work(tx, row)

        while True:
            changed = self._workers_changed
            try:
                return await self._store.write_until_stored(if_current)
            except Draining:
                await changed.wait()

    async def ended(self, seq: int) -> Row:
        while not (side := rows.get(self._store.reader, seq)).ended:
            await self._changes.ending(seq, MAX_WAIT_S)
        return side

    def stop_all(self, tx: Tx, row: Row) -> None:
        for side in of(tx, row, f"(+{OPEN_SQL} OR has_children)"):
            self._stopping.stop(tx, side, CancelCause.PARENT_STOPPED)

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        """What a candidate has sent may outlive it, and the task too."""
        if row.task.candidates:
            self.stop_all(tx, row)
