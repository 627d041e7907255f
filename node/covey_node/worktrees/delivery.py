"""At a task's origin: its commit comes home, and only then does the task end."""

import tempfile
from pathlib import Path

from covey.errors import CoveyError, NotFound, WrongState
from covey.git import BRANCH_PREFIX, COMMIT, Repository
from covey.v1.coding_pb2 import Base, Worktree
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, Outcome, State
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.worktrees.bases import NO_REFS
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.transfers import Transfers, too_old


async def deliver(store: ObjectStore, base: Base, work: Worktree, max_bytes: int) -> str:
    """Adds the branch to the owner's repository, and says so in `work`. Returns a notice if it cannot."""
    work.branch, work.delivered = BRANCH_PREFIX + base.name, False
    if not base.deliver:
        return ""
    target = Repository(Path(base.path))
    try:
        if not await target.commit_of(base.commit):
            raise NotFound("the repository is not there")
        if not await target.has_all_of(work.commit):
            with tempfile.TemporaryFile(dir=store.path) as bundle:
                await store.write_bundle(work.commit, [base.commit], bundle, max_bytes)
                await target.read_bundle(bundle, work.commit)
        work.branch, work.delivered = await target.add_branch(work.branch, work.commit), True
    except (CoveyError, OSError) as error:
        return f"the branch could not be put in {base.path}: {error}; `covey task fetch` gets it"
    return ""


def _fail(run: Task, code: str, reason: str) -> None:
    run.state, run.outcome, run.reason_code, run.reason = State.FAILED, Outcome.FAILED, code, reason


class Arrivals:
    def __init__(self, store: Store, lifecycle: Lifecycle, stores: Stores, transfers: Transfers) -> None:
        self._store, self._lifecycle, self._stores, self._transfers = store, lifecycle, stores, transfers
        self.jobs = Jobs()

    def intercept(self, tx: Tx, row: Row, run: Task) -> bool:
        """Holds back an executor's word that a task has ended, until its commit is here."""
        if not row.task.worktree.branch:
            run.ClearField("worktree")
            return False
        base, work = row.assignment(tx).base, run.worktree
        work.branch, work.base, work.delivered = BRANCH_PREFIX + base.name, base.commit, False
        work.commit = work.commit if COMMIT.fullmatch(work.commit) else ""
        if run.state in ENDINGS and work.commit and base.outline and self._transfers.knows_no_outlines(row.executor):
            run.notices.append(NO_REFS)
            if base.needs and run.state == State.COMPLETED:
                _fail(run, WrongState.code, too_old(row.executor, base).message)
        if not (work.commit and run.state in ENDINGS):
            return False
        tx.run("REPLACE INTO arrivals VALUES (?, ?)", row.seq, run.SerializeToString())
        row.task.reason = f"fetching its branch from {row.executor}"
        self._lifecycle.save(tx, row)
        self._start(tx, row, run)
        return True

    def recover(self, tx: Tx) -> None:
        for seq, run in tx.all("SELECT task, run FROM arrivals"):
            self._start(tx, rows.get(tx, seq), Task.FromString(run))

    def _start(self, tx: Tx, row: Row, run: Task) -> None:
        tx.after_commit(lambda: self.jobs.start(row.seq, self._arrive(row, run)))

    async def _arrive(self, row: Row, run: Task) -> None:
        base, work = row.assignment(self._store.reader).base, run.worktree
        try:
            store = await self._transfers.result_of(row, work.commit)
            work.diffstat = await store.diffstat(base.commit, work.commit)
            if notice := await deliver(store, base, work, self._stores.max_bytes):
                run.notices.append(notice)
        except (CoveyError, OSError) as error:
            lost = f"its branch could not be fetched from {row.executor}: {error}"[:2000]
            if run.state == State.COMPLETED:
                _fail(run, "branch_lost", lost)
            else:
                run.notices.append(lost)

        def believe(tx: Tx) -> None:
            if tx.one("SELECT 1 FROM arrivals WHERE task = ?", row.seq):
                current, copy = rows.get(tx, row.seq), Task.FromString(run.SerializeToString())
                self._lifecycle.copy_run(tx, current, copy)

        await self._store.write_until_stored(believe)

    def ended(self, tx: Tx, row: Row) -> None:
        if row.task.worktree.branch:
            tx.run("DELETE FROM arrivals WHERE task = ?", row.seq)
            tx.after_commit(lambda: self.jobs.cancel(row.seq))
