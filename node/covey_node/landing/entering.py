"""How work gets into a queue and out of it again, and how an entry follows its task."""

import shlex
from collections.abc import Sequence

from covey.errors import InvalidArgument, LimitExceeded, WrongState
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing, LandingSource
from covey.v1.task_pb2 import Task
from covey.words import LandingState as State
from covey.words import Outcome
from covey.worktrees import require_work
from covey_node.landing import records
from covey_node.landing.records import Queue, Records
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.digest import clip
from covey_node.tasks.intake import require_accepted
from covey_node.tasks.rows import Row
from covey_node.worktrees.habits import TRAILER
from covey_node.worktrees.stores import Stores

MAX_OPEN = 2000

_SUBJECT_CHARS = 100


class Entering:
    def __init__(self, stores: Stores, kept: Records) -> None:
        self._stores, self._records = stores, kept

    def add(self, tx: Tx, queue: Queue, sources: Sequence[LandingSource]) -> list[Landing]:
        for source in sources:
            if source.task_id:
                require_accepted(rows.require(tx, queue.scope, source.task_id))
        return [
            self.add_task(tx, queue, rows.require(tx, queue.scope, source.task_id))
            if source.task_id
            else self._add_branch(tx, queue, source.branch)
            for source in sources
        ]

    def cancel(self, tx: Tx, scope: str, entry: Landing) -> None:
        if entry.state == State.PASSED:
            self._records.start_over(tx, records.queue(tx, entry.queue_id))
        entry.caused_by = 0
        self._records.put(tx, scope, entry, State.LEFT_OUT, "you took it out")

    def accepted(self, tx: Tx, row: Row) -> None:
        if (
            row.sender
            or not (row.task.worktree.branch or row.task.follows)
            or not (assignment := row.assignment(tx)).spec.land
        ):
            return
        if not (queue := records.queue_for(tx, row.scope, assignment.base)):
            raise InvalidArgument(
                "only the user may have work landed, on a branch whose queue is open",
                "Send it with the command or the Python client, or call `Land` first and name `base.branch`.",
            )
        self.add_task(tx, queue, row)

    def ended(self, tx: Tx, row: Row) -> None:
        for entry in _of_task(tx, row):
            if entry.state in (State.WAITING, State.SENT_BACK):
                self._follow(tx, entry, row)

    def reopened(self, tx: Tx, row: Row) -> None:
        for entry in _of_task(tx, row):
            if entry.state == State.LEFT_OUT and entry.caused_by == entry.id and self._is_latest(tx, row.scope, entry):
                entry.caused_by = 0
                self._records.put(tx, row.scope, entry, State.SENT_BACK if entry.rounds else State.WAITING)
                for other in records.in_states(tx, entry.queue_id, State.LEFT_OUT):
                    if other.caused_by == entry.id and self._is_latest(tx, row.scope, other):
                        other.caused_by = 0
                        self._records.put(tx, row.scope, other, State.QUEUED)

    def pruned(self, tx: Tx, row: Row) -> None:
        """The task of a plan that was refused goes without an ending."""
        if row.task.worktree.branch and not row.ended:
            tx.run("DELETE FROM landings WHERE scope = ? AND task_id = ?", row.scope, row.task.task_id)

    def is_needed(self, db: Reader, row: Row) -> bool:
        return any(not entry.ended_at for entry in _of_task(db, row))

    def restored(self, tx: Tx) -> None:
        """What was open in the copy may have landed since, and been reverted."""
        for number in tx.column("SELECT DISTINCT queue FROM landings WHERE ended_at IS NULL"):
            self._records.start_over(tx, queue := records.queue(tx, number))
            for entry in records.open_in(tx, number):
                why = "the node was restored from a copy, and it may have landed since"
                self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))

    def add_task(self, tx: Tx, queue: Queue, row: Row) -> Landing:
        task = row.task
        if row.ended or not task.worktree.branch:
            require_work(task)
        if row.sender or not self.is_of(queue, row.assignment(tx).base):
            raise InvalidArgument(
                f"{task.task_id} was not sent from {queue.record.tip.path}, or not to this node",
                "Fetch its branch into that repository, and land the branch.",
            )
        if row.ended and task.outcome != Outcome.COMPLETED:
            raise WrongState(f"{task.task_id} has the outcome {task.outcome}", "Only completed work lands.")
        entry = Landing(name=task.task_id, task_id=task.task_id, plan_id=task.plan_id)
        entry = self._add(tx, queue, entry, task.worktree.commit, State.WAITING)
        if entry.state == State.WAITING:
            self._follow(tx, entry, row)
        return entry

    def _add_branch(self, tx: Tx, queue: Queue, base: Base) -> Landing:
        if not self.is_of(queue, base):
            raise InvalidArgument(f"the branch {base.branch} is not of {queue.record.tip.path}")
        entry = Landing(name=base.branch, commit=base.commit, first_commit=base.commit, is_placed=True)
        entry.message = f"Merge branch '{base.branch}'\n"
        return self._add(tx, queue, entry, base.commit, State.QUEUED)

    def _add(self, tx: Tx, queue: Queue, entry: Landing, commit: str, state: State) -> Landing:
        earlier = records.latest_in(tx, queue, entry.name)
        if earlier and earlier.state != State.LEFT_OUT and earlier.first_commit in ("", commit):
            return earlier
        (count,) = tx.one("SELECT count(*) FROM landings WHERE scope = ? AND ended_at IS NULL", queue.scope)
        if count >= MAX_OPEN:
            raise LimitExceeded(f"a user may have {MAX_OPEN:,} open landings", limit="max_open_landings")
        entry.queue_id = queue.record.id
        self._records.put(tx, queue.scope, entry, state)
        return entry

    def is_of(self, queue: Queue, base: Base) -> bool:
        return self._stores.path_of(queue.scope, base) == self._stores.path_of(queue.scope, queue.record.tip)

    @staticmethod
    def _is_latest(db: Reader, scope: str, entry: Landing) -> bool:
        return any(each.id == entry.id for each in records.latest(db, scope, entry.name))

    def _follow(self, tx: Tx, entry: Landing, row: Row) -> None:
        task, work = row.task, row.task.worktree
        if not row.ended:
            return
        if task.outcome != Outcome.COMPLETED or not work.commit or work.omitted:
            why = f"{task.task_id} has the outcome {task.outcome}: {work.omitted or task.reason or task.summary}"
            entry.caused_by, root = entry.id, shlex.quote(task.caused_by or task.task_id)
            action = "" if task.outcome == Outcome.CANCELLED else f"covey task retry {root}"
            self._records.put(tx, row.scope, entry, State.LEFT_OUT, why, action)
            return
        entry.commit = entry.branches[work.branch] = work.commit
        entry.base = _start_of(tx, row)
        entry.checkout, entry.node = row.assignment(tx).base.name, task.node
        if not entry.first_commit:
            entry.first_commit, entry.message = work.commit, message_for(task)
        self._records.put(tx, row.scope, entry, State.QUEUED)


