"""Attaches a watcher to each task that starts here, and tells it how the task ended.

All of this runs inside the task's own transaction. Whatever may be refused or take long is left to `Firing`.
"""

from collections.abc import Callable
from functools import partial

from covey.v1.task_pb2 import Task
from covey.words import CancelCause, Outcome, State
from covey_node.store import aside, culprits
from covey_node.store.transaction import Tx
from covey_node.tasks import kinds, rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, act_on
from covey_node.tasks.hooks import Listener
from covey_node.tasks.kinds import Kind, Trait
from covey_node.tasks.rows import Row
from covey_node.watchers import records, wording
from covey_node.watchers.firing import Firing
from covey_node.watchers.proof import Demand
from covey_node.watchers.records import Cause, ClosedBy, Watch
from covey_node.watchers.settings import WatcherSettings

# An alert would give the worker another turn, and only its user may ask for that.
_CUT_OFF = ("restart", CancelCause.SHUTDOWN, CancelCause.EVICTED)
_CAUSE_OF_ENDING: dict[str, Cause] = {
    State.COMPLETED: Cause.NO_RESULT,
    State.FAILED: Cause.FAILED,
    State.TIMED_OUT: Cause.TIMED_OUT,
    State.INTERRUPTED: Cause.LOST,
    State.NOT_RUN: Cause.LOST,
}


