"""At an executor: fetches the base of a peer's task ahead of its turn."""

import logging

from covey.errors import CoveyError
from covey_node.store.transaction import Tx
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.rows import Row
from covey_node.worktrees.transfers import Transfers, too_old

log = logging.getLogger(__name__)


class Prefetching:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self.jobs = Jobs()

    def accepted(self, tx: Tx, row: Row) -> None:
        """The base is fetched while the origin is known to be there, however long the task then queues."""

        async def prefetch() -> None:
            try:
                await self._transfers.base_of(row)
            except CoveyError as error:
                log.info("The base of %s is left to its turn: %s", row.task.task_id, error.message)

        if row.executor and self._transfers.knows_no_outlines(row.executor) and (base := row.assignment(tx).base).needs:
            raise too_old(row.executor, base)
        if row.sender and row.task.worktree.branch:
            tx.after_commit(lambda: self.jobs.start(row.seq, prefetch()))

    def ended(self, tx: Tx, row: Row) -> None:
        if row.sender and row.task.worktree.branch:
            tx.after_commit(lambda: self.jobs.cancel(row.seq))
