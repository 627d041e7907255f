"""Moves a user's branch to what its landing queue has passed, and tells the queue where the branch is.

The node does this for its owner, and the client for anyone else. It may be cut off at any point and done again.
"""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from covey.backoff import Backoff
from covey.errors import CoveyError, GitFailed, NotFound, WrongState
from covey.git import Repository
from covey.parts import Caller
from covey.shortage import raise_if_shortage
from covey.v1 import landing_pb2 as wire
from covey.v1.worktree_pb2 import Chunk
from covey.words import LandingState
from covey.worktrees import Worktrees

# Nothing tells when a user has put their files in order.
WHILE_OBSTRUCTED = Backoff.doubling(0.5, 10)

_FORWARD = ("merge", "--ff-only", "--quiet", "--no-squash", "--no-autostash", "--no-overwrite-ignore")


async def catch_up(call: Caller, queue_id: int) -> wire.LandingQueue:
    listed = await call("ListLandings", wire.ListLandingsRequest(queue_id=queue_id), wire.LandingList)
    (queue,) = listed.queues
    repository, branch = Repository(Path(queue.tip.path)), queue.tip.branch
    passed = [entry for entry in listed.landings if entry.state == LandingState.PASSED]
    report = wire.BranchReport(queue_id=queue.id, version=queue.version)
    try:
        if not (tip := await repository.commit_of(f"refs/heads/{branch}")):
            raise NotFound(f"{repository.path} has no branch {branch}")
        if tip == queue.tip.commit and tip != queue.passed:
            await _bring(call, repository, queue)
            # A git that is killed half-way leaves the user a lock file.
            await _whole(asyncio.create_task(_move(repository, branch, tip, queue.passed)))
            tip = queue.passed
        if tip != queue.tip.commit or any(entry.landed_as == tip for entry in passed):
            for entry in passed:
                if await repository.ask("merge-base", "--is-ancestor", entry.landed_as, tip) is not None:
                    await _drop_branches(repository, entry)
            report.tip.CopyFrom(await Worktrees(call).offer_branch(repository.path, branch))
        elif not queue.obstacle:
            return queue
        return await call("ReportBranch", report, wire.LandingQueue)
    except CoveyError as error:
        raise_if_shortage(error)
        report.ClearField("tip")
        report.obstacle = error.message
        return await call("ReportBranch", report, wire.LandingQueue)


async def _bring(call: Caller, repository: Repository, queue: wire.LandingQueue) -> None:
    if await repository.has_all_of(queue.passed):
        return
    request = wire.ReadLandingRequest(queue_id=queue.id, tip=queue.tip.commit, passed=queue.passed)
    with tempfile.TemporaryFile() as bundle:
        while (chunk := await call("ReadLanding", request, Chunk)).data:
            request.offset += bundle.write(chunk.data)
        await repository.read_bundle(bundle, queue.passed)


async def _move(repository: Repository, branch: str, old: str, new: str) -> None:
    ref = f"refs/heads/{branch}"
    if await repository.is_set_aside(ref):
        raise WrongState(f"{branch} is being rebased or bisected")
    if await repository.ask("merge-base", "--is-ancestor", old, new) is None:
        raise WrongState(f"{new[:12]} does not follow from {branch}")
    if not (folder := await _checkout_of(repository, ref)):
        await repository.run("update-ref", "-m", "covey land", ref, new, old)
        return
    if await repository.commit_of(ref) != old:
        raise WrongState(f"{branch} has moved")
    try:
        checkout = Repository(Path(folder), env={"GIT_REFLOG_ACTION": "covey land"})
        await checkout.run("-c", f"branch.{branch}.mergeOptions=", *_FORWARD, "--no-verify-signatures", new)
    except GitFailed as error:
        said = " ".join(error.message.removeprefix("git merge failed:").split())
        raise WrongState(f"{branch} is checked out in {folder}, where git says: {said}") from None


async def _drop_branches(repository: Repository, entry: wire.Landing) -> None:
    """Not one that the user has added to, or is on."""
    for branch, commit in entry.branches.items():
        ref = f"refs/heads/{branch}"
        if not (await _checkout_of(repository, ref) or await repository.is_set_aside(ref)):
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
