"""Moves a user's branch to what its landing queue has passed, and tells the queue where the branch is.

The node does this for its owner, and the client for anyone else. It may be cut off at any point and done again.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Collection
from pathlib import Path

from covey.backoff import Backoff
from covey.errors import CoveyError, GitFailed, WrongState
from covey.git import BRANCH_PREFIX, Repository, lines_of
from covey.parts import Caller
from covey.shortage import raise_if_shortage
from covey.v1 import landing_pb2 as wire
from covey.v1.worktree_pb2 import Chunk
from covey.words import LandingState
from covey.worktrees import Worktrees

# Nothing tells when a user has put their files in order.
WHILE_OBSTRUCTED = Backoff.doubling(0.5, 10)

_FORWARD = ("merge", "--ff-only", "--quiet", "--no-squash", "--no-autostash", "--no-overwrite-ignore")


async def catch_up(call: Caller, queue_id: int, *, move: bool = True) -> wire.LandingQueue:
    """Without `move` it only tells of a move that someone else has made."""
    listed = await call("ListLandings", wire.ListLandingsRequest(queue_id=queue_id), wire.LandingList)
    (queue,) = listed.queues
    repository, branch = Repository(Path(queue.tip.path)), queue.tip.branch
    report, ref = wire.BranchReport(queue_id=queue.id, version=queue.version), f"refs/heads/{branch}"
    try:
        if not (tip := await repository.commit_of(ref)):
            if ref in (await repository.run("for-each-ref", "--format=%(refname)", ref)).split("\n"):
                raise WrongState(f"{branch} cannot be read")
            report.is_gone = True
            return await call("ReportBranch", report, wire.LandingQueue)
        if move and tip == queue.tip.commit and tip != queue.passed:
            await _bring(call, repository, queue)
            # A git that is killed half-way leaves the user a lock file.
            await _whole(asyncio.create_task(_move(repository, branch, tip, queue.passed)))
        elif tip == queue.tip.commit and not any(
            entry.landed_as == tip for entry in listed.landings if entry.state == LandingState.PASSED
        ):
            return await call("ReportBranch", report, wire.LandingQueue) if move and queue.obstacle else queue
        report.tip.CopyFrom(await Worktrees(call).offer_branch(repository.path, branch))
        others = [entry for entry in listed.landings if entry.state != LandingState.LANDED]
        held = await held_at(repository, report.tip.commit, [each for entry in others for each in entry.passed_as])
        for entry in others:
            if not held.isdisjoint(entry.passed_as):
                await _drop_branches(repository, entry)
        return await call("ReportBranch", report, wire.LandingQueue)
    except (CoveyError, OSError) as error:
        raise_if_shortage(error)
        if not move:
            return queue
        report.ClearField("tip")
        report.obstacle = error.message if isinstance(error, CoveyError) else str(error)
        return await call("ReportBranch", report, wire.LandingQueue)


async def held_at(repository: Repository, tip: str, commits: Collection[str]) -> set[str]:
    """Those of the commits that are `tip` or in its history."""
    if not (present := set(await repository.describe(commits))):
        return present
    return present.difference((await repository.run("rev-list", "--stdin", f"^{tip}", stdin=lines_of(present))).split())


async def _bring(call: Caller, repository: Repository, queue: wire.LandingQueue) -> None:
    if await repository.has_all_of(queue.passed):
        return
    request = wire.ReadLandingRequest(queue_id=queue.id, tip=queue.tip.commit, passed=queue.passed)
    with tempfile.TemporaryFile() as bundle:
        while (chunk := await call("ReadLanding", request, Chunk)).data:
            request.offset += bundle.write(chunk.data)
        await repository.read_bundle(bundle, queue.passed)


async def _move(repository: Repository, branch: str, old: str, new: str) -> None:
    """It is no obstacle that the user, or another mover, was quicker."""
    # A branch may be another's alias.
    ref = await repository.ask("symbolic-ref", "--quiet", f"refs/heads/{branch}") or f"refs/heads/{branch}"
    if await repository.is_set_aside(ref):
        raise WrongState(f"{branch} is being rebased or bisected")
    if await repository.ask("merge-base", "--is-ancestor", old, new) is None:
        raise WrongState(f"{new[:12]} does not follow from {branch}")
    try:
        if folder := await _checkout_of(repository, ref):
            await _forward(folder, ref, old, new)
        else:
            await repository.run("update-ref", "-m", "covey land", ref, new, old)
    except (GitFailed, WrongState):
        if await repository.commit_of(ref) == old:
            raise


async def _forward(folder: str, ref: str, old: str, new: str) -> None:
    branch, env = ref.removeprefix("refs/heads/"), {"GIT_REFLOG_ACTION": "covey land", "NO_MERGE_OPTIONS": ""}
    checkout, where = Repository(Path(folder), env=env), f"{branch} is checked out in {folder}"
    # Unlike `-c`, this takes a name with a `=`.
    plainly = f"--config-env=branch.{branch}.mergeOptions=NO_MERGE_OPTIONS"
    try:
        # In a linked worktree that has lost its `.git`, git would find the repository around it.
        if await checkout.run("rev-parse", "HEAD", "--symbolic-full-name", "HEAD") != f"{old}\n{ref}":
            raise WrongState(f"{where}, which is on another branch; `git worktree prune` forgets a stale one")
        await checkout.run(plainly, *_FORWARD, "--no-verify-signatures", new)
    except GitFailed as error:
        raise WrongState(f"{where}, where git says: {error.message.partition('failed: ')[2]}") from None


async def _drop_branches(repository: Repository, entry: wire.Landing) -> None:
    """Only Covey's own, and not one that the user has added to, or is on."""
    for branch, commit in entry.branches.items():
        ref, is_own = f"refs/heads/{branch}", branch.replace("-", "/", 1).startswith(BRANCH_PREFIX)
        if is_own and not (await _checkout_of(repository, ref) or await repository.is_set_aside(ref)):
            await repository.ask("update-ref", "--no-deref", "-d", ref, commit)


async def _checkout_of(repository: Repository, ref: str) -> str:
    # A pattern also matches the branches below it, but there are none where a branch has that name.
    return await repository.run("for-each-ref", "--format=%(worktreepath)", ref)


async def _whole(step: asyncio.Task[None]) -> None:
    try:
        await asyncio.shield(step)
    except asyncio.CancelledError:
        with contextlib.suppress(CoveyError):
            await step
        raise
