"""What the log says of tasks: their states, and never their text."""

import logging
from collections.abc import Awaitable

from covey.endings import place_of
from covey.words import State
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.telemetry.logs import current_task_id
from covey_node.workers.turn import ActiveTurn, Runner

log = logging.getLogger(__name__)

_NOTABLE = frozenset({State.FAILED, State.TIMED_OUT, State.INTERRUPTED})


def step(tx: Tx, row: Row) -> None:
    if log.isEnabledFor(logging.DEBUG):
        _tell(tx, row)


def ended(tx: Tx, row: Row) -> None:
    if row.task.state in _NOTABLE and not log.isEnabledFor(logging.DEBUG):
        _tell(tx, row)


def naming_the_task(turn: ActiveTurn, run: Runner) -> Awaitable[None]:
    """Each turn has a context of its own, so this needs no undoing."""
    current_task_id.set(turn.task_id)
    return run(turn)


def _tell(tx: Tx, row: Row) -> None:
    task = row.task
    level = logging.INFO if task.state in _NOTABLE else logging.DEBUG
    if log.isEnabledFor(level):
        why = f": {task.reason_code}" if task.reason_code else ""
        line = f"Attempt {task.attempt} on {place_of(task)} is {task.state}{why}"
        tx.after_commit(lambda: log.log(level, "%s", line, extra={"task_id": task.task_id}))
