"""The home's side of landing queues that are at other origins.

Such a queue is that of a named user: the origin tests, and another moves the branch. Its ids, and its entries', are
shown with the origin's number before them, so that each says where it is.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from covey import moving, parts
from covey.errors import InvalidArgument, NotFound, PermissionDenied, Unavailable, WrongState
from covey.v1 import landing_pb2 as wire
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import Chunk
from covey_node.handover.calling import Calling
from covey_node.handover.choosing import Choosing, described
from covey_node.handover.lists import GATHERING_S
from covey_node.landing import records
from covey_node.landing.tips import Tips
from covey_node.operations.registry import Operations
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import handed, plan_records
from covey_node.tasks.handed import Kind, Origin, Record
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.locks import Locks

_OWN_IDS = 10**10
_IS_QUEUE = "key > 'queue:' AND key < 'queue;'"


def shown_id(origin: Origin, own_id: int) -> int:
    return own_id and origin.seq * _OWN_IDS + own_id


class Queues:
    def __init__(
        self,
        store: Store,
        operations: Operations,
        bases: Bases,
        calling: Calling,
        choosing: Choosing,
        profiles_for: Callable[[Base], list[str]],
    ) -> None:
        self._store, self._operations, self._bases = store, operations, bases
        self._node, self._calling, self._choosing, self._profiles_for = calling.node, calling, choosing, profiles_for
        # By origin. It is held while this node moves a branch, and while entries are taken out.
        self.moving = Locks()

    async def open_like_ours(self, caller: Caller, node: str, of: Base) -> None:
        """For work that is to land. Its sender has just opened this node's queue, and so told it the branch's tip."""
        if ours := records.queue_for(self._store.reader, caller.scope, of):
            await self._land(caller, node, wire.LandRequest(into=ours.record.tip))
        elif caller.in_person:
            # Only the origin knows the repository of work that it has started by itself, such as a repair.
            where = f"scope = ? AND node = ? AND {_IS_QUEUE} AND name = ?"
            for record in handed.select(self._store.reader, where, caller.scope, node, of.branch):
                await self._store.write(partial(handed.reopen, record=record))

    async def land(self, caller: Caller, method: str, request: wire.LandRequest) -> wire.LandingList:
        origins = await self._choosing.origins_of(caller, filter(None, (each.task_id for each in request.sources)))
        if len(origins) > 1:
            raise InvalidArgument(
                f"work lands through the queue of its origin, and {described(origins)}", "Land them one after another."
            )
        if (node := next(iter(origins), self._node)) != self._node:
            await self._calling.require_fit(node)
            return await self._land(caller, node, request)
        request.landed[:] = [each for each in request.landed if each < _OWN_IDS]
        listed = await self._operations.here(caller, method, request, wire.LandingList)
        ours, key = listed.queues[0], handed.key_of(Kind.QUEUE, request.into.branch, request.into.path)
        is_idle = not records.open_in(self._store.reader, ours.id)
        for record in [] if request.sources else handed.by_key(self._store.reader, caller.scope, key):
            queue_id = shown_id(record.origin, record.queue_id)
            if queue_id and not record.is_written_here:
                # A command that was killed may have moved the branch without a word.
                with contextlib.suppress(Unavailable, NotFound, TimeoutError):
                    async with asyncio.timeout(GATHERING_S):
                        await self.report(
                            caller, "ReportBranch", wire.BranchReport(queue_id=queue_id, tip=request.into)
                        )
            if queue_id and is_idle and record.state == handed.Standing.OPEN:
                # Whoever goes on to wait for the branch's queue means the one that has work.
                listed.queues.insert(0, wire.LandingQueue(id=queue_id, tip=ours.tip))
        return listed

    async def list(self, caller: Caller, method: str, request: wire.ListLandingsRequest) -> wire.LandingList:
        """Or cancel."""
        db = self._store.reader
        if origin := self._origin_of(caller, request.queue_id):
            asked = wire.ListLandingsRequest(names=request.names, plan_id=request.plan_id)
            asked.queue_id = request.queue_id % _OWN_IDS
            return await self._list_at(caller, origin, method, asked, 0)
        if plan := handed.of_plan(db, caller.scope, request.plan_id):
            return await self._list_at(caller, plan.origin, method, request, 0)
        answer = await self._operations.here(caller, method, request, wire.LandingList)
        if request.queue_id or plan_records.find(db, caller.scope, request.plan_id):
            return answer
        unfound = set(request.names).difference(entry.name for entry in answer.landings)
        needed = {record.origin for name in unfound if (record := handed.named(db, caller.scope, name))}
        for origin in handed.origins_of(db, caller.scope) if unfound or not request.names else ():
            if origin in needed:
                answer.MergeFrom(await self._list_at(caller, origin, method, request, 0))
            elif handed.select(db, f"origin = ? AND {_IS_QUEUE} LIMIT 1", origin.seq):
                try:
                    answer.MergeFrom(await self._list_at(caller, origin, method, request, GATHERING_S))
                except (Unavailable, PermissionDenied):
                    answer.unreachable.append(origin.node)
        return answer

    async def read(self, caller: Caller, method: str, request: wire.ReadLandingRequest) -> Chunk:
        if not (origin := self._origin_of(caller, request.queue_id)):
            return await self._operations.here(caller, method, request, Chunk)
        (asked := wire.ReadLandingRequest()).CopyFrom(request)
        asked.queue_id %= _OWN_IDS
        chunk: Chunk = await self._calling.call(caller, origin.node, method, asked)
        return chunk

    async def report(self, caller: Caller, method: str, request: wire.BranchReport) -> wire.LandingQueue:
        if not (origin := self._origin_of(caller, request.queue_id)):
            return await self._operations.here(caller, method, request, wire.LandingQueue)
        (told := wire.BranchReport()).CopyFrom(request)
        told.queue_id %= _OWN_IDS
        if told.HasField("tip"):
            await self._calling.supply(caller, origin.node, await self._settled(caller, told.tip))
        queue: wire.LandingQueue = await self._calling.call(caller, origin.node, method, told)
        self._show(origin, wire.LandingList(), queue)
        return queue

    async def stopped(self, caller: Caller, origin: Origin, take_out: Callable[[], Awaitable[object]]) -> object:
        """Meanwhile this node moves no branch. What it moved before a kill is first made known as landed."""
        async with self.moving(origin):
            for record in moved_here(self._store, origin) if caller.in_person else ():
                with contextlib.suppress(NotFound):
                    await moving.catch_up(self.as_user(origin), shown_id(origin, record.queue_id), move=False)
            return await take_out()

    def as_user(self, origin: Origin) -> parts.Caller:
        return partial(self._operations.ask, Caller(origin.scope, in_person=True))

    async def _land(self, caller: Caller, node: str, request: wire.LandRequest) -> wire.LandingList:
        if not caller.in_person:
            raise PermissionDenied("only the user may land work, never a worker", "Ask the user.")
        tip = await self._settled(caller, request.into)
        if names := self._profiles_for(tip):
            raise WrongState(
                f"the profile {', '.join(names)} of {self._node} guards {tip.branch}, and {node} would land without it",
                f"Declare it in .covey.toml instead (see `covey init`), or send the work with --origin {self._node}.",
            )
        tip.deliver = await Tips.is_here(tip)
        request.into.CopyFrom(tip)

        def put(tx: Tx) -> Record:
            place = (caller.scope, node, Kind.QUEUE, tip.branch, tip.path)
            handed.reopen(tx, record := handed.put(tx, *place, is_written_here=tip.deliver, is_tied=True, prefix=""))
            return record

        with self._calling.starting(caller.scope, node):
            origin = (record := await self._store.write(put)).origin
            request.landed[:] = [each % _OWN_IDS for each in request.landed if each // _OWN_IDS == origin.seq]
            for base in (
                tip,
                *[await self._settled(caller, each.branch) for each in request.sources if not each.task_id],
            ):
                await self._calling.supply(caller, node, base)
            listed: wire.LandingList = await self._calling.call(caller, node, "Land", request, record)
            if listed.queues[0].id != record.queue_id:
                await self._store.write(lambda tx: note_id(tx, record, listed.queues[0].id))
        self._show(origin, listed, *listed.queues)
        return listed

    async def _list_at(
        self, caller: Caller, origin: Origin, method: str, request: wire.ListLandingsRequest, wait_s: float
    ) -> wire.LandingList:
        def ask() -> Awaitable[object]:
            return self._calling.call(caller, origin.node, method, request, wait_s=wait_s)

        listed = await (self.stopped(caller, origin, ask) if method == "CancelLandings" else ask())
        assert isinstance(listed, wire.LandingList)
        if request.queue_id and not all(self._was_handed(origin, queue) for queue in listed.queues):
            raise NotFound(f"{self._node} has handed no such queue to {origin.node}", "Land the work again.")
        self._show(origin, listed, *listed.queues)
        return listed

    def _show(self, origin: Origin, listed: wire.LandingList, *queues: wire.LandingQueue) -> None:
        for queue in queues:
            queue.id = shown_id(origin, queue.id)
        for entry in listed.landings:
            entry.id, entry.queue_id = shown_id(origin, entry.id), shown_id(origin, entry.queue_id)
            entry.caused_by, entry.needs[:] = (
                shown_id(origin, entry.caused_by),
                [shown_id(origin, n) for n in entry.needs],
            )

    def _was_handed(self, origin: Origin, queue: wire.LandingQueue) -> bool:
        """Whoever moves a branch goes by the queue's words, and an origin gets no say in which branch that is."""
        key = handed.key_of(Kind.QUEUE, queue.tip.branch, queue.tip.path)
        return bool(handed.select(self._store.reader, "origin = ? AND key = ?", origin.seq, key))

    def _origin_of(self, caller: Caller, queue_id: int) -> Origin | None:
        origins = handed.origins_of(self._store.reader, caller.scope) if queue_id >= _OWN_IDS else []
        return next((origin for origin in origins if origin.seq == queue_id // _OWN_IDS), None)

    async def _settled(self, caller: Caller, given: Base) -> Base:
        if not (base := await self._bases.settle(caller, given)):
            raise InvalidArgument("a branch needs its name and its commit")
        return base


def moved_here(store: Store, origin: Origin) -> list[Record]:
    """The open queues whose branch this node moves."""
    where = f"origin = ? AND {_IS_QUEUE} AND state = 'open' AND is_written_here AND queue_id"
    return handed.select(store.reader, where, origin.seq)


def note_id(tx: Tx, record: Record, queue_id: int) -> None:
    tx.run("UPDATE handovers SET queue_id = ? WHERE seq = ?", queue_id % _OWN_IDS, record.seq)
