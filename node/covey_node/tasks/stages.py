"""What stands between a turn's answer and the task's ending. Meanwhile the task is `checking`, and its worker is free.

The stages that *judge* an answer run in order, until one does not pass. Where the task runs, that result is carried
out. At an origin on another node it is sent to the executor, again whenever that says that it still waits. The stages
that *close* a task run at such an origin, between the executor's word that it has ended and the ending here.
The stages that *choose* take the place of the turn and its judging, for a task that has candidates.
"""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from covey.errors import CoveyError
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, CancelCause, Outcome, State
from covey_node.shortages import Say, Shortages
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import inbox, rows, stage_rows
from covey_node.tasks.hooks import Listener
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.reasons import Reason
from covey_node.tasks.resuming import Resuming
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result, SendBack, StageRow, Status
from covey_node.tasks.stopping import Stopping

log = logging.getLogger(__name__)

STOPPED = Interrupted("cancelled", "the task was stopped")
_LEFT = Interrupted("interrupted", "the task ended or went on without it")
_PUT_BACK = Interrupted("shutdown", "the node was stopped, and runs it again at its next start")
_CRASHED = Interrupted("restart", "the node went down during the check; a retry repeats the check alone")
_BEGUN_AGAIN = Interrupted(_CRASHED.code, "the node went down during the check, and runs it once more")

# Runs in the transaction that stores its result, and only if the stage is still open.
Finish = Callable[[Tx, Row], Result]


@dataclass(frozen=True, slots=True)
class Work:
    """What a stage is given to run with."""

    row: Row
    say: Say
    # Makes a write that notes that the stage has begun to act, and then calls the listener, if the stage is still open.
    acting: Callable[[Listener], Callable[[Tx], None]]


class Stage(ABC):
    name: str
    # Whether it is run again after a crash that came while it acted. If not, its task ends `interrupted`.
    repeats = True

    @abstractmethod
    def applies(self, db: Reader, row: Row) -> bool: ...

    @abstractmethod
    def opened(self, tx: Tx, row: Row) -> str:
        """Returns what the task shows as its reason meanwhile. The task is saved afterwards, as after all below."""

    async def run(self, work: Work) -> Finish:
        """It is repeated after a shortage. One that only waits for a message has that call `Stages.settle`."""
        return await asyncio.Future()

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:  # noqa: B027
        """It will have no result."""

    def begins_again(self, db: Reader, row: Row) -> bool:
        """For one that does not repeat: whether it is opened anew after this crash all the same."""
        return False


