"""Takes over the turn of a run's task, and carries the run's progress and verdict into the store."""

import contextlib
import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from covey.v1.order_pb2 import Run, RunStep
from covey.words import ORDER
from covey_node.orders.document import parse
from covey_node.orders.execution import Execution, Verdict
from covey_node.orders.logs import Log, log_file
from covey_node.orders.records import Records, save_step
from covey_node.orders.runs import Runs
from covey_node.orders.settings import OrderSettings
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.digest import ReportReader
from covey_node.tasks.hooks import Listener
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn, Runner, TurnFailed

_PROGRESS = ("cycle", "attempt", "step", "step_name", "phase", "failed_cycles", "failed_steps")


class Conductor:
    def __init__(
        self,
        store: Store,
        records: Records,
        runs: Runs,
        logs: Path,
        on_progress: Sequence[Listener],
        settings: Callable[[], OrderSettings],
    ) -> None:
        self._store, self._records, self._runs = store, records, runs
        self._logs, self._on_progress, self._settings = logs, on_progress, settings
        # By the row number of the task.
        self.executions: dict[int, Execution] = {}
        runs.on_stop_asked.append(self._stop)

    def around(self, turn: ActiveTurn, runner: Runner) -> Awaitable[None]:
        return self._conduct(turn, runner) if turn.row.task.kind == ORDER else runner(turn)

    def _end_run(self, turn: ActiveTurn, verdict: Verdict, tx: Tx, row: Row) -> None:
        """The run ends in the commit that frees its worker, so that the next can start at once."""
        if not turn.stop_cause and (stored := self._records.run_of_task(tx, row.seq)):
            del stored.run.outputs[:]
            stored.run.outputs.extend(verdict.outputs)
            self._runs.end(tx, stored, row, verdict.code, verdict.reason)

    async def _conduct(self, turn: ActiveTurn, runner: Runner) -> None:
        seq, db = turn.row.seq, self._store.reader
        # There is none if the run is done, and its task is resumed by work that a step handed out.
        if stored := self._records.run_of_task(db, seq):
            document, turn.checkout = parse(self._records.text(db, stored.order_key)), stored.workspace
            with turn.clock_stopped(), contextlib.closing(Log(log_file(self._logs, stored.seq))) as log:
                self.executions[seq] = execution = Execution(
                    *(turn, None if stored.run.commands_only else runner, document, log),
                    save=partial(self._save, seq),
                    timeout_s=lambda: self._settings().command_timeout_s,
                )
                if stored.run.stopped_by:
                    execution.stop()
                try:
                    verdict = await execution.run()
                    turn.findings.append(partial(self._end_run, turn, verdict))
                finally:
                    del self.executions[seq]
                    # What the worker said of a step is not the result of the run.
                    turn.output.reader = ReportReader()
            if verdict.code:
                await turn.write(f"The run failed: {verdict.reason}\nRESULT: failed\n")
                raise TurnFailed(verdict.code, verdict.reason)
        await turn.write(
            "The run is done: Final Verification passed, and every output was written.\nRESULT: completed\n"
        )

    def _stop(self, task: int) -> None:
        if execution := self.executions.get(task):
            execution.stop()

    def _save(self, task: int, progress: Run, step: RunStep, log_offset: int) -> Awaitable[None]:
        progress, step = copy.deepcopy(progress), copy.deepcopy(step)

        def save(tx: Tx) -> None:
            if stored := self._records.run_of_task(tx, task):
                for name in _PROGRESS:
                    setattr(stored.run, name, getattr(progress, name))
                save_step(tx, stored, step, log_offset)
                self._runs.save(tx, stored)
                for listener in self._on_progress:
                    listener(tx, rows.get(tx, task))

        return self._store.write_until_stored(save)
