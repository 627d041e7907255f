"""Around a coding turn: chooses the profile that judges it, and notes what it left, or why that goes unchecked."""

import contextlib
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from covey_node.checks import baselines, borrowing, decisions, excuses, labels, seals, snapshots
from covey_node.checks.declared import FILE
from covey_node.checks.line import Line
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.seals import Seal
from covey_node.checks.settings import Profile
from covey_node.checks.snapshots import NotCheckable
from covey_node.checks.workspace_heads import WorkspaceHeads
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import attempts, kinds
from covey_node.tasks.kinds import Kind, Trait
from covey_node.tasks.rows import Row
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, Host, Runner
from covey_node.worktrees import checkouts
from covey_node.worktrees.touched import Touched


class Sealing:
    def __init__(self, store: Store, host: Host, profiles: Profiles, line: Line, heads: WorkspaceHeads) -> None:
        self._host = host
        self._store, self._profiles, self._line, self._heads = store, profiles, line, heads

    def around(self, turn: ActiveTurn, run: Runner) -> Awaitable[None]:
        if not turn.row.plain and turn.assignment.base.name:
            return run(turn) if turn.row.task.kind == Kind.REVIEW else self._in_checkout(turn, run)
        if turn.settings.workspace:
            run = partial(self._heads.around, run=run)
        if self._is_coding(turn):
            return self._in_workspace(turn, run)
        if self._profiles.protects_for(turn.settings.role) and turn.row.task.kind != Kind.RUN:
            return self._in_passing(turn, run)
        return run(turn)

    def arrived(self, tx: Tx, row: Row) -> None:
        """What was noted of one workspace says nothing about another."""
        before = attempts.last_worker_here(tx, row)
        if before and self._workspace_of(before) != self._workspace_of(row.task.worker):
            seals.forget(tx, row)
            baselines.forget(tx, row)

    def _workspace_of(self, worker: str) -> Path | str:
        settings = self._host.catalog.worker_settings().get(worker)
        return self._host.folders.path(settings.workspace) if settings and settings.workspace else worker

    def _is_coding(self, turn: ActiveTurn) -> bool:
        """Whether its ending has to say what was checked."""
        settings, task = turn.settings, turn.row.task
        is_for_code = settings.runner == "acp" or self._profiles.is_for_code(settings.role)
        if not (is_for_code or turn.row.plain):
            is_for_code = any(map(self._profiles.is_for_code, _earlier_roles(turn)))
        if not ((is_for_code or settings.workspace) and (kinds.has(task, Trait.CHECKED) or task.follows)):
            return False
        return is_for_code or bool(Site.of_folder(turn.host.folders.path(settings.workspace)).checkout)

    async def _in_checkout(self, turn: ActiveTurn, run: Runner) -> None:
        """A checkout's work is judged, whoever asked for it."""
        row, assignment = turn.row, turn.assignment
        kept = checkouts.find(self._store.reader, row.scope, assignment.base.name)
        if kept and kept.checkout.base.generation < assignment.base.generation:
            kept = None
        # A task's follow-up may have worked here before the task's own first turn.
        left = kept.checkout.commit if kept and (assignment.follows or kept.checkout.task_id != turn.task_id) else ""
        left = left or assignment.base.resumes_at * (not assignment.moved_in)
        start = row.task.worktree.start or left or assignment.base.commit
        lender = None if assignment.origin_profile else borrowing.lender_of(self._store.reader, row)
        if lender:
            name, excuse = lender.assignment(self._store.reader).origin_profile, ""
        else:
            name, excuse = self._choose_for_checkout(turn)
        seal = Seal(name)

        def record(tx: Tx, row: Row) -> None:
            row.task.worktree.start = start
            changed = row.task.worktree.commit != start or bool(assignment.origin_profile)
            _record(turn, seal, excuse, changed, tx, row)

        try:
            if left and not row.task.worktree.start:
                # After a crash, the checkout may already be at this task's own commit.
                await turn.output.update(lambda task: setattr(task.worktree, "start", start))
            await run(turn)
            if not (excuse or lender or _is_the_origins(turn, seal)):
                # The commit is judged. This finds what the worker left that no commit can hold.
                seal = replace(await _seal_of(turn, name), digest="")
        finally:
            turn.findings.append(record)

    def _choose_for_checkout(self, turn: ActiveTurn) -> tuple[str, str]:
        """What judges it, as `origin_profile` words that, and why there is to be no check."""
        row, assignment = turn.row, turn.assignment
        if assignment.origin_profile not in ("", FILE):
            return assignment.origin_profile, ""
        profile, excuse = self._choose(turn, Site.of_base(assignment.base, row.task.node))
        if assignment.origin_profile:
            # A repository's checks take the place of no node's profile.
            return profile.name if profile and not excuse else FILE, ""
        if assignment.base.checks and not row.sender:
            excuse = excuses.of_declared(turn.host.catalog, row.scope, turn.settings)
            return profile.name if profile else FILE, excuse
        return profile.name if profile else "", excuse

    async def _in_passing(self, turn: ActiveTurn, run: Runner) -> None:
        """A message, an alert or a turn of upkeep has the workspace of the worker's tasks."""
        profile, _ = self._choose(turn, await self._site_of(turn))
        await self._unjudged(turn, run, profile)

    async def _unjudged(self, turn: ActiveTurn, run: Runner, profile: Profile | None) -> None:
        """What it does to a protected file must not verify the next task there."""
        # Outside a sandbox, git would run what the workspace's settings name for a worker that may run nothing.
        if not (profile and profile.protected) or (
            _excuse(turn) and not excuses.is_walled(turn.host.catalog, turn.settings)
        ):
            return await run(turn)
        async with baselines.kept(self._store, turn, profile):
            return await run(turn)

    async def _site_of(self, turn: ActiveTurn) -> Site:
        site = Site.of_folder(turn.host.folders.workspace(turn.row, turn.settings))
        if not self._profiles.names_repositories(turn.settings.role):
            return site
        with turn.clock_stopped():
            return await site.with_history()

    async def _in_workspace(self, turn: ActiveTurn, run: Runner) -> None:
        profile, excuse = self._choose(turn, await self._site_of(turn))
        seal, start = Seal(profile.name if profile else ""), None
        try:
            if excuse or not profile:
                await self._unjudged(turn, run, profile)
                return
            with turn.clock_stopped():
                await self._line.let_copy(turn.workspace)
                start = await self._start_of(turn)
            async with baselines.kept(self._store, turn, profile):
                await run(turn)
            seal = await _seal_of(turn, profile.name)
        finally:
            turn.findings.append(partial(_record, turn, seal, excuse, seal.digest != start))

    async def _start_of(self, turn: ActiveTurn) -> str:
        """Once for a task, so that a retry which finds the work done does not count as having changed nothing."""
        if (start := seals.start_of(self._store.reader, turn.row)) is None:
            start = ""
            with contextlib.suppress(NotCheckable):
                start = await _digest_of(turn)
            await self._store.write_until_stored(lambda tx: seals.put_start(tx, turn.row, start))
        return start

    def _choose(self, turn: ActiveTurn, site: Site) -> tuple[Profile | None, str]:
        """The profile that covers it, and why there is to be no check."""
        task, role = turn.row.task, turn.settings.role
        # What a worker does to its workspace after a rejection must not change who judges it.
        judged_by = decisions.nodes_profile(self._store.reader, turn.row) if task.verification.decision_id else ""
        roles = [*_earlier_roles(turn), role]
        if profile := self._profiles.named(judged_by) or self._profiles.covering_first(roles, site):
            return profile, _excuse(turn)
        return None, self._profiles.why_uncovered(task.node, task.worker, role, site)