class Watching:
    def __init__(self, arrears: Arrears, firing: Firing, settings: Callable[[], WatcherSettings]) -> None:
        self._arrears, self._firing, self._settings = arrears, firing, settings
        self.on_attached: list[Listener] = []
        # The failures for which a dependent has fired, by scope, id and attempt, for as long as they may be spreading.
        self._reported: set[tuple[str, str, int]] = set()
        self.accepted, self.released = _contained(self._attempt_began), _contained(self._released)
        self.ended, self.reopened = _contained(self._ended), _contained(self._reopened)

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if cause == CancelCause.ASKED:
            _contained(self._given_up)(tx, row)

    def committed(self, tx: Tx) -> None:
        if self._reported:
            self._reported = {failure for failure in self._reported if self._arrears.owes(failure[0])}

    def finish_followed(self, tx: Tx, debt: Debt) -> Steps:
        """A follow-up that succeeds closes the watchers of the tasks before it."""
        later = rows.select(tx, "WHERE seq = ?", debt.place)
        while later and (followed := self._left_open(tx, later[0])):
            yield followed.seq, partial(act_on, self._close_followed, followed.seq)
            later = [followed]

    def _is_for_watching(self, tx: Tx, row: Row) -> bool:
        settings = self._settings()
        if row.sender or not kinds.has(row.task, Trait.WATCHED) or not settings.enabled:
            return False
        return not settings.skip_channels or row.assignment(tx).spec.channel not in settings.skip_channels

    def _attempt_began(self, tx: Tx, row: Row) -> None:
        if self._is_for_watching(tx, row) and (row.plain or not self._is_followed_by_plan(tx, row)):
            self._attach(tx, row)

    def _is_followed_by_plan(self, tx: Tx, row: Row) -> bool:
        """It can only be late because a watched task before it is, so it gets its watcher when it starts."""
        if not _has_dependencies(row.task) or row.task.due_at:
            return False
        unwatched = records.open_and_unwatched(tx, row.scope, [*row.task.after, *row.task.after_any])
        needs = (rows.get(tx, seq) for seq in unwatched)
        return all(self._is_for_watching(tx, need) and not need.task.watch_decision.left_off for need in needs)

    def _released(self, tx: Tx, row: Row) -> None:
        if _has_dependencies(row.task) and not row.task.turns and self._is_for_watching(tx, row):
            self._attach_unless_watched(tx, row)

    def _attach_unless_watched(self, tx: Tx, row: Row) -> None:
        if not records.get(tx, row.seq, row.task.attempt):
            self._attach(tx, row)

    def _attach(self, tx: Tx, row: Row) -> None:
        task, settings = row.task, self._settings()
        due_at = task.due_at
        if not due_at or (task.attempt > 1 and due_at <= tx.now):
            due_at = tx.now + settings.default_due_minutes * 60
        records.insert(tx, row, due_at)
        self._firing.wake_at(tx, due_at)
        if settings.needs_signal(task) and not task.parent_id:
            _instruct(tx, row, wording.for_the_run(records.id_of(row, task.attempt), Demand(settings, task)))
        for listener in self.on_attached:
            listener(tx, row)

    def _reopened(self, tx: Tx, row: Row) -> None:
        if watch := records.pending(tx, row):
            self._firing.close(tx, watch, ClosedBy.RETRY)
        row.task.ClearField("watch_decision")
        self._firing.set_notice(tx, row, "")
        _instruct(tx, row, "")
        self._attempt_began(tx, row)

    def _given_up(self, tx: Tx, row: Row) -> None:
        """Cancelling a task that gave nothing back is how its user says that it is no longer wanted."""
        if row.ended and not _replied(row.task) and (watch := records.pending(tx, row)):
            self._firing.close(tx, watch, ClosedBy.CANCEL)

    def _ended(self, tx: Tx, row: Row) -> None:
        task = row.task
        if task.kind == Kind.ALERT:
            self._firing.alert_ended(tx, row)
        elif _replied(task):
            self._answered(tx, row)
        elif task.state in (State.CANCELLED, State.DROPPED):
            if watch := records.pending(tx, row):
                self._firing.close(tx, watch, ClosedBy.CANCEL)
        else:
            self._gave_nothing(tx, row)

    def _answered(self, tx: Tx, row: Row) -> None:
        task, settings = row.task, self._settings()
        if task.HasField("waiting"):
            # The worker has made a promise after all.
            if task.watch_decision.left_off:
                self._attach_unless_watched(tx, row)
            if watch := records.pending(tx, row):
                self._firing.wait(tx, watch)
            notice = wording.still_waiting(task, watch.id if watch else "", Demand(settings, task))
            self._firing.set_notice(tx, row, notice)
        elif settings.needs_signal(task):
            if task.parent_id and (watch := records.pending(tx, row)):
                self._firing.set_notice(tx, row, wording.for_the_parent(watch.id, Demand(settings, task)))
        elif kinds.has(task, Trait.WATCHED):
            if not records.close_if_open(tx, row) and (watch := records.pending(tx, row)):
                self._firing.close(tx, watch, ClosedBy.RESULT)
            if task.follows and task.outcome == Outcome.COMPLETED and self._left_open(tx, row):
                self._arrears.owe(tx, row.scope, Chore.FOLLOWED, row.seq, row.seq)

    def _left_open(self, tx: Tx, later: Row) -> Row | None:
        """Stops at the first task with nothing open, so that a long conversation is not walked again and again."""
        followed = rows.find(tx, later.scope, later.task.follows)
        is_due = followed and followed.ended and not self._settings().needs_signal(followed.task)
        return followed if followed and is_due and records.pending(tx, followed) else None

    def _close_followed(self, tx: Tx, followed: Row) -> None:
        if watch := records.pending(tx, followed):
            self._firing.close(tx, watch, ClosedBy.FOLLOW_UP)

    def _gave_nothing(self, tx: Tx, row: Row) -> None:
        task = row.task
        watch: Watch | None
        if task.caused_by and self._upstream_is_reported(tx, row):
            if watch := records.pending(tx, row):
                self._firing.close(tx, watch, ClosedBy.UPSTREAM)
            return
        if _has_dependencies(task) and not task.turns and self._is_for_watching(tx, row):
            self._attach_unless_watched(tx, row)
        if not task.parent_id and task.reason_code in _CUT_OFF:
            return
        if watch := records.pending(tx, row):
            self._firing.fire(tx, watch, _CAUSE_OF_ENDING[task.state], wording.brief(task.reason))

    def _upstream_is_reported(self, tx: Tx, row: Row) -> bool:
        """One failure is told once, however many tasks it takes down."""
        root = rows.find(tx, row.scope, row.task.caused_by)
        if (failure := (row.scope, row.task.caused_by, root.task.attempt if root else 0)) in self._reported:
            return True
        if root and root.task.state in (State.CANCELLED, State.DROPPED):
            return True
        # The watcher of a task that answered may be closed without ever firing.
        if root and not _replied(root.task) and records.pending(tx, root):
            return True
        if self._is_for_watching(tx, row):
            self._reported.add(failure)
            tx.on_rollback(partial(self._reported.discard, failure))
        return False


def _contained(listener: Listener) -> Listener:
    """A fault in watching never fails a task. A shortage fails the whole commit, which is tried again."""

    def listen(tx: Tx, row: Row) -> None:
        if row.sender:
            return
        try:
            listener(tx, row)
        except Exception as error:
            if culprits.must_pass(tx, error) or isinstance(error, culprits.Unreadable):
                raise
            aside.keep(aside.failed_step(listener, error), tx)

    return listen


def _has_dependencies(task: Task) -> bool:
    return bool(task.after or task.after_any)


def _replied(task: Task) -> bool:
    return task.state == State.COMPLETED and task.outcome != Outcome.NO_RESULT


def _instruct(tx: Tx, row: Row, note: str) -> None:
    assignment = row.assignment(tx)
    notes = [*(other for other in assignment.notes if not other.startswith(wording.MARK)), *filter(None, [note])]
    if notes != list(assignment.notes):
        assignment.notes[:] = notes
        row.store_assignment(tx, assignment)
