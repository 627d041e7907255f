"""Uploading a base, reading a task's work, and listing and pruning checkouts."""

from typing import IO

from google.protobuf.empty_pb2 import Empty

from covey.errors import PermissionDenied, WrongState
from covey.v1 import worktree_pb2 as wire
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task
from covey.worktrees import require_work
from covey_node import spool
from covey_node.operations.finding import Finder
from covey_node.operations.homes import Homes
from covey_node.operations.registry import operation
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.transfers import Transfers

_GIT_WAIT_S = 120


class WorktreeOperations:
    def __init__(
        self,
        finder: Finder,
        homes: Homes,
        stores: Stores,
        files: spool.Spool,
        bases: Bases,
        checkouts: Checkouts,
        transfers: Transfers,
    ) -> None:
        self._finder, self._homes, self._stores = finder, homes, stores
        self._spool, self._bases, self._checkouts, self._transfers = files, bases, checkouts, transfers

    @operation("OfferBase")
    async def offer(self, caller: Caller, request: Base) -> wire.BaseWanted:
        return await self._bases.offer(caller, request)

    @operation("UploadBase")
    async def upload(self, caller: Caller, request: wire.UploadBaseRequest) -> wire.BundlePlace:
        return await self._bases.upload(caller, request.base, request.chunk)

    @operation("ReadBranch", forwardable=True)
    async def read_branch(self, caller: Caller, request: wire.ReadWorkRequest) -> wire.Chunk:
        return await self._read(caller, "ReadBranch", request)

    @operation("ReadDiff", forwardable=True)
    async def read_diff(self, caller: Caller, request: wire.ReadWorkRequest) -> wire.Chunk:
        return await self._read(caller, "ReadDiff", request)

    @operation("ListWorktrees", forwardable=True)
    async def list(self, caller: Caller, request: Empty) -> wire.CheckoutList:
        async def here() -> wire.CheckoutList:
            return wire.CheckoutList(checkouts=await self._checkouts.of_user(caller.scope))

        answers, unreachable = await self._homes.gather(
            caller, "ListWorktrees", request, wire.CheckoutList, here, wait_s=_GIT_WAIT_S
        )
        return wire.CheckoutList(checkouts=[each for one in answers for each in one.checkouts], unreachable=unreachable)

    @operation("PruneWorktree", forwardable=True)
    async def prune(self, caller: Caller, request: wire.PruneWorktreeRequest) -> wire.Checkout:
        if not caller.in_person:
            raise PermissionDenied("only the user may prune a worktree, never a worker", "Ask the user.")
        if not self._finder.is_peer(request.node):
            return await self._checkouts.prune(caller.scope, request)
        return await self._finder.ask(caller, request.node, "PruneWorktree", request, wire.Checkout, wait_s=_GIT_WAIT_S)

    async def _read(self, caller: Caller, method: str, request: wire.ReadWorkRequest) -> wire.Chunk:
        row = await self._finder.find(caller, request.task_id)
        if isinstance(row, Task):
            return await self._finder.ask(caller, row.origin, method, request, wire.Chunk, wait_s=_GIT_WAIT_S)
        require_work(row.task)
        base, commit, max_bytes = row.task.worktree.base, row.task.worktree.commit, self._stores.max_bytes
        if request.commit not in ("", commit):
            raise WrongState(f"{row.task.task_id} has a newer commit now", "Ask again.")
        if method == "ReadBranch" and request.since_sent:
            base = row.task.worktree.sent or base
        store = await self._transfers.result_of(row, commit, patient=False)

        async def write(out: IO[bytes]) -> None:
            if method == "ReadBranch":
                await store.write_bundle(commit, [base], out, max_bytes)
            else:
                await store.run("diff", "--binary", base, commit, into=out, max_bytes=max_bytes)

        file = await self._spool.made(write, method, store.path, base, commit)
        return spool.read_chunk(file, request.offset, commit)
