"""`Client.worktrees`: taking a base to the node, and a task's work back to the caller's repository."""

import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from functools import partial
from io import BufferedRandom
from pathlib import Path

from google.protobuf.empty_pb2 import Empty

from covey import outlines
from covey.errors import CoveyError, GitFailed, InvalidArgument, NotFound, WrongState
from covey.git import BRANCH_PREFIX, Repository
from covey.habits import habits_of
from covey.merged import is_merged
from covey.parts import Part, Twin, blocking
from covey.turn import current_turn
from covey.uploads import digest_of, upload
from covey.v1 import worktree_pb2 as wire
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import GetTaskRequest

log = logging.getLogger(__name__)

_OWN_PREFIX = re.compile(r"^covey[/-]")


class Worktrees(Part):
    async def offer(self, repository: Path | str | None = None, *, base: str = "", dirty: bool = False) -> Base | None:
        """Sees that the node has the repository's HEAD, or the start that `base` or `dirty` ask for, as in `TaskSpec`.

        With no commit, the node takes the calling turn's own.
        """
        offered = await self.offer_all([TaskSpec(base=base, dirty=dirty)], repository)
        return offered[0] if offered else None

    async def offer_all(self, specs: Sequence[TaskSpec], repository: Path | str | None = None) -> Sequence[Base]:
        """One base for each start that these tasks need, with HEAD first if that is one."""
        from covey import starts

        if not specs or (repository is None and current_turn.get()):
            return []
        place = Path(repository or ".").expanduser().absolute()
        if (await self._call("OfferBase", Base(), wire.BaseWanted)).inherited:
            return [Base(path=os.fsencode(place).decode(errors="replace"))]
        judged = "a review or candidates" * any(spec.review or spec.best_of for spec in specs)
        return await starts.for_each(place, specs, lambda start, asks: self._send(place, start, asks or judged))

    async def offer_branch(self, repository: Path, branch: str) -> Base:
        """Sees that the node has a branch, as it is now."""
        from covey import starts

        source = Repository((await outlines.locate(repository)).top)
        if not (commit := await source.commit_of(f"refs/heads/{branch}")):
            raise NotFound(f"{source.path} has no branch {branch}", "`git branch` lists them.")
        async with starts.at_commit(source.path, "", commit) as start:
            base = await self._send(source.path, start, "a landing")
        base.branch = branch
        return base

    async def _send(self, place: Path, start: outlines.Start | None, asks: str) -> Base:
        survey = await outlines.send(place, Repository, partial(self._supply, asks), start)
        survey.base.habits.CopyFrom(await habits_of(survey.sources[0]))
        return survey.base

    async def _supply(self, asks: str, survey: outlines.Survey) -> None:
        """`asks` says what else the task needs that an older node would pass over."""
        base, before = survey.base, None
        while True:
            wanted = await self._call("OfferBase", base, wire.BaseWanted)
            if not wanted.HasField("lack"):
                if needs := asks or outlines.needs_of(base.folder, survey.outline):
                    raise WrongState(
                        f"the node's Covey is too old for a worktree with {needs}", "Upgrade and restart it."
                    )
                wanted.lack.objects.append(base.commit)
                if before is None:
                    log.warning("The node's Covey is older, so the checkout gets none of your tags and branches.")
            if wanted.held:
                return
            if wanted.lack == before:
                raise GitFailed("the node still lacks what it was sent of the base")
            before = wanted.lack
            with tempfile.TemporaryFile() as file:
                await survey.write(wanted.lack, wanted.haves, file, wanted.max_bytes)
                await self._upload(base, file)

    async def _upload(self, base: Base, file: BufferedRandom) -> None:
        name = await digest_of(file)

        async def send(offset: int, data: bytes, total_bytes: int) -> int:
            chunk = wire.Chunk(name=name, offset=offset, data=data, total_bytes=total_bytes)
            request = wire.UploadBaseRequest(base=base, chunk=chunk)
            return (await self._call("UploadBase", request, wire.BundlePlace)).offset

        await upload(file, send)

    async def fetch(self, task_id: str, repository: Path | str | None = None) -> Task:
        """Adds the task's branch to a repository. The task that it returns has the name that the branch got."""
        task = await self._with_work(task_id)
        work, target = task.worktree, Repository(Path(repository or ".").expanduser().absolute())
        if not (shared := await target.first_held(work.base, work.sent)):
            began = work.sent or work.base
            raise InvalidArgument(
                f"{target.path} is not the repository of {task.task_id}: it lacks the base {began[:12]}",
                "Fetch it in the repository from which it was sent.",
            )
        if not await target.has_all_of(work.commit):
            with tempfile.TemporaryFile() as bundle:
                async for data in self._read("ReadBranch", task, since_sent=shared != work.base):
                    bundle.write(data)
                await target.read_bundle(bundle, work.commit)
        # The name is a peer's word, and must not reach outside Covey's own branches.
        branch = BRANCH_PREFIX + _OWN_PREFIX.sub("", work.branch)
        work.branch = await target.add_branch(branch, work.commit, work.replaces)
        work.delivered = True
        return task

    async def bring_home(self, task: Task, repository: Path | str | None = None) -> Task:
        """Fetches an ended task's branch if the node has not delivered it. A failure is only a notice."""
        if not task.worktree.commit or task.worktree.delivered or (repository is None and current_turn.get()):
            return task
        try:
            return await self.fetch(task.task_id, repository)
        except CoveyError as error:
            task.notices.append(f"its branch was not fetched: {error.message}")
            return task

    async def diff(self, task_id: str) -> bytes:
        """The patch from the task's base to its commit, as `git apply` takes it."""
        return b"".join([data async for data in self._read("ReadDiff", await self._with_work(task_id))])

    async def list(self) -> wire.CheckoutList:
        return await self._call("ListWorktrees", Empty(), wire.CheckoutList)

    async def prune(
        self, checkout: wire.Checkout, repository: Path | str | None = None, *, discard: bool = False
    ) -> wire.Checkout:
        """Removes a checkout whose commit is on a branch of the repository, by default the one that it came from."""
        request = wire.PruneWorktreeRequest(name=checkout.name, node=checkout.node, discard=discard)
        source = Repository(Path(repository or checkout.base.path).expanduser().absolute())
        if await is_merged(source, checkout):
            request.merged = checkout.commit
        return await self._call("PruneWorktree", request, wire.Checkout)

    async def _with_work(self, task_id: str) -> Task:
        task = await self._call("GetTask", GetTaskRequest(task_id=task_id), Task)
        require_work(task)
        return task

    async def _read(self, method: str, task: Task, *, since_sent: bool = False) -> AsyncIterator[bytes]:
        request = wire.ReadWorkRequest(task_id=task.task_id, commit=task.worktree.commit, since_sent=since_sent)
        while (chunk := await self._call(method, request, wire.Chunk)).data:
            yield chunk.data
            request.offset += len(chunk.data)
            if request.offset >= chunk.total_bytes:
                return


