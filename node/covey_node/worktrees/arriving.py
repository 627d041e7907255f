"""At the origin of a task that ran on a peer: the two stages in which its commit comes home."""

from covey.errors import CoveyError, WrongState
from covey.git import COMMIT
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Worktree
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, Outcome, State
from covey_node.delegation.verdicts import awaits_origin
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds, rows
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail, Pass, Result
from covey_node.tasks.stages import Finish, Stage, Work
from covey_node.worktrees.bases import NO_REFS, show
from covey_node.worktrees.delivery import deliver
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.transfers import Transfers, too_old

_MOST_BEFORE = 20


class Fetching(Stage):
    """Brings the commit that this node is to judge."""

    name = "fetch"

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers

    def applies(self, db: Reader, row: Row) -> bool:
        return bool(row.executor and row.task.worktree.commit) and awaits_origin(db, row)

    def opened(self, tx: Tx, row: Row) -> str:
        return f"fetching its branch from {row.executor}"

    async def run(self, work: Work) -> Finish:
        try:
            await self._transfers.result_of(work.row, work.row.task.worktree.commit)
        except (CoveyError, OSError) as error:
            return _lost(work.row, error)
        return lambda tx, row: Pass()

    def vet(self, tx: Tx, row: Row, run: Task) -> None:
        """Of a worktree, an executor is believed only on what its turns have left."""
        if not row.task.worktree.branch:
            run.ClearField("worktree")
            return
        base, work = row.assignment(tx).base, run.worktree
        show(work, base)
        work.delivered = False
        work.commit, work.start = (commit if COMMIT.fullmatch(commit) else "" for commit in (work.commit, work.start))
        if base.resumes_at and not work.commit:
            # Its new executor has left nothing yet.
            work.CopyFrom(row.task.worktree)
        elif work.commit and (row.task.worktree.commit or base.resumes_at) and row.task.worktree.start:
            work.start = row.task.worktree.start
        elif work.commit and not (work.start and kinds.has(row.task, Trait.CHECKED)):
            # An older executor does not say, and by its word on a message it could spare a change the check.
            work.start = _start_of(tx, row, work)
        if run.state in ENDINGS and work.commit and base.outline and self._transfers.knows_no_outlines(row.executor):
            run.notices.append(NO_REFS)
            if base.needs and run.state == State.COMPLETED:
                run.state, run.outcome = State.FAILED, Outcome.FAILED
                run.reason_code, run.reason = WrongState.code, too_old(row.executor, base).message


class Delivering(Stage):
    """Puts the branch in the user's repository, however the task has ended."""

    name = "deliver"

    def __init__(self, db: Reader, stores: Stores, transfers: Transfers) -> None:
        self._db, self._stores, self._transfers = db, stores, transfers

    def applies(self, db: Reader, row: Row) -> bool:
        return bool(row.task.worktree.commit)

    def opened(self, tx: Tx, row: Row) -> str:
        return f"fetching its branch from {row.task.node}"

    async def run(self, work: Work) -> Finish:
        def finish(tx: Tx, row: Row) -> Result:
            row.task.worktree.CopyFrom(branch)
            row.task.notices.extend(filter(None, [notice]))
            return Pass()

        base, branch = work.row.assignment(self._db).base, Worktree()
        branch.CopyFrom(work.row.task.worktree)
        try:
            store = await self._transfers.result_of(work.row, branch.commit)
            branch.diffstat = await store.diffstat(base.commit, branch.commit)
            notice = await deliver(store, base, branch, self._stores.max_bytes)
        except (CoveyError, OSError) as error:
            return _lost(work.row, error)
        return finish


def _start_of(db: Reader, row: Row, work: Worktree) -> str:
    """The commit that a task began with, as far as the records of the others in its checkout tell."""
    where = f"""WHERE seq IN (SELECT task FROM checkout_tasks WHERE name = ? AND task < ? ORDER BY task DESC
                              LIMIT {_MOST_BEFORE}) AND +scope = ? ORDER BY seq DESC"""
    before = rows.select(db, where, row.assignment(db).base.name, row.seq, row.scope)
    left = [commit for other in before if (commit := other.task.worktree.commit)]
    return work.commit if work.commit in left else next(iter(left), work.base)


def _lost(row: Row, error: Exception) -> Finish:
    raise_if_shortage(error)
    failure = Fail("branch_lost", f"its branch could not be fetched from {row.executor}: {error}"[:2000])
    return lambda tx, row: failure
