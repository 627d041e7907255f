"""`Client.landings`: the queue that takes finished work to a branch."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from covey.errors import GitFailed, InvalidArgument, NotFound
from covey.git import Repository
from covey.parts import Part, Twin, blocking, several
from covey.v1 import landing_pb2 as wire
from covey.v1.node_pb2 import Revision
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest
from covey.words import LandingState
from covey.worktrees import Worktrees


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
            try:
                task = await self._call("GetTask", GetTaskRequest(task_id=name), Task)
                request.sources.add(task_id=task.task_id)
            except NotFound:
                if not await source.commit_of(f"refs/heads/{name}"):
                    raise NotFound(f"{name!r} is no task of yours, and no branch here", "Check the name.") from None
                request.sources.add(branch=await worktrees.offer_branch(source.path, name))
        return await self._call("Land", request, wire.LandingList)

    async def open(self, repository: Path | str | None = None) -> str:
        """Opens the queue of the branch that is checked out, for tasks that are yet to be sent. Returns that branch."""
        return (await self.land([], repository=repository)).queues[0].tip.branch

    async def list(self, names: Sequence[str] = (), *, plan_id: str = "") -> wire.LandingList:
        request = wire.ListLandingsRequest(names=several("names", names), plan_id=plan_id)
        return await self._call("ListLandings", request, wire.LandingList)

    async def cancel(self, names: Sequence[str] = (), *, plan_id: str = "") -> wire.LandingList:
        request = wire.ListLandingsRequest(names=several("names", names), plan_id=plan_id)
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
        seen, pause_s = set[int](), None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    revision = await self._call("WaitForChange", revision, Revision)
            listed = await self._call("ListLandings", request, wire.LandingList)
            if on_change:
                on_change(listed)
            if not (at_work := {entry.queue_id for entry in listed.landings if not entry.ended_at}):
                return listed
            pause_s, passed = None, {entry.queue_id for entry in listed.landings if entry.state == LandingState.PASSED}
            for queue in listed.queues:
                is_due = queue.id not in seen or queue.id in passed or queue.passed != queue.tip.commit
                if queue.id in at_work and is_due and not queue.tip.deliver:
                    seen.add(queue.id)
                    if (await moving.catch_up(self._call, queue.id)).obstacle:
                        pause_s = pauses.next_s()

    async def push(self, landed: wire.LandingList, remote: str) -> None:
        """With the caller's own git, its settings and its hooks. It never forces."""
        for queue in landed.queues:
            if any(entry.state == LandingState.LANDED and entry.queue_id == queue.id for entry in landed.landings):
                target = f"{queue.tip.commit}:refs/heads/{queue.tip.branch}"
                git = await asyncio.create_subprocess_exec(
                    "git", "-C", queue.tip.path, "push", "--quiet", "--", remote, target, stdout=2
                )
                if await git.wait():
                    raise GitFailed(
                        f"the work is on {queue.tip.branch}, but git could not push it to {remote}",
                        "Mend what git names, and push.",
                    )


class BlockingLandings(Twin[Landings]):
    land = blocking(Landings.land)
    open = blocking(Landings.open)
    list = blocking(Landings.list)
    cancel = blocking(Landings.cancel)
    wait = blocking(Landings.wait)
    push = blocking(Landings.push)


async def _checked_out(source: Repository) -> str:
    return (await source.ask("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")
