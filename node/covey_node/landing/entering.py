"""How work gets into a queue and out of it again, and how an entry follows its task."""

import shlex
from collections.abc import Callable, Container, Sequence

from covey import endings
from covey.errors import InvalidArgument, LimitExceeded, WrongState
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing, LandingQueue, LandingSource
from covey.v1.task_pb2 import Task
from covey.words import LandingState as State
from covey.words import Outcome
from covey.worktrees import require_work
from covey_node.delegation.verdicts import is_only_a_message
from covey_node.landing import records
from covey_node.landing.records import Queue, Records, land_again
from covey_node.reviews import side_tasks
from covey_node.reviews.records import is_approved
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.digest import clip
from covey_node.tasks.intake import require_accepted
from covey_node.tasks.kinds import Kind
from covey_node.tasks.rows import Row
from covey_node.worktrees.habits import TRAILER
from covey_node.worktrees.stores import Stores

MAX_OPEN = 2000
TASK_TRAILER = "Covey-Task"

_SUBJECT_CHARS = 100


class Entering:
    def __init__(self, stores: Stores, kept: Records, stop: Callable[[Tx, Row], None]) -> None:
        self._stores, self._records, self._stop = stores, kept, stop

    def vet(self, db: Reader, scope: str, tip: Base, sources: Sequence[LandingSource]) -> None:
        """Refuses all of them, if `add` would refuse one."""
        queue, is_open = Queue(scope, LandingQueue(tip=tip)), "scope = ? AND ended_at IS NULL"
        for source in sources:
            if source.task_id:
                require_accepted(row := rows.require(db, scope, source.task_id))
                self._require_landable(db, queue, row)
            elif not self.is_of(queue, source.branch):
                raise InvalidArgument(f"the branch {source.branch.branch} is not of {tip.path}")
        names = db.column(f"SELECT name FROM landings WHERE {is_open}", scope)
        if len(names) + len({each.task_id or each.branch.branch for each in sources}.difference(names)) > MAX_OPEN:
            raise too_many()

    def add(self, tx: Tx, queue: Queue, source: LandingSource, gone: Container[int]) -> Landing:
        """At the user's word, so a repair counts as it is. `gone` are entries that the branch has lost again."""
        if source.task_id:
            return self.add_task(tx, queue, rows.require(tx, queue.scope, source.task_id), gone, as_it_is=True)
        name, commit = source.branch.branch, source.branch.commit
        entry = Landing(name=name, commit=commit, first_commit=commit, message=f"Merge branch '{name}'\n")
        entry.is_placed = True
        return self._add(tx, queue, entry, commit, gone)

    def cancel(self, tx: Tx, scope: str, entry_id: int, why: str = "you took it out") -> None:
        for entry in records.select(tx, "seq = ?", entry_id):
            if entry.ended_at and not entry.action:
                return
            is_repairing = entry.state == State.SENT_BACK
            if entry.state == State.PASSED:
                self._records.start_over(tx, records.queue(tx, entry.queue_id))
            entry.caused_by, entry.landed_as = 0, ""
            self._records.put(tx, scope, entry, State.LEFT_OUT, why)
            if is_repairing and (repair := rows.find(tx, scope, entry.task_id)):
                self._stop(tx, repair)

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
            if entry.state in (State.QUEUED, State.TESTING):
                self._records.put(tx, row.scope, entry, State.WAITING)  # A recheck may yet fail it.
            elif (
                entry.state == State.LEFT_OUT and entry.caused_by == entry.id and self._is_latest(tx, row.scope, entry)
            ):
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

    def is_awaited(self, db: Reader, row: Row) -> bool:
        """Whether an entry waits for its answer: its own, or that of the task whose candidate it is."""
        return self.is_needed(db, side_tasks.served_by(db, row) or row)

    def restored(self, tx: Tx) -> None:
        """What was open in the copy may have landed since, and been reverted."""
        for number in tx.column("SELECT DISTINCT queue FROM landings WHERE ended_at IS NULL"):
            self._records.start_over(tx, queue := records.queue(tx, number))
            for entry in records.open_in(tx, number):
                why = "the node was restored from a copy, and it may have landed since"
                self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))

    def add_task(self, tx: Tx, queue: Queue, row: Row, gone: Container[int] = (), *, as_it_is: bool = False) -> Landing:
        self._require_landable(tx, queue, row)
        task, earlier = row.task, records.latest_in(tx, queue, row.task.task_id)
        entry = Landing(name=task.task_id, task_id=task.task_id, plan_id=task.plan_id)
        if earlier and earlier.task_id != task.task_id and earlier.first_commit == task.worktree.commit:
            # Its checkout has moved, and what its repairs have achieved is kept.
            entry.task_id, entry.checkout, entry.node = earlier.task_id, earlier.checkout, earlier.node
            entry.base, entry.commit, entry.first_commit = earlier.base, earlier.commit, earlier.first_commit
            entry.message, entry.conflicts[:] = earlier.message, earlier.conflicts
            entry.branches.update(earlier.branches)
            entry.handed = "" if as_it_is else earlier.handed
        entry = self._add(tx, queue, entry, task.worktree.commit, gone)
        if entry.state == State.WAITING:
            self._follow(tx, entry, row)
        return entry

    def _require_landable(self, db: Reader, queue: Queue, row: Row) -> None:
        task = row.task
        if row.ended or not task.worktree.branch:
            require_work(task)
        if row.sender or not self.is_of(queue, row.assignment(db).base):
            raise InvalidArgument(
                f"{task.task_id} was not sent from {queue.record.tip.path}, or not to this node",
                "Fetch its branch into that repository, and land the branch.",
            )
        if row.ended and task.outcome != Outcome.COMPLETED:
            raise WrongState(f"{task.task_id} has the outcome {task.outcome}", "Only completed work lands.")

    def _add(self, tx: Tx, queue: Queue, entry: Landing, commit: str, gone: Container[int]) -> Landing:
        earlier = records.latest_in(tx, queue, entry.name)
        if earlier and earlier.state != State.LEFT_OUT and earlier.id not in gone:
            if earlier.first_commit in ("", commit):
                return earlier
            self.cancel(tx, queue.scope, earlier.id, "a newer commit has taken its place")
        if tx.one(
            f"SELECT 1 FROM landings WHERE scope = ? AND ended_at IS NULL LIMIT 1 OFFSET {MAX_OPEN - 1}", queue.scope
        ):
            raise too_many()
        entry.queue_id = queue.record.id
        self._records.put(tx, queue.scope, entry, State.QUEUED if entry.commit else State.WAITING)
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
            which = "repair" if entry.rounds else "task"
            why = f"its {which} ended {endings.word_of(task)}: {work.omitted or task.reason or task.summary}"
            entry.caused_by, root = entry.id, shlex.quote(task.caused_by or task.task_id)
            action = "" if task.outcome == Outcome.CANCELLED else f"covey task retry {root}"
            self._records.put(tx, row.scope, entry, State.LEFT_OUT, why, action)
            return
        if denied := _unreviewed(tx, held := _with_unfinished(tx, row)):
            why = f"it holds work of {denied} that its review has not approved"
            self._records.put(tx, row.scope, entry, State.LEFT_OUT, why, f"covey task show {shlex.quote(denied)}")
            return
        entry.commit = entry.branches[work.branch] = work.commit
        entry.base = held[-1].task.worktree.base
        entry.checkout, entry.node = row.assignment(tx).base.name, task.node
        if not entry.first_commit:
            entry.first_commit, entry.message = work.commit, message_for(task)
        self._records.put(tx, row.scope, entry, State.QUEUED)


