"""Starts, stops and ends runs. A run's record changes in the same transaction as its task."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from covey.errors import AlreadyExists, LimitExceeded, UnknownWorker, WrongState
from covey.ids import run_task_id
from covey.v1.order_pb2 import Order, Run, RunOutput, StartOrderRequest
from covey.v1.task_pb2 import TaskSpec
from covey.words import ORDER, CancelCause, State
from covey_node.audit.entries import Action, append
from covey_node.orders.document import parse
from covey_node.orders.logs import log_file
from covey_node.orders.records import (
    Records,
    Sight,
    Status,
    StepStatus,
    StoredRun,
    check_key,
    folded,
    key_of,
    latest_steps,
    save_step,
)
from covey_node.orders.settings import OrderSettings
from covey_node.orders.workspace import workspace_of
from covey_node.store import aside, culprits
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller, acting_user
from covey_node.users.roster import Directory
from covey_node.workers.turn import Host

_INTERRUPTED = "the node stopped during the run; no step is repeated"


class Runs:
    def __init__(
        self,
        records: Records,
        host: Host,
        lifecycle: Lifecycle,
        intake: Intake,
        changes: Changes,
        directory: Directory,
        settings: Callable[[], OrderSettings],
    ) -> None:
        self._records, self._host, self._lifecycle, self._directory = records, host, lifecycle, directory
        self._intake, self._changes, self._settings = intake, changes, settings
        # Told the row number of the run's task, once the request is on disk.
        self.on_stop_asked: list[Callable[[int], None]] = []
        self.on_ended: list[Callable[[Tx], None]] = []

    def start(self, tx: Tx, caller: Caller, sight: Sight, request: StartOrderRequest) -> Run:
        check_key(request.key)
        node = self._records.node
        if known := self._records.find_run(tx, request.key):
            if (known.scope, known.order_key) != (caller.scope, key_of(request.id)):
                raise _key_taken(request.key)
            return known.run
        order = self._records.order(tx, sight, request.id)
        if order.title == aside.LOST:
            raise WrongState(f"what was stored of {order.id} cannot be read", "Delete it, and add it again.")
        if not (worker := self._host.catalog.worker_settings().get(order.worker)):
            raise UnknownWorker(f"{node} no longer has the worker {order.worker}")
        if request.commands_only:
            parse(self._records.text(tx, order.id)).require_commands()
        # The prompt is for lists. No worker is given it.
        spec = TaskSpec(worker=f"{order.worker}@{node}", prompt=f"Order: {order.title}")
        row, is_new = self._intake.accept(tx, caller, run_task_id(request.key, node), spec, kind=ORDER)
        if not is_new:
            raise _key_taken(request.key)
        self._require_room(tx, order)
        self._root_at_home(tx, row)
        run = _begun(order, row, commands_only=request.commands_only or order.commands_only)
        tx.run(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, 'running', ?, ?, NULL, ?, ?, ?)",
            *(request.key, key_of(order.id), order.worker, caller.scope, row.seq, run.started_at, folded(run.name)),
            *(str(workspace_of(self._host.folders, order.worker, worker)), run.SerializeToString()),
        )
        run = self._records.run(tx, sight, request.key).run
        append(tx, run.started_by, Action.RUN_STARTED, run.id, order=order.id, title=run.name, via=caller.forwarded_by)
        tx.after_commit(self._changes.touch_everyone)
        return run

    def stop(self, tx: Tx, caller: Caller, sight: Sight, run_id: str) -> Run:
        """A run that has ended, or is being stopped, stays as it is."""
        stored = self._records.run(tx, sight, run_id)
        run, task = stored.run, stored.task
        if task is not None and not run.stopped_by:
            self._note_stop(tx, stored, acting_user(caller.scope, run.node))
            self.save(tx, stored)
            for listener in self.on_stop_asked:
                tx.after_commit(partial(listener, task))
        return run

    def save(self, tx: Tx, stored: StoredRun) -> None:
        """Saves its task too, which wakes whoever waits for either."""
        assert stored.task is not None
        self._store(tx, stored)
        self._lifecycle.save(tx, rows.get(tx, stored.task))

    def end(self, tx: Tx, stored: StoredRun, row: Row, code: str = "", reason: str = "") -> None:
        """With no code it is done."""
        run = stored.run
        run.status, run.reason_code, run.reason = Status.FAILED if code else Status.DONE, code, reason
        run.ended_at, run.duration_s, run.phase = tx.now, max(tx.now - run.started_at, 0), ""
        run.usage.CopyFrom(row.task.usage)
        self._store(tx, stored)
        for step in latest_steps(tx, stored, 1):
            if step.status == StepStatus.RUNNING:
                step.status, step.ended_at = StepStatus.INTERRUPTED, tx.now
                save_step(tx, stored, step)
        for listener in self.on_ended:
            listener(tx)

    def recover(self, tx: Tx) -> None:
        """Those that were at work have ended with their tasks. These were still waiting for a busy worker."""
        waiting = tx.column("SELECT task FROM runs WHERE status = 'running'")
        culprits.for_each_task(tx, waiting, self._skip)

    def _skip(self, tx: Tx, seq: int) -> None:
        self._lifecycle.apply(tx, row := rows.get(tx, seq), Event.SKIP, "restart", _INTERRUPTED)
        # Its task may have been set aside without telling it.
        self.task_ended(tx, row)

    def _require_room(self, tx: Tx, order: Order) -> None:
        running = self._records.running(tx)
        for other in running:
            if other.run.worker == order.worker:
                raise WrongState(
                    f"{order.worker}@{order.node} runs one order at a time, and is running {other.run.id}",
                    "Start it again when that run has ended.",
                    run=other.run.id,
                )
        if len(running) >= (limit := self._settings().max_running):
            raise LimitExceeded(
                f"{order.node} is running {limit} orders, the most at once (orders.max_running)",
                "Start it again when one has ended.",
                limit="orders.max_running",
            )

    def _root_at_home(self, tx: Tx, row: Row) -> None:
        """A named user starts a run on any node, but reads notifications and answers requests only at home."""
        if (account := self._directory.account_of(row.scope)) and account.user.node != row.task.root_node:
            assignment = row.assignment(tx)
            assignment.root_node = row.task.root_node = account.user.node
            row.store_assignment(tx, assignment)
            self._lifecycle.save(tx, row)

    def _note_stop(self, tx: Tx, stored: StoredRun, user: str) -> None:
        run = stored.run
        run.stopped_by = user
        append(tx, user, Action.RUN_STOPPED, run.id, order=run.order_id, started_by=run.started_by, stopped_by=user)

    def _store(self, tx: Tx, stored: StoredRun) -> None:
        run = stored.run
        run.revision += 1
        task, ended_at = (stored.task, None) if run.status == Status.RUNNING else (None, run.ended_at)
        sql = "UPDATE runs SET status = ?, task = ?, ended_at = ?, record = ? WHERE seq = ?"
        tx.run(sql, run.status, task, ended_at, run.SerializeToString(), stored.seq)
        tx.after_commit(self._changes.touch_everyone)

    def task_saved(self, tx: Tx, row: Row) -> None:
        if row.task.kind != ORDER or not (stored := self._records.run_of_task(tx, row.seq)):
            return
        if stored.run.usage != row.task.usage:
            stored.run.usage.CopyFrom(row.task.usage)
            self._store(tx, stored)

    def task_ended(self, tx: Tx, row: Row) -> None:
        """The task was cut off before the run could be judged."""
        task = row.task
        if task.kind != ORDER or not (stored := self._records.run_of_task(tx, row.seq)):
            return
        if task.state in (State.INTERRUPTED, State.NOT_RUN) and task.cancel_cause != CancelCause.EVICTED:
            self.end(tx, stored, row, "interrupted", _INTERRUPTED)
        elif task.state == State.CANCELLED:
            if task.cancel_cause == "asked" and not stored.run.stopped_by:
                self._note_stop(tx, stored, task.user)
            self.end(tx, stored, row, "cancelled", f"its task was cancelled: {task.reason}")
        else:
            self.end(tx, stored, row, task.reason_code or task.state, task.reason)


def _key_taken(key: str) -> AlreadyExists:
    return AlreadyExists(f"the key {key} has been used for another run", "Use another key.")


def _begun(order: Order, row: Row, *, commands_only: bool) -> Run:
    return Run(
        name=order.title,
        worker=order.worker,
        status=Status.RUNNING,
        started_by=row.task.user,
        task_id=row.task.task_id,
        started_at=row.task.created_at,
        cycles=order.cycles,
        attempts=order.retries + 1,
        steps=order.steps,
        commands_only=commands_only,
        outputs=[RunOutput(path=path) for path in order.outputs],
        revision=1,
    )


def forget_run(logs: Path, seq: int, tx: Tx) -> None:
    tx.run("DELETE FROM runs WHERE seq = ?", seq)
    tx.after_commit(partial(log_file(logs, seq).unlink, missing_ok=True))
