"""One turn while it is awake: what its runner is given, and how it is stopped."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from covey.errors import CoveyError
from covey.shortage import Resource, Shortage, lack_of_room, named_in, shortage_in
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Handoff
from covey.words import CancelCause
from covey_node.clock import Clock, Timer
from covey_node.shortages import Repeatable, Say, Shortages
from covey_node.tasks.briefing import Briefing
from covey_node.tasks.digest import REPORT_INSTRUCTIONS
from covey_node.tasks.hooks import Listener
from covey_node.tasks.kin import caller_for
from covey_node.tasks.rows import Row
from covey_node.trees.reaching import provide
from covey_node.users.callers import Caller
from covey_node.users.tokens import Tokens
from covey_node.workers.catalog import Catalog
from covey_node.workers.folders import Folders
from covey_node.workers.output import Output
from covey_node.workers.settings import WorkerSettings
from covey_node.workspaces.limits import Limits

T = TypeVar("T")
log = logging.getLogger(__name__)

_INSIST_AFTER_S = 5
_SEARCHED_CHARS = 4000

# For the turn after a setback that cut work off, and the code with which it ends if it cannot know of that work.
GO_ON_AFTER_SETBACK = (
    "Your last turn was cut off by a usage limit or a lost login. What you did before that has taken effect, so do "
    "not repeat it. Go on from where you were."
)
SESSION_LOST = "session_lost"


class TurnFailed(Exception):
    """Raised by a runner. The task fails with this code and reason."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        # A file name that is not UTF-8 reaches Python as text that cannot be stored.
        self.code, self.reason = code, reason.encode(errors="replace").decode()


class CannotWork(TurnFailed):
    """The agent has reached a usage limit or lost its login. A runner that knows of nothing done clears `acted`."""

    def __init__(self, code: str, reason: str, cause: str, until: float = 0) -> None:
        super().__init__(code, reason)
        self.cause, self.until = cause, until


