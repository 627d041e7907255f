"""The two transactions of a turn: the one that starts it, and the one that records how it went."""

import logging
from collections.abc import Callable
from functools import partial

from covey.errors import PermissionDenied
from covey.lapses import own_limit_words
from covey.words import CancelCause, Outcome, State
from covey_node.shortages import waiting_for
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import inbox, rows, waits
from covey_node.tasks.briefing import brief
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.reports import Reports
from covey_node.tasks.resuming import Resuming
from covey_node.tasks.rows import Row
from covey_node.tasks.settings import DelegationSettings, TaskSettings
from covey_node.tasks.stages import Stages
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import require_use
from covey_node.workers.occupancy import eviction_words
from covey_node.workers.output import Output
from covey_node.workers.summaries import record_digest
from covey_node.workers.turn import GO_ON_AFTER_SETBACK, SESSION_LOST, ActiveTurn, Host

log = logging.getLogger(__name__)

_CUT_OFF = "a usage limit or a lost login cut a turn off; its work is kept, and it goes on in the same session"


class Turns:
    # Keeps a queued task from its worker until a time.
    hold: Callable[[Tx, Row, float], None]

    def __init__(
        self,
        host: Host,
        store: Store,
        lifecycle: Lifecycle,
        reports: Reports,
        resuming: Resuming,
        stages: Stages,
        stopping: Stopping,
        task_settings: Callable[[], TaskSettings],
        delegation_settings: Callable[[], DelegationSettings],
    ) -> None:
        self._host, self._store, self._lifecycle, self._reports = host, store, lifecycle, reports
        self._resuming, self._stages, self._stopping = resuming, stages, stopping
        self._task_settings, self._delegation_settings = task_settings, delegation_settings

    def begin(self, tx: Tx, row: Row) -> ActiveTurn | None:
        """Puts `running` on disk, or fails a task that its worker's settings no longer allow."""
        task, name, catalog = row.task, row.task.worker, self._host.catalog
        if not (worker := catalog.get(name)):
            self._lifecycle.apply(tx, row, Event.FAIL, "unknown_worker", f"the worker {name} was removed")
            return None
        try:
            require_use(worker, task.user, via_peer=row.via_peer)
        except PermissionDenied as error:
            self._lifecycle.apply(tx, row, Event.FAIL, error.code, error.message)
            return None
        briefing = brief(tx, row, self._delegation_settings().handoff_chars)
        task.turns += 1
        task.started_at = task.started_at or tx.now
        self._lifecycle.apply(tx, row, Event.START)
        assignment, settings = row.assignment(tx), catalog.worker_settings()[name]
        asked_s = assignment.timeout_s or assignment.spec.timeout_s
        timeout_s = asked_s or settings.timeout_s or self._task_settings().timeout_s
        output = Output(self._store, self._host.clock, self._lifecycle, self._reports, row)
        return ActiveTurn(self._host, row, assignment, settings, briefing, output, timeout_s)

    def conclude(self, tx: Tx, turn: ActiveTurn) -> None:
        """Whatever goes wrong here, the task must not stay `running` and keep its worker."""
        try:
            culprits.insist(tx, partial(self._conclude, turn), spare=turn.row.seq)
        except Exception as error:
            if culprits.must_pass(tx, error):
                raise
            log.exception("The end of a turn could not be stored", extra={"task_id": turn.task_id})
            culprits.for_task(tx, turn.row.seq, partial(self._fail, turn, error))

    def _fail(self, turn: ActiveTurn, error: Exception, tx: Tx) -> None:
        turn.output.move_into(tx, row := rows.get(tx, turn.row.seq))
        reason = f"its turn ended, but storing that failed with {type(error).__name__}; see the node's log"
        self._lifecycle.apply(tx, row, Event.FAIL, "internal", reason)

    def _conclude(self, turn: ActiveTurn, tx: Tx) -> None:
        row = rows.get_running(tx, turn.row)
        if row.stored[0] != State.RUNNING:
            return  # It was set aside during the turn.
        turn.output.move_into(tx, row)
        if turn.shortage and not (turn.acted or turn.stop_cause or row.task.cancel_cause):
            _undo_begin(tx, row, turn)
            self._lifecycle.apply(tx, row, Event.PUT_BACK, reason=waiting_for(turn.shortage.resource))
            return
        if turn.setback and not (turn.stop_cause or row.task.cancel_cause):
            self._set_back(tx, row, turn, turn.setback.until)
            return
        record_digest(row, turn)
        if lacked := self._host.shortages.since(turn.began_at):
            _note(row, f"the machine was short of {lacked} during a turn")
        if turn.limit_met and (turn.stop_cause or not turn.failure):
            _note(row, turn.limit_met)
        # Whatever its answer claims, the worker has also said that the work goes on.
        if row.task.HasField("waiting") and row.task.reported_outcome in ("", Outcome.COMPLETED):
            row.task.reported_outcome = Outcome.PARTIAL
        row.task.usage.duration_s += max(tx.now - turn.began_at, 0)
        for record in turn.findings:
            record(tx, row)
        if turn.stop_cause:
            reason = {
                CancelCause.DEADLINE: f"the turn passed its time limit of {turn.timeout_s:g} s",
                CancelCause.EVICTED: eviction_words(row.task.node, "turn, which may have acted"),
            }.get(turn.stop_cause, "")
            self._stopping.end_stopped(tx, row, turn.stop_cause, reason)
            return
        if turn.briefing.from_inbox:
            inbox.mark_read(tx, row)
        # A stop that came too late for the turn loses, unless the task would have had more turns.
        if cause := row.task.cancel_cause:
            row.task.cancel_cause = ""
        if cause and (turn.setback or (turn.shortage and not turn.acted)):
            self._stopping.end_stopped(tx, row, cause)
        elif turn.shortage and turn.failure:
            why = f"the machine was short of {turn.shortage.resource} during its turn; only a retry runs it again"
            self._lifecycle.apply(tx, row, Event.INTERRUPT, "shortage", f"{why}. It ended so: {turn.failure.reason}")
        elif turn.failure:
            event = Event.INTERRUPT if turn.failure.code == SESSION_LOST else Event.FAIL
            self._lifecycle.apply(tx, row, event, turn.failure.code, turn.failure.reason)
        elif not self._resuming.has_more_to_do(tx, row):
            self._stages.answered(tx, row)
        elif cause:
            self._stopping.end_stopped(tx, row, cause)
        else:
            self._resuming.wait(tx, row)

    def _set_back(self, tx: Tx, row: Row, turn: ActiveTurn, until: float) -> None:
        """A turn that has acted still counts, which keeps the task on this worker and in this session."""
        if turn.acted:
            row.task.usage.duration_s += max(tx.now - turn.began_at, 0)
            for record in turn.findings:
                record(tx, row)
            inbox.mark_read(tx, row)
            inbox.add_note(tx, row, GO_ON_AFTER_SETBACK)
            _note(row, _CUT_OFF)
        else:
            _undo_begin(tx, row, turn)
        self._resuming.resume(tx, row, Event.PUT_BACK)
        if until and (row := rows.get(tx, row.seq)).task.state == State.QUEUED:
            row.task.reason = own_limit_words(until)
            self._lifecycle.save(tx, row)
            self.hold(tx, row, until)


def _undo_begin(tx: Tx, row: Row, turn: ActiveTurn) -> None:
    """So that the next turn is told all that this one would have been."""
    task = row.task
    task.turns -= 1
    task.started_at = task.started_at if task.turns else 0
    for handoff in turn.handoffs if task.turns else ():
        if (awaited := rows.find(tx, row.scope, handoff.task_id)) and awaited.ended:
            waits.register(tx, row, awaited)


def _note(row: Row, notice: str) -> None:
    if notice not in row.task.notices:
        row.task.notices.append(notice)
