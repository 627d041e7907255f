"""Putting work in a landing queue, looking at it, and serving whoever moves its branch."""

import contextlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, TypeVar

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.v1 import landing_pb2 as wire
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import Chunk
from covey_node import spool
from covey_node.clock import Clock, Stint
from covey_node.landing import records
from covey_node.landing.entering import MAX_OPEN, Entering, too_many
from covey_node.landing.lander import Lander
from covey_node.landing.tips import Tips
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.stores import Stores

T = TypeVar("T")

# What git refuses in a branch's name, as far as it could be taken for something else.
_BRANCH = re.compile(r"(?!-|.*(\.\.|@\{))[^\x00-\x20\x7f~^:?*\[\\]{1,250}")


class LandingOperations:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        stores: Stores,
        files: spool.Spool,
        bases: Bases,
        entering: Entering,
        tips: Tips,
        lander: Lander,
        has_checks: Callable[[Base], bool],
    ) -> None:
        self._store, self._clock, self._stores, self._spool, self._bases = store, clock, stores, files, bases
        self._entering, self._tips, self._lander, self._has_checks = entering, tips, lander, has_checks

    @operation("Land")
    async def land(self, caller: Caller, request: wire.LandRequest) -> wire.LandingList:
        _require_user(caller)
        if len(request.sources) > MAX_OPEN:
            raise too_many()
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

        await self._store.scan(lambda db: self._entering.vet(db, caller.scope, tip, request.sources))
        seen = await self._tips.sighting(caller.scope, tip, request.landed[:MAX_OPEN])
        mover = caller.forwarded_by * request.into.deliver
        queue = await self._store.write(lambda tx: self._tips.open(tx, caller.scope, seen, mover))
        entries: dict[str, wire.Landing] = {}

        def add(tx: Tx, source: wire.LandingSource) -> None:
            entry = self._entering.add(tx, queue, source, seen.gone)
            entries[entry.name] = entry

        if request.sources:
            # No batch begins until all are in.
            async with self._lander.moving(queue.record.id):
                await self._in_stints(request.sources, add)
        return await self._store.scan(lambda db: records.listed(db, caller.scope, entries.values(), queue.record.id))

    @operation("ListLandings")
    async def list(self, caller: Caller, request: wire.ListLandingsRequest) -> wire.LandingList:
        return await self._store.scan(lambda db: records.matching(db, caller.scope, request))

    @operation("CancelLandings")
    async def cancel(self, caller: Caller, request: wire.ListLandingsRequest) -> wire.LandingList:
        _require_user(caller)
        if not (request.names or request.plan_id or request.queue_id):
            raise InvalidArgument("the request names nothing to take out")
        async with contextlib.AsyncExitStack() as stack:
            listed = await self.list(caller, request)
            for queue in listed.queues:
                await stack.enter_async_context(self._lander.stopped(queue.id))
            await self._in_stints(listed.landings, lambda tx, entry: self._entering.cancel(tx, caller.scope, entry.id))
        return await self.list(caller, request)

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

    async def _in_stints(self, items: Sequence[T], do: Callable[[Tx, T], None]) -> None:
        def some(done: int, tx: Tx) -> int:
            stint = Stint(self._clock)
            while done < len(items) and not stint.is_over:
                do(tx, items[done])
                stint.count_step()
                done += 1
            return done

        done = 0
        while done < len(items):
            done = await self._store.write(partial(some, done))

    async def _branch(self, caller: Caller, given: Base) -> Base:
        if not (_BRANCH.fullmatch(given.branch) and (base := await self._bases.settle(caller, given))):
            raise InvalidArgument("a branch needs its name and its commit")
        base.folder, base.uncommitted = "", False
        return base


def _require_user(caller: Caller) -> None:
    if not caller.in_person:
        raise PermissionDenied("only the user may land work, never a worker", "Ask the user.")
