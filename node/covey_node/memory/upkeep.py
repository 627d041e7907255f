"""Starts a turn that no one asked for. It is a task of its own, so it changes no other task's report."""

import logging

from covey.errors import CoveyError
from covey.ids import new_id
from covey.v1.task_pb2 import TaskSpec
from covey.words import Upkeep
from covey_node.store.transaction import Tx
from covey_node.tasks.intake import Intake
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.users.callers import Caller

log = logging.getLogger(__name__)

HOW_TO_SAVE = (
    "Save what will still be true and useful in later work with the remember tool (or `covey memory add TEXT`), "
    "one fact to an entry. If your standing notes for this user need it, replace them with revise_notes "
    "(or `covey memory notes --set TEXT`)."
)


class UpkeepTurns:
    def __init__(self, node: str, intake: Intake, lifecycle: Lifecycle) -> None:
        self._node, self._intake, self._lifecycle = node, intake, lifecycle

    def start(
        self, tx: Tx, caller: Caller, kind: Upkeep, spec: TaskSpec, *, title: str, note: str, session: str = ""
    ) -> None:
        """Covey's words go in a note, since a `command` worker may run its prompt."""
        spec.worker, spec.message = f"{spec.worker}@{self._node}", True

        def accept(tx: Tx) -> None:
            row, _ = self._intake.accept(tx, caller, new_id(), spec, kind=kind, session=session)
            assignment = row.assignment(tx)
            assignment.notes.append(note)
            row.store_assignment(tx, assignment)
            row.task.title = title
            self._lifecycle.save(tx, row)

        try:
            tx.attempt(accept)
        except CoveyError as error:
            log.warning("%s gets no %s turn: %s", spec.worker, kind, error.message)
