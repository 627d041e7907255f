"""Stopping a task and its descendants."""

from collections.abc import Callable
from functools import partial

from covey.words import CancelCause, State
from covey_node.store.transaction import Tx
from covey_node.tasks import blocked, rows
from covey_node.tasks.arrears import PAGE, Arrears, Chore, Debt, Steps, each_task, next_seq
from covey_node.tasks.hooks import Hooks
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import Row

EVENT_OF_CAUSE: dict[str, Event] = {
    CancelCause.ASKED: Event.CANCEL,
    CancelCause.PARENT_STOPPED: Event.CANCEL,
    CancelCause.REMOVED: Event.CANCEL,
    CancelCause.DROPPED: Event.DROP,
    CancelCause.DEADLINE: Event.TIME_OUT,
    CancelCause.SHUTDOWN: Event.INTERRUPT,
    CancelCause.EVICTED: Event.INTERRUPT,
}
_WHY: dict[str, str] = {
    CancelCause.ASKED: "it was cancelled on request",
    CancelCause.PARENT_STOPPED: "its parent was stopped",
    CancelCause.DROPPED: "it was dropped from its plan",
    CancelCause.REMOVED: "its user or its origin was removed from the mesh, or its origin has lost it",
    CancelCause.SHUTDOWN: "the node shut down during its turn, which may have acted",
}


class Stopping:
    def __init__(self, lifecycle: Lifecycle, arrears: Arrears) -> None:
        self._lifecycle, self._arrears = lifecycle, arrears
        # Told of a task that is at work here or may be on a peer. Whoever holds it ends it.
        self.asked = Hooks[Callable[[Tx, Row, CancelCause], None]]()

    def stop(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        """An ended task keeps its ending, but no longer needs its user, and descendants that outlived it stop."""
        if not row.ended:
            row.task.cancel_requested = True
            row.task.cancel_cause = row.task.cancel_cause or cause
            at_work = row.task.state in (State.RUNNING, State.CHECKING)
            if row.hold or not (row.executor or at_work):
                self.end_stopped(tx, row, cause)
                return
            self._lifecycle.save(tx, row)
        elif cause == CancelCause.ASKED and (row.task.caused_by or blocked.is_left_to_the_user(row)):
            # It is given up, and no retry of another task brings it back.
            row.task.cancel_requested = True
            self._lifecycle.save(tx, row)
        for listener in self.asked.of(row):
            listener(tx, row, cause)
        self._owe_children(tx, row)

    def end_stopped(self, tx: Tx, row: Row, cause: str, reason: str = "") -> None:
        row.task.cancel_cause = cause
        self._lifecycle.apply(tx, row, EVENT_OF_CAUSE[cause], cause, reason or _WHY[cause])
        # The children of an interrupted task go on: its retry will find them under the same ids.
        if EVENT_OF_CAUSE[cause] != Event.INTERRUPT:
            self._owe_children(tx, row)

    def stop_children(self, tx: Tx, debt: Debt) -> Steps:
        """Newest first, so that a child is cancelled before a sibling's ending can fail it."""
        sql = f"""SELECT seq, iif({rows.OPEN_SQL} OR has_children, seq, NULL)
                  FROM tasks INDEXED BY tasks_by_age_in_family
                  WHERE parent = ? AND seq < ? ORDER BY seq DESC LIMIT {PAGE}"""
        stop = partial(self.stop, cause=CancelCause.PARENT_STOPPED)
        return each_task(partial(tx.all, sql, debt.subject), debt.place, stop)

    def _owe_children(self, tx: Tx, row: Row) -> None:
        if row.task.children and not row.executor:
            self._arrears.owe(tx, row.scope, Chore.STOP_CHILDREN, row.seq, next_seq(tx))