def _earlier_roles(turn: ActiveTurn) -> Sequence[str]:
    """No peer chooses among this node's profiles."""
    return () if turn.row.sender else turn.assignment.earlier_roles


async def _seal_of(turn: ActiveTurn, profile: str) -> Seal:
    try:
        return Seal(profile, await turn.outlasted(partial(_digest_of, turn)))
    except NotCheckable as error:
        return Seal(profile, fault=str(error))


async def _digest_of(turn: ActiveTurn) -> str:
    seen = await snapshots.filter_for(Touched(turn.workspace, confinement(turn)))
    return (await snapshots.take(turn.workspace, seen)).digest


def _record(turn: ActiveTurn, seal: Seal, excuse: str, changed: bool, tx: Tx, row: Row) -> None:
    task, answered = row.task, not (turn.failure or turn.stop_cause)
    if not (excuse or changed or kinds.has(task, Trait.CHECKED)):
        excuse = labels.ONLY_A_MESSAGE
    seals.put(tx, row, seal if answered and not (excuse or _is_the_origins(turn, seal)) else None)
    if excuse or not (answered or task.verification.decision_id):
        labels.skip(tx, row, excuse or labels.UNFINISHED, seal.profile)
    elif answered and (label := labels.unless_claimed(task.reported_outcome, decisions.latest(tx, row, task.attempt))):
        labels.skip(tx, row, f"its own report says {task.reported_outcome or 'nothing'}", seal.profile)
        task.verification.CopyFrom(label)
        task.verification.profile = seal.profile


def _is_the_origins(turn: ActiveTurn, seal: Seal) -> bool:
    return bool(turn.assignment.base.name and seal.profile) and seal.profile == turn.assignment.origin_profile


def _excuse(turn: ActiveTurn) -> str:
    return excuses.of_profile(turn.host.catalog, turn.row.scope, turn.settings)
