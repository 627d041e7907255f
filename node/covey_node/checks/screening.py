"""What stands against a candidate before any command has run."""

import asyncio
import os
from collections.abc import Sequence

from covey.v1.check_pb2 import Decision
from covey_node.checks import baselines, decisions, protection
from covey_node.checks.cases import Case
from covey_node.checks.decisions import Finding, Status
from covey_node.checks.declared import FILE, Declared
from covey_node.checks.protection import Change
from covey_node.checks.snapshots import NotCheckable, Snapshot
from covey_node.store.transaction import Reader
from covey_node.worktrees.stores import ObjectStore


async def objection(db: Reader, case: Case, objects: ObjectStore | None, snapshot: Snapshot) -> Finding | None:
    await _refuse_new_links_out(db, case, objects, snapshot)
    protected = await _protected(db, case, objects, snapshot)
    return protected or _unchanged(decisions.earlier_rejection(db, case.row.scope, case.decision))


async def at_origin(db: Reader, case: Case, objects: ObjectStore) -> Finding | None:
    """What needs no copy, before another node is asked to run the check."""
    if case.trial:
        return None
    if finding := await _touching(case, (*case.profile.protected, FILE), await _changes(case, objects)):
        return finding
    return _unchanged(decisions.rejection_of_commit(db, case.row, case.decision))


async def doubt(case: Case, objects: ObjectStore) -> str:
    """Why no acceptance can verify it: a worker has chosen what it is held to."""
    base, profile = case.base, case.profile
    if not base.by_worker and await objects.holds(base.tests_from):
        return ""
    passes = f"{profile.name} passes, but a worker chose the commit that it began at"
    if profile.protected or (isinstance(profile, Declared) and profile.base_tests):
        return f"{passes}, and so its protected files and old tests"
    if not base.checks and await objects.run("rev-list", "-1", base.commit, "--", FILE):
        return f"{passes}, so the checks in {FILE} were not run"
    return ""


def as_handed(case: Case) -> Finding | None:
    """A repair that has changed nothing in what the checks rejected as merged. A retry has it checked."""
    move = case.base.move
    if move.rejected and not case.trial and (case.commit, case.decision.attempt) == (move.start, 1):
        return _not_again(move.rejected)
    return None


async def _changes(case: Case, objects: ObjectStore) -> list[Change]:
    """With those in its base that no check has accepted. What those did to the checks' own file has no effect."""
    base, commit = case.base, case.decision.commit
    own = await protection.between_commits(objects, base.commit, commit)
    if not (base.tests_from and await objects.holds(base.tests_from)):
        return own
    since = await protection.between_commits(objects, base.tests_from, commit)
    return since if FILE in dict(own) else [change for change in since if change[0] != FILE]


async def _touching(case: Case, patterns: Sequence[str], changes: Sequence[Change]) -> Finding | None:
    if not (objection := await asyncio.to_thread(protection.objection_to, patterns, changes)):
        return None
    since = case.base.tests_from and f" since {case.base.tests_from[:12]}"
    return Finding(Status.REJECTED, objection.code, objection.reason + since)


async def _refuse_new_links_out(db: Reader, case: Case, objects: ObjectStore | None, snapshot: Snapshot) -> None:
    """The user's own links are as they want them. Through one of the worker's, other files would be judged."""
    if not snapshot.links_out:
        return
    if objects:
        changes = await _changes(case, objects)
    else:
        before = baselines.of_task(db, case.row) or {}
        changes = list(protection.between_snapshots(before, snapshot.files))
    for path, _ in changes:
        if how := snapshot.links_out.get(path):
            raise NotCheckable(f"the link {path!r} {how}")


async def _protected(db: Reader, case: Case, objects: ObjectStore | None, snapshot: Snapshot) -> Finding | None:
    if not (patterns := (*case.profile.protected, *[FILE] * case.decision.declared)):
        return None
    if objects:
        from_the_top = await _changes(case, objects)
        changes = [(os.path.relpath(f"/{path}", f"/{case.within}"), how) for path, how in from_the_top]
    elif (baseline := baselines.of_task(db, case.row)) is None:
        raise NotCheckable("its protected paths could not be read before the task began")
    elif inherited := _inherited(db, case, snapshot):
        return inherited
    else:
        changes = list(protection.between_snapshots(baseline, snapshot.files))
    return await _touching(case, patterns, changes)


def _inherited(db: Reader, case: Case, snapshot: Snapshot) -> Finding | None:
    """Sent back, the worker might undo a change that the user means to keep."""
    assert case.workspace
    row = case.row
    if baselines.is_tampering_unknown(db, case.workspace, case.profile):
        reason = "the record of earlier changes to protected files is damaged; see the owner's `covey doctor`"
        return Finding(Status.BLOCKED, "protected_path", reason)
    for path, by in baselines.tampering_in(db, case.workspace, case.profile, snapshot.files).items():
        if (by.scope, by.task_id) != (row.scope, row.task.task_id):
            who = f"the task {by.task_id}" if by.scope == row.scope else "another task"
            reason = f"{who} touched the protected {path!r}. Put it back or, to keep it, commit or edit it"
            return Finding(Status.BLOCKED, "protected_path", reason)
    return None


def _unchanged(earlier: Decision | None) -> Finding | None:
    return _not_again(earlier.reason) if earlier else None


def _not_again(reason: str) -> Finding:
    reason = f"these same files were rejected before, and are not checked again: {reason}"
    return Finding(Status.REJECTED, "unchanged", reason)
