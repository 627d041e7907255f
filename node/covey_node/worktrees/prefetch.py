"""At an executor: fetches the base of a peer's task, which takes no worker until that has come."""

from functools import partial

from covey.errors import CoveyError, ShuttingDown
from covey.words import State
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import Row
from covey_node.workers.dispatcher import Dispatcher
from covey_node.workers.turn import Host
from covey_node.worktrees.transfers import Transfers, too_old


class Prefetching:
    def __init__(
        self, store: Store, lifecycle: Lifecycle, host: Host, dispatcher: Dispatcher, transfers: Transfers
    ) -> None:
        self._store, self._lifecycle, self._host = store, lifecycle, host
        self._dispatcher, self._transfers = dispatcher, transfers
        self.jobs = Jobs()

    def accepted(self, tx: Tx, row: Row) -> None:
        if row.executor and self._transfers.knows_no_outlines(row.executor) and (base := row.assignment(tx).base).needs:
            raise too_old(row.executor, base)

    def released(self, tx: Tx, row: Row) -> None:
        """The base is fetched while the origin is known to be there, however long the task then queues."""
        if row.sender and row.task.worktree.branch and not self._transfers.has_base(tx, row):
            self._dispatcher.keep_back(tx, row, kept=True)
            row.task.reason = f"waiting for its base to come from {row.sender}"
            self._lifecycle.save(tx, row)
            tx.after_commit(lambda: self.jobs.start(row.seq, self._fetch(row)))

    def recover(self, tx: Tx) -> None:
        queued = tx.column("SELECT seq FROM tasks WHERE state = 'queued' AND hold = '' AND sender != ''")
        culprits.for_each_task(tx, queued, lambda tx, seq: self.released(tx, rows.get(tx, seq)))

    def ended(self, tx: Tx, row: Row) -> None:
        if row.sender and row.task.worktree.branch:
            self._dispatcher.keep_back(tx, row, kept=False)
            tx.after_commit(lambda: self.jobs.cancel(row.seq))

    async def _fetch(self, row: Row) -> None:
        failure = None
        try:
            await self._host.shortages.outlasted(partial(self._transfers.base_of, row), self._host.reason_of(row))
        except ShuttingDown:
            return
        except Exception as error:
            failure = error
        await self._store.write_until_stored(partial(self._fetched, row.seq, row.task.attempt, failure))

    def _fetched(self, seq: int, attempt: int, failure: Exception | None, tx: Tx) -> None:
        """An error that is no refusal is left for the turn to meet and to name."""
        for row in rows.select(tx, "WHERE seq = ? AND attempt = ? AND state = ?", seq, attempt, State.QUEUED):
            self._dispatcher.keep_back(tx, row, kept=False)
            if isinstance(failure, CoveyError):
                self._lifecycle.apply(tx, row, Event.FAIL, failure.code, failure.message)
            else:
                row.task.reason = self._host.catalog.why_waiting(row.task.worker)
                self._lifecycle.save(tx, row)
