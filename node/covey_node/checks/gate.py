"""Where a task runs: holds it in `checking` when its worker claims completion, and carries out the verdict."""

import logging
from collections.abc import Awaitable
from dataclasses import dataclass

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey.v1.mesh_pb2 import Verdict
from covey.words import CancelCause, Outcome, State
from covey_node.agents import roles
from covey_node.checks import baselines, decisions, snapshots
from covey_node.checks.decisions import Label, Status
from covey_node.checks.examiner import Examiner
from covey_node.checks.judge import Judge
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import Profile
from covey_node.checks.snapshots import NotCheckable
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import inbox, kinds
from covey_node.tasks.kinds import Trait
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.resuming import Resuming
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import OWNER, is_nobody
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, Runner
from covey_node.worktrees.touched import Touched

log = logging.getLogger(__name__)

NOBODY = "it acts for nobody"
NO_SANDBOX = "its user may run no commands on this node, which has no sandbox"
UNFINISHED = "its turn ended without an answer to check"


@dataclass(frozen=True, slots=True)
class _Seal:
    """What a coding task's worker left, or why that is not to be checked."""

    profile: str = ""
    digest: str = ""
    fault: str = ""
    excuse: str = ""


def skip(tx: Tx, row: Row, excuse: str, profile: str = "") -> None:
    """`profile` is the one that covers the task, if any does."""
    row.task.verification.CopyFrom(Verification(label=Label.UNCHECKED, profile=profile, reason=excuse))
    if profile:
        tx.after_commit(lambda: log.info("The check of %s is skipped: %s", row.task.task_id, excuse))


def unless_claimed(reported_outcome: str, latest: Decision | None) -> Verification | None:
    """The label of a covered task whose worker does not claim to have completed it."""
    if reported_outcome == Outcome.COMPLETED:
        return None
    if latest and latest.status == Status.REJECTED:
        # Giving up must not wipe a rejection from the label.
        return decisions.verification_of(latest, latest.commit)
    label = Label.FAILED if reported_outcome == Outcome.FAILED else Label.UNCHECKED
    return Verification(label=label, reason=f"its own report says {reported_outcome or 'nothing'}")