class BlockingWorktrees(Twin[Worktrees]):
    offer = blocking(Worktrees.offer)
    offer_all = blocking(Worktrees.offer_all)
    offer_branch = blocking(Worktrees.offer_branch)
    fetch = blocking(Worktrees.fetch)
    bring_home = blocking(Worktrees.bring_home)
    diff = blocking(Worktrees.diff)
    list = blocking(Worktrees.list)
    prune = blocking(Worktrees.prune)


def needs_worktree(spec: TaskSpec) -> bool:
    """A follow-up has that of the task before it."""
    is_judged = (spec.review or spec.land) and not spec.follows
    return bool(spec.worktree or spec.base or spec.dirty or spec.best_of or is_judged)


def imply_worktree(spec: TaskSpec) -> bool:
    """Sets `worktree` if another option needs it, and returns it."""
    if needs_worktree(spec):
        spec.worktree = True
    if spec.best_of == 1:
        spec.best_of = 0
    return spec.worktree


def require_work(task: Task) -> None:
    if not task.worktree.branch:
        raise WrongState(f"{task.task_id} has no worktree", "Only a task sent with --worktree has one.")
    if not task.worktree.commit:
        raise WrongState(f"{task.task_id} is {task.state}, and has no commit", "It gets one when a turn ends.")