def land_again(queue: Queue, *entries: Landing) -> str:
    return shlex.join(["covey", "land", *(entry.name for entry in entries), "--into", queue.branch])


def message_for(task: Task) -> str:
    """What a repair has added to the summary is no part of it."""
    summary = task.summary.partition("\n\n")[0].replace("\0", "").strip() or task.title or task.task_id
    first, _, rest = summary.partition("\n")
    subject = clip(first := first.strip(), _SUBJECT_CHARS)
    trailers = f"Covey-Task: {task.task_id}\n{TRAILER}: {task.worker}@{task.node}\n"
    return "\n\n".join(filter(None, [subject, rest.strip() if subject == first else summary, trailers]))


def _start_of(db: Reader, row: Row) -> str:
    """Work that went on from a task which did not complete stands for that too."""
    while not row.task.worktree.replaces and (name := row.assignment(db).base_task):
        below = rows.find(db, row.scope, name)
        if not below or below.task.outcome == Outcome.COMPLETED or below.task.worktree.commit != row.task.worktree.base:
            break
        row = below
    return row.task.worktree.base


def _of_task(db: Reader, row: Row) -> list[Landing]:
    if row.sender or not row.task.worktree.branch:
        return []
    return records.select(db, "scope = ? AND task_id = ?", row.scope, row.task.task_id)