@dataclass(frozen=True, slots=True)
class Setback:
    """The task gets another turn in place of its failure: when its worker can work, and not before this time."""

    until: float
    # For a turn within a turn, which cannot go back to the queue: waits for both, and says what for.
    outlast: Callable[[Say], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Tool:
    """Something that an agent may call. `run` answers a refusal as text that the agent can act on."""

    name: str
    description: str
    # A JSON Schema of the arguments.
    parameters: Mapping[str, Any]
    run: Callable[[Mapping[str, Any]], Awaitable[str]]


@dataclass(frozen=True, slots=True)
class Host:
    """What all turns of a node share."""

    clock: Clock
    catalog: Catalog
    folders: Folders
    tokens: Tokens
    shortages: Shortages
    credential_for: Callable[[str], str]
    api_address: Callable[[], str]
    # Whether a task, by its `seq`, has said that it waits, or will have another turn when its children end.
    goes_on: Callable[[int], bool]
    reason_of: Callable[[Row], Say]
    # For agents. A runner does not know where its tools and standing instructions come from.
    tool_sources: list[Callable[["ActiveTurn"], list[Tool]]] = field(default_factory=list)
    instruction_sources: list[Callable[["ActiveTurn"], str]] = field(default_factory=list)
    # Files that no sandbox may read, whatever a worker's `hidden` says.
    secret_sources: list[Callable[[], Iterable[Path]]] = field(default_factory=list)


class ActiveTurn:
    """The node's side of `covey.Turn`. `row` is the task as it stood when the turn began."""

    def __init__(
        self,
        host: Host,
        row: Row,
        assignment: Assignment,
        settings: WorkerSettings,
        briefing: Briefing,
        output: Output,
        timeout_s: float,
    ) -> None:
        self.host, self.row, self.assignment, self.settings = host, row, assignment, settings
        self.briefing, self.output, self.timeout_s = briefing, output, timeout_s
        task = row.task
        self.task_id, self.user, self.attempt, self.number = task.task_id, task.user, task.attempt, task.turns
        # Set before the runner starts, to work somewhere other than the worker's workspace.
        self.checkout: Path | None = None
        # The folder of its workspace in which it starts.
        self.start_in = ""
        # What its sandbox may read besides the paths in its worker's settings.
        self.readable: list[Path] = []
        # Shell commands that the node must run itself, with what an agent that asks for one gets in its place.
        self.stand_ins: Mapping[str, Callable[[], Awaitable[str]]] = {}
        # What wraps the turn has found out. Each is stored in the transaction that records the end of the turn.
        self.findings: list[Listener] = []
        self.began_at = host.clock.now()
        self.stop_cause: CancelCause | None = None
        self.failure: TurnFailed | None = None
        # Its runner sets this as it hands the worker its prompt. Until then the turn can begin anew.
        self.acted = False
        # What may have caused its failure.
        self.shortage: Shortage | None = None
        self.setback: Setback | None = None
        self.follows_a_setback = self.number > 1 and GO_ON_AFTER_SETBACK in briefing.text
        self._limits: Limits | None = None
        self._running: asyncio.Task[object] | None = None
        self._timer: Timer | None = None
        self._deadline = 0.0
        self._pauses = 0
        self._left_s = timeout_s
        self._token = ""
        self._over = False

    @property
    def request(self) -> str:
        return self.assignment.spec.prompt

    @property
    def prompt(self) -> str:
        return "\n\n".join(filter(None, (self.briefing.text, self.request if self.number == 1 else "")))

    @property
    def handoffs(self) -> Sequence[Handoff]:
        return self.briefing.handoffs

    @property
    def session_dir(self) -> Path:
        return provide(self.host.folders.session(self.row))

    @property
    def workspace(self) -> Path:
        if self.checkout:
            return self.checkout
        folder = self.host.folders.workspace(self.row, self.settings)
        if not self.settings.workspace:
            return provide(folder)
        # It is the user's own, to keep as they like.
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def cwd(self) -> Path:
        return self.workspace / self.start_in

    @property
    def limits(self) -> Limits:
        """For its worker's commands."""
        self._limits = self._limits or self.host.catalog.limits(self.row.task.worker, self.settings)
        return self._limits

    @property
    def limit_met(self) -> str:
        return self._limits.met if self._limits else ""

    @property
    def left_s(self) -> float:
        """What is left of its time limit."""
        return self._left_s if self._pauses else self._deadline - self.host.clock.now()

    @property
    def caller(self) -> Caller:
        return caller_for(self.row, self.assignment, turn_of=self.row.seq)

    @property
    def token(self) -> str:
        if not (self._token or self._over):
            self._token = self.host.tokens.issue(self.caller)
        return self._token or "ended"

    @property
    def credential(self) -> str:
        return self.host.credential_for(self.token)

    def tools(self) -> list[Tool]:
        return [tool for source in self.host.tool_sources for tool in source(self)]

    def instructions(self) -> str:
        parts = [source(self) for source in self.host.instruction_sources]
        return "\n\n".join([*filter(None, parts), REPORT_INSTRUCTIONS])

    async def write(self, text: str) -> None:
        if not self._over:
            await self.output.write(text)

    async def outlasted(self, step: Callable[[], Awaitable[T]], *, when: Repeatable = lambda _: True) -> T:
        """Repeats a step until it has met no shortage. Before the worker has acted, the whole turn is put back."""
        if not self.acted:
            return await step()
        with self.waiting() as say:
            return await self.host.shortages.outlasted(step, say, when=when)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[Say]:
        """While a reason is given, the task shows it and its time limit stands still."""

        def say(reason: str) -> None:
            pause.close()
            if reason:
                pause.enter_context(self.clock_stopped())
            show(reason)

        show = self.host.reason_of(self.row)
        with contextlib.ExitStack() as pause:
            yield say

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Time spent in this block does not count against the turn's limit."""
        if not (self._pauses or self.stop_cause):
            self._left_s = self._deadline - self.host.clock.now()
            self._set_timer(None)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not (self._pauses or self.stop_cause or self._over):
                self._start_clock()

    def stop(self, cause: CancelCause) -> None:
        if not self._over:
            self.stop_cause = self.stop_cause or cause
        if self._running:
            self._running.cancel()
            self._set_timer(self.host.clock.call_later(_INSIST_AFTER_S, lambda: self.stop(cause)))

    def evict(self) -> asyncio.Task[object] | None:
        self.stop(CancelCause.EVICTED)
        return self._running

    async def run(self, runner: Callable[["ActiveTurn"], Awaitable[None]]) -> None:
        """Never raises: afterwards `stop_cause` or `failure` says if the worker did not get to answer."""
        self._running = asyncio.current_task()
        outer, self.output.stalled = self.output.stalled, self.clock_stopped
        try:
            if not self.stop_cause:
                if self.settings.workspace and (lacking := self._lack_in_workspace()):
                    raise Shortage(lacking)
                self._start_clock()
                await runner(self)
        except asyncio.CancelledError:
            self.failure = TurnFailed("worker_error", "the worker cancelled itself")
        except Exception as error:
            self.failure = self._failure_for(error)
            # No wait would end a lack that is its own.
            if not (self.limit_met and isinstance(error, TurnFailed)):
                self.shortage = self._shortage_behind(error, self.failure)
            if self._limits and not self.shortage:
                self.failure = TurnFailed(self.failure.code, self._limits.explain(self.failure.reason))
        finally:
            self._over, self._running, self.output.stalled = True, None, outer
            self._set_timer(None)
            if self._token:
                self.host.tokens.revoke(self._token)

    def _failure_for(self, error: Exception) -> TurnFailed:
        if isinstance(error, TurnFailed):
            return error
        if isinstance(known := shortage_in(error) or error, CoveyError):
            return TurnFailed(known.code, known.message)
        if isinstance(error, OSError):
            why = f"{error.filename}: {error.strerror}" if error.filename else error
            return TurnFailed("cannot_start", f"the worker could not be run: {why}")
        log.exception("The runner of %s failed", self.task_id)
        return TurnFailed("internal", f"the runner failed with {type(error).__name__}; see the node's log")

    def _shortage_behind(self, error: Exception, failure: TurnFailed) -> Shortage | None:
        """Once the worker has acted, its own errors and words only say what to measure."""
        shortages, met = self.host.shortages, shortage_in(error)
        if met and not (self.acted and isinstance(error, TurnFailed)):
            return shortages.confirm(met)
        suspect = met.resource if met else named_in(failure.reason[-_SEARCHED_CHARS:])
        shortages.look(*filter(None, [suspect]))
        resource = shortages.since(self.began_at) or (self._lack_in_workspace() if self.settings.workspace else None)
        return Shortage(resource) if resource else None

    def _lack_in_workspace(self) -> Resource | None:
        """One that the settings name may lie on another disk than the node's home."""
        return lack_of_room(self.host.folders.path(self.settings.workspace))

    def _start_clock(self) -> None:
        self._deadline = self.host.clock.now() + self._left_s
        self._set_timer(self.host.clock.call_later(self._left_s, self._time_is_up))

    def _time_is_up(self) -> None:
        self.stop(CancelCause.DEADLINE)

    def _set_timer(self, timer: Timer | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer


# A runner writes the answer to the turn and returns, or raises TurnFailed. A stop reaches it as cancellation.
Runner = Callable[[ActiveTurn], Awaitable[None]]