class Stages:
    def __init__(
        self, store: Store, lifecycle: Lifecycle, resuming: Resuming, stopping: Stopping, shortages: Shortages
    ) -> None:
        self._store, self._lifecycle, self._resuming, self._stopping = store, lifecycle, resuming, stopping
        self._shortages = shortages
        self._jobs = Jobs()
        self._stopped = False

    def are(
        self,
        *,
        judging: Sequence[Stage],
        tell_executor: Callable[[Tx, Row, Result], None],
        closing: Sequence[Stage],
        choosing: Sequence[Stage],
    ) -> None:
        self._judging, self._tell_executor, self._closing = judging, tell_executor, closing
        self._choosing = choosing
        self._named = {stage.name: stage for stage in (*judging, *closing, *choosing)}

    def answered(self, tx: Tx, row: Row) -> None:
        """Its worker has answered, and has nothing left to wait for."""
        if row.plain or not self._any_applies(tx, row):
            self._complete(tx, row)
            return
        self._lifecycle.apply(tx, row, Event.SUBMIT)
        self._advance(tx, row)
        if row.task.cancel_requested:
            self._stopping.end_stopped(tx, row, CancelCause.ASKED)

    def fan_out(self, tx: Tx, row: Row) -> None:
        self._lifecycle.apply(tx, row, Event.FAN_OUT)
        self._advance(tx, row)

    def follow(self, tx: Tx, row: Row, run: Task) -> None:
        """At the origin: takes the executor's word on how a task stands. An ending waits for the task's commit."""
        if row.plain:
            self._lifecycle.copy_run(tx, row, run)
            return
        if run.state in ENDINGS and run.worktree.commit:
            tx.run("REPLACE INTO arrivals VALUES (?, ?)", row.seq, _ending_of(run).SerializeToString())
            _set_ending(run, Task(state=State.CHECKING, reason=row.task.reason))
        elif run.worktree.branch:
            tx.run("DELETE FROM arrivals WHERE task = ?", row.seq)
        self._lifecycle.copy_run(tx, row, run)
        if not row.ended:
            self._advance(tx, row)

    def settle(self, tx: Tx, row: Row, stage: Stage, finish: Finish) -> None:
        """Does nothing unless that stage is open."""
        if (stored := stage_rows.of_answer(tx, row).get(stage.name)) and stored.is_open:
            tx.after_commit(partial(self._jobs.cancel, row.seq))
            self._finish(stored.id, finish, tx, row)

    def repeat_alone(self, tx: Tx, row: Row, attempt: int) -> bool:
        """Starts another attempt that keeps the answer, if that was asked for or its judging was cut off."""
        cut_off = any(isinstance(stored.result, Interrupted) for stored in stage_rows.of_answer(tx, row).values())
        if row.executor or not ((cut_off or row.assignment(tx).recheck) and self._any_applies(tx, row)):
            return False
        self._lifecycle.begin_attempt(tx, row, Event.RECHECK, attempt)
        self._advance(tx, row)
        return True

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if row.task.state != State.CHECKING:
            return
        if ending := _held_ending(tx, row):
            row.task.cancel_cause = ending.cancel_cause
            notice = f"a stop came too late: it had ended on {row.executor}, and only its branch was still to come"
            if notice not in row.task.notices:
                row.task.notices.append(notice)
            self._lifecycle.save(tx, row)
        elif row.executor:
            self._advance(tx, row)
        else:
            self._stopping.end_stopped(tx, row, cause)

    def ending(self, tx: Tx, row: Row) -> None:
        """An ending closes all open stages, whatever its cause."""
        self._close_all_but((), tx, row)
        if row.executor:
            tx.run("DELETE FROM arrivals WHERE task = ?", row.seq)

    def recover(self, tx: Tx) -> None:
        culprits.for_each_task(tx, tx.column("SELECT seq FROM tasks WHERE state = 'checking'"), self._recover)

    async def stop(self, grace_s: float, hurry: asyncio.Event) -> None:
        """Starts no more stages. Those that have begun to act get the grace to finish, or go back to their queue."""
        self._stopped = True
        await self._store.settled()
        if acting := stage_rows.running(self._store.reader):
            log.info("Waiting up to %g s for %d running checks", grace_s, len(acting))
        await self._jobs.stop_all_but(acting, grace_s, hurry)
        await self._jobs.stop()
        with contextlib.suppress(CoveyError):
            await self._store.write(lambda tx: culprits.for_each_task(tx, stage_rows.running(tx), self._put_back))

    async def close(self) -> None:
        await self._jobs.stop()

    def _any_applies(self, db: Reader, row: Row) -> bool:
        return any(stage.applies(db, row) for stage in self._judges(db, row))

    def _judges(self, db: Reader, row: Row) -> Sequence[Stage]:
        return self._choosing if row.assignment(db).spec.best_of else self._judging

    def _advance(self, tx: Tx, row: Row) -> None:
        """Opens the next stage that is due, or acts on the result. It may be called at any time, and again."""
        ending = _held_ending(tx, row)
        due = self._closing if ending else self._judges(tx, row)
        if row.task.state != State.CHECKING or (row.executor and row.task.cancel_requested and not ending):
            due = ()
        if self._close_all_but(due, tx, row):
            self._lifecycle.save(tx, row)
        stored, result = stage_rows.of_answer(tx, row) if due else {}, None
        for stage in due:
            if (known := stored.get(stage.name)) and known.status != Status.CLOSED:
                if known.is_open:
                    return
                if (result := known.result) != Pass():
                    break
            elif stage.applies(tx, row):
                self._open(tx, row, stage)
                return
        if ending:
            self._believe(tx, row, ending, result)
        elif not row.executor:
            self._carry_out(tx, row, result or _LEFT)
        elif result:
            self._tell_executor(tx, row, result)

    def _open(self, tx: Tx, row: Row, stage: Stage) -> None:
        number = stage_rows.insert(tx, row, stage.name)
        row.task.reason = stage.opened(tx, row)
        self._lifecycle.save(tx, row)
        tx.after_commit(partial(self._start, number, stage, row))

    def _start(self, number: int, stage: Stage, row: Row) -> None:
        if not self._stopped:
            self._jobs.start(row.seq, self._run(number, stage, row))

    async def _run(self, number: int, stage: Stage, row: Row) -> None:
        def if_open(write: Listener, tx: Tx) -> None:
            if stage_rows.is_open(tx, number):
                culprits.for_task(tx, row.seq, lambda tx: write(tx, rows.get(tx, row.seq)))

        def acts(listener: Listener, tx: Tx, row: Row) -> None:
            stage_rows.set_status(tx, number, Status.RUNNING)
            listener(tx, row)
            self._lifecycle.save(tx, row)

        say = Reason(self._store, self._lifecycle, row)
        work = Work(row, say, lambda listener: partial(if_open, partial(acts, listener)))
        try:
            finish = await self._shortages.outlasted(partial(stage.run, work), say)
        except Exception as error:
            finish = partial(_broke, stage, error)
        await self._store.write_until_stored(partial(if_open, partial(self._finish, number, finish)))

    def _finish(self, number: int, finish: Finish, tx: Tx, row: Row) -> None:
        stage_rows.set_result(tx, number, finish(tx, row))
        self._lifecycle.save(tx, row)
        self._advance(tx, row)

    def _close_all_but(self, due: Sequence[Stage], tx: Tx, row: Row) -> bool:
        """Returns whether there were any. The caller saves the task."""
        task, closed = row.task, False
        for stored in self._open_ones(tx, row):
            if not (stored.is_about(row) and self._named[stored.name] in due):
                stage_rows.set_status(tx, stored.id, Status.CLOSED)
                self._named[stored.name].cut_off(
                    tx, row, STOPPED if task.cancel_requested or task.cancel_cause else _LEFT
                )
                tx.after_commit(partial(self._jobs.cancel, row.seq))
                closed = True
        return closed

    @staticmethod
    def _open_ones(db: Reader, row: Row) -> list[StageRow]:
        return [stored for stored in stage_rows.of_task(db, row) if stored.is_open]

    def _carry_out(self, tx: Tx, row: Row, result: Result) -> None:
        match result:
            case Pass():
                self._complete(tx, row)
            case SendBack(note):
                inbox.add_note(tx, row, note)
                self._resuming.resume(tx, row, Event.SEND_BACK)
            case Fail(code, reason, blocked):
                self._lifecycle.apply(tx, row, Event.FAIL, code, reason, outcome=Outcome.BLOCKED if blocked else "")
            case Interrupted(code, reason):
                self._lifecycle.apply(tx, row, Event.INTERRUPT, code, reason)

    def _complete(self, tx: Tx, row: Row) -> None:
        if row.task.HasField("waiting"):
            self._lifecycle.apply(tx, row, Event.COMPLETE, "waiting", f"the work waits for {row.task.waiting.what!r}")
        else:
            self._lifecycle.apply(tx, row, Event.COMPLETE)

    def _believe(self, tx: Tx, row: Row, ending: Task, result: Result | None) -> None:
        """A task that has failed anyway keeps its own reason."""
        if isinstance(result, Fail) and ending.state == State.COMPLETED:
            self._lifecycle.apply(tx, row, Event.FAIL, result.code, result.reason)
            return
        run = Task.FromString(row.task.SerializeToString())
        if isinstance(result, Fail):
            run.notices.append(result.reason)
        _set_ending(run, ending)
        self._lifecycle.copy_run(tx, row, run)

    def _recover(self, tx: Tx, seq: int) -> None:
        row = rows.get(tx, seq)
        for stored in self._open_ones(tx, row):
            stage = self._named[stored.name]
            if stored.status != Status.RUNNING or stage.repeats:
                tx.after_commit(partial(self._start, stored.id, stage, row))
            elif stage.begins_again(tx, row):
                stage.cut_off(tx, row, _BEGUN_AGAIN)
                self._open(tx, row, stage)
            else:
                stage_rows.set_result(tx, stored.id, _CRASHED)
                stage.cut_off(tx, row, _CRASHED)
                self._lifecycle.save(tx, row)
        self._advance(tx, row)

    def _put_back(self, tx: Tx, seq: int) -> None:
        row = rows.get(tx, seq)
        for stored in self._open_ones(tx, row):
            self._named[stored.name].cut_off(tx, row, _PUT_BACK)
            self._open(tx, row, self._named[stored.name])


def _broke(stage: Stage, error: Exception, tx: Tx, row: Row) -> Result:
    log.error("The stage %s failed", stage.name, exc_info=error, extra={"task_id": row.task.task_id})
    said = error.message if isinstance(error, CoveyError) else f"{type(error).__name__}; see the node's log"
    why = Interrupted("internal", f"the stage {stage.name} failed with {said}")
    stage.cut_off(tx, row, why)
    return Fail(why.code, why.reason, blocked=True)


def _held_ending(db: Reader, row: Row) -> Task | None:
    stored = db.one("SELECT run FROM arrivals WHERE task = ?", row.seq) if row.executor else None
    return Task.FromString(stored[0]) if stored else None


def _ending_of(run: Task) -> Task:
    _set_ending(ending := Task(), run)
    return ending


def _set_ending(task: Task, source: Task) -> None:
    for field in ("state", "outcome", "reason_code", "reason", "cancel_cause", "ended_at"):
        setattr(task, field, getattr(source, field))