def message_for(task: Task) -> str:
    """What a repair has added to the summary is no part of it."""
    summary = task.summary.partition("\n\n")[0].replace("\0", "").strip() or task.title or task.task_id
    first, _, rest = summary.partition("\n")
    subject = clip(first := first.strip(), _SUBJECT_CHARS)
    trailers = f"{TASK_TRAILER}: {task.task_id}\n{TRAILER}: {task.worker}@{task.node}\n"
    return "\n\n".join(filter(None, [subject, rest.strip() if subject == first else summary, trailers]))


def _with_unfinished(db: Reader, row: Row) -> list[Row]:
    """Work that its user had go on from a task which did not complete stands for that too. The oldest comes last."""
    held = [row]
    while not row.task.worktree.replaces and (name := row.assignment(db).base_task) in row.task.after_any:
        below = rows.find(db, row.scope, name)
        if not below or below.task.outcome == Outcome.COMPLETED or below.task.worktree.commit != row.task.worktree.base:
            break
        held.append(row := below)
    return held


def _unreviewed(db: Reader, held: Sequence[Row]) -> str:
    """The task whose reviewer has not approved what this work holds, if there is one."""
    task = held[0].task
    if task.kind == Kind.CANDIDATE and (served := side_tasks.served_by(db, held[0])):
        judged = served.task
        return judged.task_id if judged.review.reviewer and not is_approved(judged.review, task.worktree.commit) else ""
    if not task.review.reviewer:
        return next((row.task.task_id for row in held if row.task.review.reviewer), "")
    # A message is let through for having changed nothing, but its commit has the work before it.
    before = rows.find(db, held[0].scope, task.follows) if is_only_a_message(task, task.worktree) else None
    return task.follows if before and not is_approved(before.task.review, task.worktree.commit) else ""


def too_many() -> LimitExceeded:
    return LimitExceeded(f"a user may have {MAX_OPEN:,} open landings", limit="max_open_landings")


def _of_task(db: Reader, row: Row) -> list[Landing]:
    if row.sender or not row.task.worktree.branch:
        return []
    return records.select(db, "scope = ? AND task_id = ?", row.scope, row.task.task_id)
