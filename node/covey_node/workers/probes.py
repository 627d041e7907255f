"""Tries a worker's back end in a turn that belongs to no task, so with a real turn's sandbox and environment."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Mapping

from covey.errors import UnknownWorker
from covey.v1.mesh_pb2 import Assignment
from covey.v1.probe_pb2 import Probe
from covey.v1.task_pb2 import Task
from covey_node.store.database import Store
from covey_node.tasks.briefing import Briefing
from covey_node.tasks.ledger import Ledger
from covey_node.tasks.reports import Reports
from covey_node.tasks.rows import Row
from covey_node.users.callers import user_name
from covey_node.workers.output import Output
from covey_node.workers.runners.python import load
from covey_node.workers.surroundings import confinement, environment
from covey_node.workers.turn import ActiveTurn, Host, TurnFailed
from covey_node.workspaces.processes import process_tree

# Says what it saw, or raises as a runner does.
ProbeRun = Callable[[ActiveTurn], Awaitable[str]]

_SESSION = "doctor"
# An agent may be asked to initialize, to open a session, to log in, and to open a session again.
_MOST_STEPS = 4
# Prints the name of what is missing. The program itself is not run: even with no prompt it might act.
_FIND_PROGRAM = r"""
runs() { found=$(command -v -- "$1") && case $found in */*) [ -f "$found" ] && [ -x "$found" ] ;; esac; }
runs "$0" || { printf %s "$0"; exit 1; }
[ "$(head -c 2 "$found")" = '#!' ] || exit 0
set -f
set -- $(head -n 1 "$found" | cut -c 3-)
runs "$1" || { printf %s "$1"; exit 1; }
case $1:$2 in *:-* | *:*=*) ;; */env:*) runs "$2" || { printf %s "$2"; exit 1; } ;; esac
"""


class Prober:
    def __init__(
        self, host: Host, store: Store, ledger: Ledger, reports: Reports, by_runner: Mapping[str, ProbeRun]
    ) -> None:
        self._host, self._store, self._ledger, self._reports = host, store, ledger, reports
        self._by_runner = by_runner
        self._one_at_a_time = asyncio.Lock()

    async def probe(self, worker: str, scope: str) -> Probe:
        host = self._host
        if not (settings := host.catalog.worker_settings().get(worker)):
            raise UnknownWorker(f"this node has no worker named {worker[:80]!r}")
        if not (run := self._by_runner.get(settings.runner)):
            return Probe(result="skipped")
        task = Task(task_id=_SESSION, user=user_name(scope, host.catalog.node), worker=worker, session=_SESSION)
        task.attempt = task.turns = 1
        row = Row(task, scope)
        output = Output(self._store, host.clock, self._ledger, self._reports, row)
        limit_s = settings.start_timeout_s * _MOST_STEPS
        turn = ActiveTurn(host, row, Assignment(), settings, Briefing(), output, limit_s)
        seen = Probe(result="fail", text=f"it did not start within {limit_s:g} s")

        async def look(turn: ActiveTurn) -> None:
            seen.text, seen.result = await run(turn), "ok"

        async with self._one_at_a_time:
            try:
                await asyncio.create_task(turn.run(look))
            finally:
                await asyncio.to_thread(shutil.rmtree, host.folders.session(row), ignore_errors=True)
        if turn.failure and not turn.stop_cause:
            seen.text = turn.failure.reason
        return seen


async def command(turn: ActiveTurn) -> str:
    program = turn.settings.command[0]
    async with process_tree(
        ["/bin/sh", "-c", _FIND_PROGRAM, program],
        cwd=turn.workspace,
        env=environment(turn),
        confinement=confinement(turn),
    ) as process:
        status = await process.wait()
    if not status:
        return f"{program} is found and executable where it runs"
    missing = (await process.stdout.read()).decode(errors="replace")
    if not missing:
        raise TurnFailed("cannot_start", (await process.stderr.read()).decode(errors="replace").strip())
    what = program if missing == program else f"{missing!r}, which {program} names in its first line,"
    raise TurnFailed("cannot_start", f"{what} is missing, not executable, or hidden by the sandbox")


async def python(turn: ActiveTurn) -> str:
    load(turn.settings.function, turn.settings.path, turn.host.folders)
    return f"{turn.settings.function} is imported"
