"""What a start does with the tasks that the last run left here."""

from covey_node.store import culprits
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.stopping import Stopping
from covey_node.workers.catalog import Catalog

_CUT_OFF = "the node stopped during its turn, which may have acted; only a retry runs it again"
_NOT_RUN = 'it was queued when the node stopped, and on_restart = "not_run"'


def recover(tx: Tx, lifecycle: Lifecycle, stopping: Stopping, catalog: Catalog) -> None:
    workers, default = catalog.worker_settings(), catalog.node_settings().on_restart

    def skip(tx: Tx, seq: int) -> None:
        row = rows.get(tx, seq)
        own = workers[row.task.worker].on_restart if row.task.worker in workers else None
        if (own or default) == "not_run" and not (row.task.turns or row.is_unplaced):
            lifecycle.apply(tx, row, Event.SKIP, "restart", _NOT_RUN)

    def cut_off(tx: Tx, seq: int) -> None:
        row = rows.get(tx, seq)
        row.task.summary = row.task.summary or row.task.report.strip()[:400]
        if row.task.cancel_cause:
            stopping.end_stopped(tx, row, row.task.cancel_cause)
        else:
            lifecycle.apply(tx, row, Event.INTERRUPT, "restart", _CUT_OFF)

    here = "SELECT seq FROM tasks WHERE state = ? AND executor = '' ORDER BY seq"
    if "not_run" in {default, *(settings.on_restart for settings in workers.values())}:
        # Newest first, so that each is given its own cause and not a failed dependency's.
        culprits.for_each_task(tx, tx.column(f"{here} DESC", "queued"), skip)
    culprits.for_each_task(tx, tx.column(here, "running"), cut_off)
