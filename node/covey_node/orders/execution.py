"""One run at work: its cycles, attempts and steps, and then its verdict."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from covey.errors import WrongState
from covey.v1.order_pb2 import Run, RunOutput, RunStep
from covey_node.orders import commands, step_turns, workspace
from covey_node.orders.bare_names import with_outputs
from covey_node.orders.commands import Ending
from covey_node.orders.document import Document, Step
from covey_node.orders.logs import Log
from covey_node.orders.records import StepStatus
from covey_node.orders.values import OUTPUTS
from covey_node.workers.reruns import Reruns
from covey_node.workers.turn import ActiveTurn, Runner, TurnFailed

# Puts the run's progress and its current step on disk. The number is where the step begins in the log.
Save = Callable[[Run, RunStep, int], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Verdict:
    # Both are empty for a run that is done.
    code: str
    reason: str
    outputs: list[RunOutput]


class Execution:
    def __init__(
        self,
        turn: ActiveTurn,
        runner: Runner | None,
        document: Document,
        log: Log,
        save: Save,
        timeout_s: Callable[[], float],
    ) -> None:
        """With no `runner` there are only commands."""
        self._turn, self._runner, self._document = turn, runner, document
        self._log, self._save, self._timeout_s = log, save, timeout_s
        self._progress, self._record, self._log_offset = Run(), RunStep(), 0
        self._stopped = False
        self._cycles: asyncio.Task[None] | None = None
        # The step whose turn is going on, with that turn, and its one `execute`.
        self._awake: tuple[Step, ActiveTurn] | None = None
        self._executing: asyncio.Task[Ending] | None = None

    def stop(self) -> None:
        """Cuts the current step short. Final Verification still runs."""
        self._stopped = True
        if self._cycles:
            self._cycles.cancel()

    @property
    def has_command(self) -> bool:
        return bool(self._awake and self._awake[0].execute)

    async def trigger(self) -> str:
        """The worker sets off `execute`. Asking again only repeats how it went."""
        if not (self._awake and self.has_command):
            raise WrongState("there is no step with a command just now", "Go on without it.")
        step, turn = self._awake
        again = "It had been run already, and was not run again. " * bool(self._executing)
        with turn.clock_stopped():
            executing = self._execute_once(step, "worker")
            await asyncio.wait([executing])
        if executing.cancelled():
            raise WrongState("the run is being stopped", "End the turn.")
        return f"{again}The command {executing.result().told}.\n{executing.result().tail}".strip()

    async def run(self) -> Verdict:
        earlier = await asyncio.to_thread(self._prepare)
        self._turn.acted = True
        if not self._stopped:
            self._cycles = cycles = asyncio.create_task(self._run_cycles())
            try:
                await asyncio.wait([cycles])
            finally:
                await _end(cycles)
            if not cycles.cancelled():
                cycles.result()
            elif self._record.status == StepStatus.RUNNING:
                await self._finish(StepStatus.STOPPED, "the run was stopped")
        await self._begin(RunStep(name="Final Verification", executed_by="node"), "Final Verification", "verification")
        ending = await self._test(self._document.verification)
        if ending.status is not None:
            self._record.execute_status = ending.status
        outputs = await self._turn.outlasted(lambda: asyncio.to_thread(self._judge_outputs, earlier))
        faults = [f"Final Verification {ending.told}"] * (not ending.passed)
        faults += (
            f"{output.path} {'is missing' if output.state == 'missing' else 'was not written by this run'}"
            for output in outputs
            if output.state != "written"
        )
        reason = "; ".join(faults)[:2000]
        await self._finish(StepStatus.FAILED if faults else StepStatus.PASSED, reason)
        code = "" if not faults else "output_missing" if ending.passed else "verification_failed"
        return Verdict(code, reason, outputs)

    def _prepare(self) -> dict[str, str]:
        """Returns the versions of the outputs that are there already."""
        folder = self._turn.workspace
        try:
            with workspace.folder_in(folder, [OUTPUTS], create=True):
                pass
        except OSError as error:
            raise TurnFailed("cannot_start", f"{folder / OUTPUTS} is no plain folder: {error.strerror}") from None
        found = {path: workspace.look_at(folder, path) for path in self._document.outputs}
        return {path: workspace.version_of(facts) for path, facts in found.items() if facts}

    def _judge_outputs(self, earlier: dict[str, str]) -> list[RunOutput]:
        outputs = [RunOutput(path=path, state="missing") for path in self._document.outputs]
        for output in outputs:
            if facts := workspace.look_at(self._turn.workspace, output.path):
                output.state = "stale" if workspace.version_of(facts) == earlier.get(output.path) else "written"
                output.size_bytes = facts.st_size
        return outputs

    async def _run_cycles(self) -> None:
        progress = self._progress
        for cycle in range(1, self._document.cycles + 1):
            for attempt in range(1, self._document.retries + 2):
                progress.cycle, progress.attempt = cycle, attempt
                if await self._attempt():
                    break
            else:
                progress.failed_cycles += 1

    async def _attempt(self) -> bool:
        for step in self._document.steps:
            if not await self._step(step) and step.on_failure == "stop":
                return False
        return True

    async def _step(self, step: Step) -> bool:
        progress, document = self._progress, self._document
        progress.step, progress.step_name, self._executing = step.number, step.name, None
        place = f"cycle {progress.cycle} of {document.cycles}, attempt {progress.attempt}"
        record = RunStep(cycle=progress.cycle, attempt=progress.attempt, step=step.number, name=step.name)
        await self._begin(record, f"Step {step.number}: {step.name} ({place})", "turn" if self._runner else "execute")
        try:
            fault = ""
            if self._runner:
                fault = await self._turn.outlasted(partial(self._give_turn, step, place, self._runner))
            # Where there are commands they decide, so that an order holds even if the worker fails.
            if step.execute:
                fault = await self._execute_and_check(step)
        finally:
            if self._executing:
                await _end(self._executing)
        shortages = self._turn.host.shortages
        # It may have acted, so only the order's own retries repeat it.
        if fault and (lacked := next(iter(shortages.look()), shortages.since(record.started_at))):
            fault += f", while the machine was short of {lacked}"
        progress.failed_steps += bool(fault)
        await self._finish(StepStatus.FAILED if fault else StepStatus.PASSED, fault)
        return not fault

    async def _give_turn(self, step: Step, place: str, runner: Runner) -> str:
        command = with_outputs(step.execute, self._document.outputs)
        text = step_turns.wording(self._document, step, command, place)
        has_begun = False
        for turns_left in reversed(range(step_turns.MOST_TURNS)):
            turn = step_turns.turn_for(self._turn, text, first=self._record.number == 1, goes_on=has_begun)
            turn.stand_ins = dict.fromkeys(filter(None, (command, step.execute)), self.trigger)
            self._awake = step, turn
            try:
                fault = await step_turns.take(turn, runner)
            finally:
                self._awake = None
            if turn.stop_cause or not (turn.setback and turns_left):
                break
            has_begun |= turn.acted
            self._log.say("[the worker has met a usage limit or a lost login, and the step waits for it]")
            with self._turn.waiting() as say:
                try:
                    await turn.setback.outlast(say)
                finally:
                    say("")
        self._log.say(f"[{fault or 'the worker has had its turn'}]")
        return fault

    async def _execute_and_check(self, step: Step) -> str:
        if not (ending := await self._execute_once(step, "node")).passed:
            return f"execute {ending.told}"
        if not step.check:
            return ""
        await self._enter("check")
        if (ending := await self._test(step.check)).status is not None:
            self._record.check_status = ending.status
        return "" if ending.passed else f"check {ending.told}"

    def _execute_once(self, step: Step, by: str) -> asyncio.Task[Ending]:
        """A task of the step's, so that a turn which ends while the command runs does not take it along."""

        async def execute() -> Ending:
            self._record.executed_by = by
            await self._enter("execute")
            if (ending := await self._command(step.execute)).status is not None:
                self._record.execute_status = ending.status
            return ending

        self._executing = self._executing or asyncio.create_task(execute())
        return self._executing

    async def _command(self, written: str) -> Ending:
        """Only a start that failed is repeated."""
        command = with_outputs(written, self._document.outputs)
        await self._until_logged()
        return await self._turn.outlasted(lambda: commands.run(self._turn, command, self._log, self._timeout_s()))

    async def _test(self, written: str) -> Ending:
        """A command that judges is safe to repeat, and its failure while the machine was short is no verdict."""
        reruns = Reruns(self._turn.host)

        async def test() -> Ending:
            if not (ending := await self._command(written)).passed:
                reruns.doubt()
            return ending

        with self._turn.waiting() as say:
            return await reruns.outlasted(test, say)

    async def _until_logged(self) -> None:
        """Also waits for the end of any shortage, in which no command should begin."""

        async def flush() -> None:
            self._log.flush()
            self._turn.host.shortages.require_none()

        await self._turn.outlasted(flush)

    async def _begin(self, record: RunStep, heading: str, phase: str) -> None:
        record.number, record.status = self._record.number + 1, StepStatus.RUNNING
        record.started_at = self._turn.host.clock.now()
        self._record, self._log_offset = record, self._log.size_bytes
        self._log.say(f"== {heading}")
        await self._turn.write(f"\n== {heading}\n")
        await self._enter(phase)

    async def _finish(self, status: StepStatus, reason: str) -> None:
        self._record.status, self._record.reason, self._record.ended_at = status, reason, self._turn.host.clock.now()
        self._log.say(f"[{status}: {reason}]\n" if reason else f"[{status}]\n")
        await self._until_logged()
        await self._save(self._progress, self._record, self._log_offset)

    async def _enter(self, phase: str) -> None:
        self._progress.phase = phase
        await self._save(self._progress, self._record, self._log_offset)


async def _end(task: asyncio.Task[object]) -> None:
    """Returns when the task has cleaned up after itself."""
    if not task.done():
        task.cancel()
        await asyncio.wait([task])
