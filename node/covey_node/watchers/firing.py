"""Moves watchers on: to an alert for the worker that delegated, to the user, and to done."""

import logging
from collections.abc import Callable
from functools import partial

from covey.errors import CoveyError
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import TaskSpec
from covey.words import CancelCause, State
from covey_node.clock import Alarm, Clock, Stint
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import dependencies, inbox, kin, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake
from covey_node.tasks.kinds import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.places import WATCHERS_SESSION
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.watchers import records, wording
from covey_node.watchers.backlog import Backlog
from covey_node.watchers.notifications import Notifications
from covey_node.watchers.proof import Demand
from covey_node.watchers.records import Cause, ClosedBy, Watch, WatcherState
from covey_node.watchers.settings import WatcherSettings

log = logging.getLogger(__name__)

_SESSION_PATIENCE_S = 600
_ALERT_TIMEOUT_S = 300
# An alert turn may retry the task, which may fail and alert again.
_LAST_ALERTED_ATTEMPT = 3
_BATCH = 200
_AFTER_A_FAULT_S = 60


class Firing:
    """All deadlines are in the store, behind one alarm. Those that have passed are met at the end of a commit."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        lifecycle: Lifecycle,
        intake: Intake,
        stopping: Stopping,
        changes: Changes,
        notifications: Notifications,
        settings: Callable[[], WatcherSettings],
        is_linked: Callable[[str], bool],
        shortened_at: Callable[[str, str], float],
        prospects: Callable[[Tx, Row], list[Worker]],
    ) -> None:
        self._store, self._lifecycle, self._intake, self._stopping = store, lifecycle, intake, stopping
        self._changes, self._notifications, self._settings = changes, notifications, settings
        self._clock, self._is_linked, self._shortened_at = clock, is_linked, shortened_at
        self._prospects = prospects
        self._alarm = Alarm(clock, self._ring)
        self._rung = self._started = False
        # After the arrears and before the dispatcher's step, so that an alert turn starts in the same commit.
        store.before_commit.insert(1, self._meet_deadlines)

    async def start(self) -> None:
        self._started = True
        self._ring()

    async def stop(self) -> None:
        self._started = False
        self._alarm.cancel()

    def wake_at(self, tx: Tx, at: float) -> None:
        if at <= tx.now:
            self._ring()
        else:
            self._alarm.set(at)

    def fire(self, tx: Tx, watch: Watch, cause: Cause, reason: str) -> None:
        """One that has fired already only learns the newer cause."""
        watch.watcher.cause, watch.watcher.reason = cause, reason
        self._save(tx, watch, tx.now if watch.watcher.state == WatcherState.OPEN else watch.wake_at)

    def renew(self, tx: Tx, row: Row) -> None:
        """A task that is getting on is not overdue."""
        if watch := records.pending(tx, row):
            watcher = watch.watcher
            watcher.due_at = max(watcher.due_at, tx.now + self._settings().default_due_minutes * 60)
            watcher.cause = watcher.reason = ""
            self._calm(tx, watch, WatcherState.OPEN, watcher.due_at)

    def wait(self, tx: Tx, watch: Watch) -> None:
        """The worker's word on when the work will be finished becomes the deadline."""
        watcher = watch.watcher
        watcher.waiting.CopyFrom(watch.row.task.waiting)
        watcher.due_at, watcher.cause, watcher.reason = watcher.waiting.until, "", ""
        self._calm(tx, watch, WatcherState.OPEN, watcher.due_at)

    def close(self, tx: Tx, watch: Watch, closed_by: ClosedBy) -> None:
        watch.watcher.closed_at, watch.watcher.closed_by = tx.now, closed_by
        self._calm(tx, watch, WatcherState.DONE, None)
        self.set_notice(tx, watch.row, "")

    def set_notice(self, tx: Tx, row: Row, notice: str) -> None:
        """Puts a notice into the task's handoff, in place of an earlier one about its watcher."""
        old = row.task.origin_notices
        new = [*(other for other in old if not other.startswith(wording.MARK)), *filter(None, [notice])]
        if new != list(old):
            old[:] = new
            self._lifecycle.save(tx, row)

    def alert_ended(self, tx: Tx, alert: Row) -> None:
        """A worker that could not take its alert will not act on it."""
        if alert.task.state == State.COMPLETED:
            return
        watch = records.find(tx, alert.scope, alert.task.task_id.split("-", 2)[2])
        if watch and watch.watcher.state == WatcherState.ALERTED and watch.watcher.alert_task_id == alert.task.task_id:
            self._save(tx, watch, tx.now)

    def _calm(self, tx: Tx, watch: Watch, state: WatcherState, wake_at: float | None) -> None:
        was, watch.watcher.state = watch.watcher.state, state
        self._save(tx, watch, wake_at)
        if was == WatcherState.ESCALATED:
            self._notifications.resolve_for(tx, watch.row, watch.id)
        if (alert := self._alert_of(tx, watch)) and _has_not_started(alert):
            self._stopping.end_stopped(tx, alert, CancelCause.ASKED, "it is no longer needed")

    def _save(self, tx: Tx, watch: Watch, wake_at: float | None) -> None:
        watch.wake_at = wake_at
        records.save(tx, watch)
        self._changes.touch(tx, watch.row.scope)
        if wake_at is not None:
            self.wake_at(tx, wake_at)

    def _ring(self) -> None:
        self._rung = True
        self._store.stir()

    def _meet_deadlines(self, tx: Tx) -> None:
        if not (self._rung and self._started):
            return
        self._rung = False
        tx.on_rollback(lambda: setattr(self, "_rung", True))
        stint = Stint(self._clock)
        period_s = self._settings().default_due_minutes * 60
        backlog = Backlog(tx, period_s, self._is_linked, self._shortened_at, self._prospects)
        for seq, attempt in records.due(tx, tx.now, _BATCH):
            if not culprits.as_step(tx, partial(self._step, seq=seq, attempt=attempt, backlog=backlog)):
                records.postpone(tx, seq, attempt, tx.now + _AFTER_A_FAULT_S)
            stint.count_step()
            if stint.is_over:
                break
        if (at := records.next_wake(tx)) is not None:
            self.wake_at(tx, at)

    def _step(self, tx: Tx, seq: int, attempt: int, backlog: Backlog) -> None:
        watch = records.get(tx, seq, attempt)
        if not watch or watch.done:
            return
        if watch.row.ended and watch.row.task.requirement.waived_by:
            self.close(tx, watch, ClosedBy.WAIVER)
        elif watch.watcher.state != WatcherState.OPEN:
            self._follow_alert(tx, watch)
        elif not watch.watcher.cause and (until := backlog.in_time_until(watch)) > tx.now:
            watch.watcher.due_at = until
            self._save(tx, watch, until)
        else:
            self._raise_alert(tx, watch)

    def _raise_alert(self, tx: Tx, watch: Watch) -> None:
        watcher = watch.watcher
        if not watcher.cause:
            reachable = not watch.row.executor or self._is_linked(watch.row.executor)
            watcher.cause, watcher.reason = Cause.OVERDUE, wording.why_overdue(watch, reachable=reachable)
        parent = rows.get(tx, watch.row.parent) if watch.row.parent is not None else None
        # What an alert turn hands out could otherwise wake it again without end.
        if parent and parent.task.kind != Kind.ALERT and watcher.attempt <= _LAST_ALERTED_ATTEMPT:
            try:
                watcher.alert_task_id = tx.attempt(lambda tx: self._send_alert(tx, watch, parent))
            except CoveyError as refusal:
                log.warning(
                    "%s cannot be alerted: %s", parent.task.worker, refusal, extra={"task_id": watch.row.task.task_id}
                )
            else:
                watcher.state, watcher.alerted_at, watcher.alerts = WatcherState.ALERTED, tx.now, watcher.alerts + 1
                self._save(tx, watch, min(tx.now + _SESSION_PATIENCE_S, self._escalates_at(watch)))
                return
        self._escalate(tx, watch)

    def _send_alert(self, tx: Tx, watch: Watch, parent: Row) -> str:
        """The prompt is empty and the alert a note, so that a worker which is a shell has nothing to run."""
        settings = self._settings()
        alert, _ = self._intake.accept(
            tx,
            kin.caller_for(parent, parent.assignment(tx)),
            f"{Kind.ALERT}-{watch.watcher.alerts + 1}-{watch.id}",
            TaskSpec(worker=f"{parent.task.worker}@{parent.task.node}", message=True, timeout_s=_ALERT_TIMEOUT_S),
            kind=Kind.ALERT,
            session=parent.task.session,
            trace=watch.row.assignment(tx).trace,
        )
        alert.task.title = f"Alert about {watch.row.task.task_id}"
        self._lifecycle.save(tx, alert)
        note = wording.alert_note(
            watch, _why(tx, watch), Demand(settings, watch.row.task), settings.escalate_after_minutes
        )
        inbox.add_note(tx, alert, note)
        return alert.task.task_id

    def _follow_alert(self, tx: Tx, watch: Watch) -> None:
        alert = self._alert_of(tx, watch)
        if alert and _has_not_started(alert) and tx.now >= watch.watcher.alerted_at + _SESSION_PATIENCE_S:
            alert.task.session = WATCHERS_SESSION
            self._lifecycle.save(tx, alert)
            self._lifecycle.release(tx, alert)
        if tx.now >= self._escalates_at(watch) or (alert and alert.ended and alert.task.state != State.COMPLETED):
            self._escalate(tx, watch)
        else:
            self._save(tx, watch, self._escalates_at(watch))

    def _escalate(self, tx: Tx, watch: Watch) -> None:
        watch.watcher.state, watch.watcher.escalated_at = WatcherState.ESCALATED, tx.now
        self._save(tx, watch, None)
        notification = wording.notification(watch, _why(tx, watch), Demand(self._settings(), watch.row.task))
        self._notifications.add_for(tx, watch.row, notification)

    def _escalates_at(self, watch: Watch) -> float:
        return watch.watcher.alerted_at + self._settings().escalate_after_minutes * 60

    @staticmethod
    def _alert_of(tx: Tx, watch: Watch) -> Row | None:
        return rows.find(tx, watch.row.scope, watch.watcher.alert_task_id) if watch.watcher.alert_task_id else None


def _has_not_started(alert: Row) -> bool:
    return alert.task.state == State.QUEUED and not alert.task.turns


def _why(tx: Tx, watch: Watch) -> str:
    """The tasks that a failure took down are not reported one by one, so its own report points to them."""
    took_down = dependencies.took_others_down(tx, watch.row)
    return watch.watcher.reason + (wording.dependents_never_ran(watch.row.task) if took_down else "")
