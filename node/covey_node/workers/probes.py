"""Tries a worker's back end in a turn that belongs to no task, so with a real turn's sandbox and environment."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from covey.errors import UnknownWorker
from covey.v1.mesh_pb2 import Assignment
from covey.v1.probe_pb2 import Probe
from covey.v1.task_pb2 import Task
from covey_node.store.database import Store
from covey_node.tasks.briefing import Briefing
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.reports import Reports
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, user_name
from covey_node.workers import fitness
from covey_node.workers.output import Output
from covey_node.workers.presets import preset_of
from covey_node.workers.programs import MISSING
from covey_node.workers.runners.python import load
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.turn import ActiveTurn, CannotWork, Host, Runner, TurnFailed

# Says what it saw, or raises as a runner does.
ProbeRun = Callable[[ActiveTurn], Awaitable[str]]
NodeProbe = Callable[[], Awaitable[list[Probe]]]

_RESULTS = ("ok", "warn", "fail")
_SHELLS = ("sh", "bash", "dash")
_SESSION = "doctor"
# An agent may be asked to initialize, to open a session, to log in, and to open a session again.
_MOST_STEPS = 4
_MOST_AT_ONCE = 2


class Prober:
    def __init__(
        self, host: Host, store: Store, lifecycle: Lifecycle, reports: Reports, by_runner: Mapping[str, ProbeRun]
    ) -> None:
        self._host, self._store, self._lifecycle, self._reports = host, store, lifecycle, reports
        self._by_runner = by_runner
        # A worker's probes and trials share one session's folder.
        self._of_worker, self._at_once = defaultdict[str, asyncio.Lock](asyncio.Lock), asyncio.Semaphore(_MOST_AT_ONCE)

    async def probe(self, worker: str, scope: str) -> Probe:
        host = self._host
        if not (settings := host.catalog.worker_settings().get(worker)):
            raise UnknownWorker(f"this node has no worker named {worker[:80]!r}")
        if not (run := self._by_runner.get(settings.runner)):
            return Probe(result="skipped")
        found: list[Probe] = []
        if settings.uses_process and (absent := fitness.absent_workspace(settings, host.folders)):
            return absent

        async def look(turn: ActiveTurn) -> None:
            if settings.uses_process:
                found.extend([fault async for fault in fitness.faults(turn)])
            found.insert(0, Probe(result="ok", text=await run(turn)))

        turn = self._turn(worker, scope, settings)
        async with self._of_worker[worker], self._at_once:
            await self._take(turn, look)
        if turn.stop_cause:
            found.insert(0, Probe(result="fail", text=f"it did not start within {turn.timeout_s:g} s"))
        elif turn.failure:
            found.insert(0, Probe(result="fail", text=turn.failure.reason))
        return summed_up(found)

    async def trial(self, runners: Mapping[str, Runner], worker: str) -> TurnFailed | None:
        """Why the worker's agent gives no answer, if it gives none. Unlike a probe, it looks at nothing else."""
        refusals: list[TurnFailed] = []

        async def ask(turn: ActiveTurn) -> None:
            try:
                if run := runners.get(turn.settings.runner):
                    await run(turn)
            except CannotWork as refusal:
                refusals.append(refusal)

        async with self._of_worker[worker], self._at_once:
            if not (settings := self._host.catalog.worker_settings().get(worker)):
                return TurnFailed(UnknownWorker.code, f"the worker {worker} was removed")
            if preset_of(settings.command, settings.env):
                # It would load the settings that any task has left in a workspace that they share.
                settings = settings.model_copy(update={"workspace": "", "permissions": "deny"})
            await self._take(turn := self._turn(worker, OWNER, settings), ask)
        if turn.stop_cause:
            return TurnFailed("agent_silent", f"it did not answer within {turn.timeout_s:g} s")
        return refusals[0] if refusals else turn.failure

    async def _take(self, turn: ActiveTurn, run: Runner) -> None:
        try:
            await asyncio.create_task(turn.run(run))
        finally:
            await self._host.folders.trash.remove(self._host.folders.session(turn.row))

    def _turn(self, worker: str, scope: str, settings: WorkerSettings) -> ActiveTurn:
        host = self._host
        task = Task(task_id=_SESSION, user=user_name(scope, host.catalog.node), worker=worker, session=_SESSION)
        task.attempt = task.turns = 1
        row = Row(task, scope)
        output = Output(self._store, host.clock, self._lifecycle, self._reports, row)
        return ActiveTurn(host, row, Assignment(), settings, Briefing(), output, settings.start_timeout_s * _MOST_STEPS)


def summed_up(found: Sequence[Probe]) -> Probe:
    worst = max((probe.result for probe in found), key=_RESULTS.index)
    return Probe(result=worst, text="; ".join(dict.fromkeys(probe.text for probe in found)))


async def command(turn: ActiveTurn) -> str:
    """The program itself is not run: even with no prompt it might act."""
    program, *arguments = words = turn.settings.command
    place = fitness.place_of(turn)
    # Where it has no workspace of its own, a script may come with each task's checkout.
    missing = await place.lacks(words[:1]) or await place.lacks(words, relative=bool(turn.settings.workspace))
    if not missing and Path(program).name in _SHELLS and arguments[:1] == ["-c"] and arguments[1:]:
        lacking, certain = await place.lacks_for(arguments[1])
        missing = lacking if certain else ""
    if missing:
        raise TurnFailed("cannot_start", f"{missing} {MISSING}")
    return f"{program} is found and executable where it runs"


async def python(turn: ActiveTurn) -> str:
    name = turn.settings.function
    try:
        inspect.signature(load(name, turn.settings.path, turn.host.folders)).bind(turn)
    except TypeError:
        raise TurnFailed("cannot_start", f"{name} must take one argument, the turn") from None
    return f"{name} is imported"
