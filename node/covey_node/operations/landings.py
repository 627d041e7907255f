"""Putting work in a landing queue, looking at it, and serving whoever moves its branch."""

import contextlib
import re
from collections.abc import Callable
from typing import IO

from covey.errors import InvalidArgument, LimitExceeded, PermissionDenied, WrongState
from covey.v1 import landing_pb2 as wire
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import Chunk
from covey_node import spool
from covey_node.landing import records
from covey_node.landing.entering import MAX_OPEN, Entering
from covey_node.landing.tips import Tips
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import Stores

# What git refuses in a branch's name, as far as it could be taken for something else.
_BRANCH = re.compile(r"(?!-|.*(\.\.|@\{))[^\x00-\x20\x7f~^:?*\[\\]{1,250}")


class LandingOperations:
    def __init__(
        self,
        store: Store,
        stores: Stores,
        files: spool.Spool,
        bases: Bases,
        entering: Entering,
        tips: Tips,
        moving: Locks,
        has_checks: Callable[[Base], bool],
    ) -> None:
        self._store, self._stores, self._spool, self._bases = store, stores, files, bases
        self._entering, self._tips, self._moving, self._has_checks = entering, tips, moving, has_checks

    @operation("Land")
    async def land(self, caller: Caller, request: wire.LandRequest) -> wire.LandingList:
        _require_user(caller)
        if len(request.sources) > MAX_OPEN:
            raise LimitExceeded(f"a user may have {MAX_OPEN:,} open landings", limit="max_open_landings")
        tip = await self._branch(caller, request.into)
        if not self._has_checks(tip):
            raise WrongState(
                f"{tip.branch} has no checks, and nothing lands untested",
                "Run `covey init`, and commit the .covey.toml that it writes.",
            )
        tip.deliver = await self._tips.is_here(tip)
        for source in request.sources:
            if not source.task_id:
                source.branch.CopyFrom(await self._branch(caller, source.branch))

        def add(tx: Tx) -> wire.LandingList:
            queue = self._tips.open(tx, caller.scope, tip)
            entries = {entry.id: entry for entry in self._entering.add(tx, queue, request.sources)}
            return records.listed(tx, caller.scope, entries.values(), queue.record.id)

        return await self._store.write(add)

    @operation("ListLandings")
    async def list(self, caller: Caller, request: wire.ListLandingsRequest) -> wire.LandingList:
        return await self._store.scan(lambda db: records.matching(db, caller.scope, request))

    @operation("CancelLandings")
    async def cancel(self, caller: Caller, request: wire.ListLandingsRequest) -> wire.LandingList:
        def cancel(tx: Tx) -> wire.LandingList:
            for entry in records.matching(tx, caller.scope, request).landings:
                if not entry.ended_at or entry.action:
                    self._entering.cancel(tx, caller.scope, entry)
            return records.matching(tx, caller.scope, request)

        _require_user(caller)
        if not (request.names or request.plan_id or request.queue_id):
            raise InvalidArgument("the request names nothing to take out")
        # What is on its way to the branch just now has landed.
        async with contextlib.AsyncExitStack() as stack:
            for queue in (await self.list(caller, request)).queues:
                await stack.enter_async_context(self._moving(queue.id))
            return await self._store.write(cancel)

    @operation("ReadLanding")
    async def read(self, caller: Caller, request: wire.ReadLandingRequest) -> Chunk:
        _require_user(caller)
        queue = records.queue(self._store.reader, request.queue_id, caller.scope).record
        store = await self._stores.open(caller.scope, queue.tip)
        if not (store.has_kept(request.tip) and store.has_kept(request.passed)):
            raise InvalidArgument("those are no commits of that queue")

        async def write(out: IO[bytes]) -> None:
            await store.write_bundle(request.passed, [request.tip], out, self._stores.max_bytes)

        file = await self._spool.made(write, "ReadLanding", store.path, request.tip, request.passed)
        return spool.read_chunk(file, request.offset, request.passed)

    @operation("ReportBranch")
    async def report(self, caller: Caller, request: wire.BranchReport) -> wire.LandingQueue:
        _require_user(caller)
        known = records.queue(self._store.reader, request.queue_id, caller.scope).record.tip
        tip = await self._branch(caller, request.tip) if request.HasField("tip") else None
        if tip and (tip.path, tip.branch) != (known.path, known.branch):
            raise InvalidArgument(f"that queue is for {known.branch} of {known.path}")
        return await self._tips.report(caller.scope, request, tip)

    async def _branch(self, caller: Caller, given: Base) -> Base:
        if not (_BRANCH.fullmatch(given.branch) and (base := await self._bases.settle(caller, given))):
            raise InvalidArgument("a branch needs its name and its commit")
        base.folder, base.uncommitted = "", False
        return base


def _require_user(caller: Caller) -> None:
    if not caller.in_person:
        raise PermissionDenied("only the user may land work, never a worker", "Ask the user.")
