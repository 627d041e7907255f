"""`Client.landings`: the queue that takes finished work to a branch."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from covey.errors import GitFailed, InvalidArgument, NotFound, Unavailable
from covey.git import Repository
from covey.parts import Part, Twin, blocking, several
from covey.v1 import landing_pb2 as wire
from covey.v1.node_pb2 import Revision
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest, PlannedTask, SendPlanRequest
from covey.words import TASK, LandingState
from covey.worktrees import Worktrees, needs_worktree


class Landings(Part):
    async def land(
        self, names: Sequence[str], *, into: str = "", repository: Path | str | None = None
    ) -> wire.LandingList:
        """Queues tasks or branches for the branch `into`, by default the one that is checked out."""
        source, worktrees = Repository(Path(repository or ".").expanduser().absolute()), Worktrees(self._call)
        if not (into := into or await _checked_out(source)):
            raise InvalidArgument(f"no branch is checked out in {source.path}", "Check out the one to land on.")
        request = wire.LandRequest(into=await worktrees.offer_branch(source.path, into))
        for name in several("names", names):
            request.sources.append(await self._source(source, name))
        if request.sources:
            listed = await self.list([each.task_id or each.branch.branch for each in request.sources])
            request.landed.extend(entry.id for entry in listed.landings if entry.state == LandingState.LANDED)
        # The queue may have moved the branch meanwhile, and would take an older tip for a reset.
        while await source.commit_of(f"refs/heads/{into}") != request.into.commit:
            request.into.CopyFrom(await worktrees.offer_branch(source.path, into))
        return await self._call("Land", request, wire.LandingList)

    async def _source(self, source: Repository, name: str) -> wire.LandingSource:
        task_id, branch = "", name.removeprefix("refs/heads/")
        # Unlike `rev-parse`, this takes `main~1` for no branch.
        is_branch = await source.ask("show-ref", "--verify", f"refs/heads/{branch}") is not None
        if branch == name:
            try:
                task_id = (await self._call("GetTask", GetTaskRequest(task_id=name.removeprefix(TASK)), Task)).task_id
            except NotFound:
                pass
            except Unavailable as error:
                # A branch need not wait for nodes that only might have a task of its name.
                if not (is_branch and "unasked" in error.details):
                    raise
        if task_id and is_branch:
            remedy = f"Write {TASK}{name} for the task, or refs/heads/{name} for the branch."
            raise InvalidArgument(f"{name} is both a task and a branch", remedy)
        if task_id:
            return wire.LandingSource(task_id=task_id)
        if not is_branch:
            raise NotFound(f"{name!r} is no task of yours, and no branch here", "Check the name.")
        return wire.LandingSource(branch=await Worktrees(self._call).offer_branch(source.path, branch))

    async def open(self, repository: Path | str | None = None) -> str:
        """Opens the queue of the branch that is checked out, for tasks that are yet to be sent. Returns that branch."""
        return (await self.land([], repository=repository)).queues[0].tip.branch

    async def list(self, names: Sequence[str] = (), *, plan_id: str = "") -> wire.LandingList:
        request = wire.ListLandingsRequest(names=several("names", names), plan_id=plan_id)
        return await self._call("ListLandings", request, wire.LandingList)

    async def cancel(self, names: Sequence[str] = (), *, plan_id: str = "") -> wire.LandingList:
        from covey import moving

        request = wire.ListLandingsRequest(names=several("names", names), plan_id=plan_id)
        listed = await self._call("ListLandings", request, wire.LandingList)
        # A command that was killed may have moved the branch without a word.
        for queue in listed.queues:
            if moves_by_command(queue) and queue.passed != queue.tip.commit:
                await moving.catch_up(self._call, queue.id, move=False)
        return await self._call("CancelLandings", request, wire.LandingList)

    async def wait(
        self,
        names: Sequence[str] = (),
        *,
        plan_id: str = "",
        queue_id: int = 0,
        on_change: Callable[[wire.LandingList], object] | None = None,
    ) -> wire.LandingList:
        """Returns when each has landed or been left out. Meanwhile it moves a branch that the node cannot."""
        from covey import moving

        request = wire.ListLandingsRequest(names=several("names", names), plan_id=plan_id, queue_id=queue_id)
        revision, pauses = Revision(), moving.WHILE_OBSTRUCTED.pauses()
        seen, held_up, again_at = set[int](), set[tuple[int, int, str]](), None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(again_at):
                    revision = await self._call("WaitForChange", revision, Revision)
            listed = await self._call("ListLandings", request, wire.LandingList)
            if on_change:
                on_change(listed)
            if listed.unreachable and not listed.landings:
                raise Unavailable(f"the origin {listed.unreachable[0]} is not reachable", node=listed.unreachable[0])
            if not (at_work := {entry.queue_id for entry in listed.landings if not entry.ended_at}):
                return listed
            # No other change is a reason to try again, or two who wait would keep waking each other.
            if again_at is not None and asyncio.get_running_loop().time() >= again_at:
                held_up, again_at = set(), None
            passed = {entry.queue_id for entry in listed.landings if entry.state == LandingState.PASSED}
            for queue in listed.queues:
                is_due = queue.id not in seen or queue.id in passed or queue.passed != queue.tip.commit
                place = queue.id, queue.version, queue.passed
                if queue.id in at_work and is_due and moves_by_command(queue) and place not in held_up:
                    seen.add(queue.id)
                    if (await moving.catch_up(self._call, queue.id)).obstacle:
                        held_up.add(place)
                        again_at = asyncio.get_running_loop().time() + pauses.next_s()

    async def push(self, landed: wire.LandingList, remote: str) -> None:
        """With the caller's own git, its settings and its hooks. It never forces. Not if all was left out."""
        for queue in landed.queues:
            if {entry.state for entry in landed.landings if entry.queue_id == queue.id} != {LandingState.LEFT_OUT}:
                target = f"{queue.tip.commit}:refs/heads/{queue.tip.branch}"
                git = await asyncio.create_subprocess_exec(
                    "git", "-C", queue.tip.path, "push", "--quiet", "--", remote, target, stdout=2
                )
                if await git.wait():
                    raise GitFailed(
                        f"the work is on {queue.tip.branch}, but git could not push it to {remote}",
                        "Mend what git names, and push.",
                    )


def moves_by_command(queue: wire.LandingQueue) -> bool:
    """Whether no node can write its branch."""
    return not (queue.tip.deliver or queue.mover)


def to_land(plan: SendPlanRequest) -> list[PlannedTask]:
    """What `--land` covers. Where some tasks say `worktree`, those that have none are no work on the code."""
    picks = any(task.spec.worktree for task in plan.tasks)
    return [task for task in plan.tasks if not task.stays and (not picks or needs_worktree(task.spec))]


class BlockingLandings(Twin[Landings]):
    land = blocking(Landings.land)
    open = blocking(Landings.open)
    list = blocking(Landings.list)
    cancel = blocking(Landings.cancel)
    wait = blocking(Landings.wait)
    push = blocking(Landings.push)


async def _checked_out(source: Repository) -> str:
    return (await source.ask("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")