class Gate:
    def __init__(
        self,
        store: Store,
        lifecycle: Lifecycle,
        resuming: Resuming,
        stopping: Stopping,
        profiles: Profiles,
        examiner: Examiner,
        judge: Judge,
    ) -> None:
        self._store, self._lifecycle, self._resuming, self._stopping = store, lifecycle, resuming, stopping
        self._profiles, self._examiner, self._judge = profiles, examiner, judge
        self._seals: dict[int, _Seal] = {}
        resuming.gates.append(self._holds)

    def around(self, turn: ActiveTurn, run: Runner) -> Awaitable[None]:
        return self._run_coding(turn, run) if self._is_coding(turn) else run(turn)

    def _is_coding(self, turn: ActiveTurn) -> bool:
        """Whether its ending has to say what was checked. That is the origin's to say, if the origin judges."""
        settings = turn.settings
        if turn.assignment.base.name:
            return not turn.assignment.origin_profile
        if not kinds.has(turn.row.task, Trait.CHECKED):
            return False
        if settings.runner == "acp" or self._profiles.is_for_code(settings.role):
            return True
        return bool(settings.workspace and Site.of_folder(turn.host.folders.path(settings.workspace)).checkout)

    async def _run_coding(self, turn: ActiveTurn, run: Runner) -> None:
        turn.findings.append(lambda tx, row: self._concluding(tx, row, turn))
        task, site = turn.row.task, await self._site_of(turn)
        # What a worker does to its workspace after a rejection must not change who judges it.
        judged_by = self._profiles.named(task.verification.profile) if task.verification.decision_id else None
        if not kinds.has(task, Trait.CHECKED):
            seal = _Seal(excuse="it is a message, which asks for no change")
        elif not (profile := judged_by or self._profiles.covering(turn.settings.role, site)):
            seal = _Seal(excuse=self._profiles.why_uncovered(task.node, task.worker, turn.settings.role, site))
        elif excuse := _excuse(turn):
            seal = _Seal(profile.name, excuse=excuse)
        else:
            self._seals[turn.row.seq] = _Seal(profile.name, fault=UNFINISHED)
            await self._run_and_seal(turn, run, profile)
            return
        self._seals[turn.row.seq] = seal
        await run(turn)

    async def _site_of(self, turn: ActiveTurn) -> Site:
        if turn.assignment.base.name:
            return Site.of_base(turn.assignment.base, turn.row.task.node)
        site = Site.of_folder(turn.host.folders.workspace(turn.row, turn.settings))
        with turn.clock_stopped():
            return await site.with_history() if self._profiles.names_repositories(turn.settings.role) else site

    async def _run_and_seal(self, turn: ActiveTurn, run: Runner, profile: Profile) -> None:
        if turn.row.task.worktree.branch:
            await run(turn)
        else:
            with turn.clock_stopped():
                await self._examiner.let_copy(turn.workspace)
            async with baselines.kept(self._store, turn, profile):
                await run(turn)
        with turn.clock_stopped():
            try:
                seen = await snapshots.filter_for(Touched(turn.workspace, confinement(turn)))
                seal = _Seal(profile.name, (await snapshots.take(turn.workspace, seen)).digest)
            except NotCheckable as error:
                seal = _Seal(profile.name, fault=str(error))
        self._seals[turn.row.seq] = seal

    def _concluding(self, tx: Tx, row: Row, turn: ActiveTurn) -> None:
        if not (seal := self._seals.get(row.seq)):
            return
        tx.after_commit(lambda: self._seals.pop(row.seq, None))
        if seal.excuse:
            skip(tx, row, seal.excuse, seal.profile)
        elif (turn.failure or turn.stop_cause) and not row.task.verification.decision_id:
            skip(tx, row, UNFINISHED, seal.profile)

    def carry_out(self, tx: Tx, row: Row, verdict: Verdict) -> None:
        """A verdict counts only for the attempt, the turn and the commit that it was made on."""
        task = row.task
        candidate = (task.attempt, task.turns, task.worktree.commit)
        if row.executor or task.state != State.CHECKING or candidate != (verdict.attempt, verdict.turn, verdict.commit):
            return
        task.verification.CopyFrom(verdict.verification)
        if verdict.state == State.QUEUED:
            inbox.add_note(tx, row, verdict.note)
            self._resuming.resume(tx, row, Event.SEND_BACK)
        else:
            outcome = Outcome.BLOCKED if verdict.outcome == Outcome.BLOCKED else ""
            event = {"completed": Event.COMPLETE, "interrupted": Event.INTERRUPT}.get(verdict.state, Event.FAIL)
            self._lifecycle.apply(tx, row, event, verdict.reason_code, verdict.reason, outcome=outcome)

    def _holds(self, tx: Tx, row: Row) -> bool:
        task, seal = row.task, self._seals.get(row.seq)
        origin_profile = row.assignment(tx).origin_profile if row.sender and task.worktree.branch else ""
        if not (seal or origin_profile) or (seal and seal.excuse):
            return False
        profile = seal.profile if seal else origin_profile
        if unclaimed := unless_claimed(task.reported_outcome, decisions.latest(tx, row, task.attempt)):
            skip(tx, row, f"its own report says {task.reported_outcome or 'nothing'}", profile)
            task.verification.CopyFrom(unclaimed)
            task.verification.profile = profile
            return False
        if task.cancel_requested:
            task.verification.label = Label.CANCELLED
            self._stopping.end_stopped(tx, row, CancelCause.ASKED)
        elif seal:
            self._lifecycle.apply(tx, row, Event.SUBMIT, reason=f"being checked by the profile {seal.profile}")
            self._judge.open(tx, row, seal.profile, seal.digest, seal.fault)
        else:
            task.verification.CopyFrom(Verification(label=Label.PENDING, node=row.sender, profile=origin_profile))
            self._lifecycle.apply(tx, row, Event.SUBMIT, reason=f"waiting for the verdict of {row.sender}")
        return True

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if row.task.state == State.CHECKING and not row.executor:
            self._judge.cancel(tx, row)
            row.task.verification.label = Label.CANCELLED
            self._stopping.end_stopped(tx, row, cause)


def _excuse(turn: ActiveTurn) -> str:
    """A check runs the worker's code, so it must give nobody a power that they lacked."""
    settings, scope = turn.settings, turn.row.scope
    if is_nobody(scope):
        return NOBODY
    lacks_the_tool = settings.runner == "model" and not roles.allows(settings, "run_command")
    if lacks_the_tool or (settings.runner == "acp" and settings.permissions == "deny"):
        return "its worker may run no commands"
    return NO_SANDBOX if scope != OWNER and not settings.uses_process and not confinement(turn) else ""
