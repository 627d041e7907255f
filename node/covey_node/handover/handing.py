"""Hands a task or a plan over: first its record, then its commits, and then the request as the user made it.

Each step may be repeated, so the same send finishes whatever a kill or a lost answer has left.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial

from covey.errors import CoveyError, InvalidArgument, ShuttingDown, StorageFailed, Unavailable
from covey.ids import new_id
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import PlanReply, SendPlanRequest, SendTaskRequest, TaskReply, WaitTaskRequest
from covey.words import TASK
from covey_node.clock import Clock, in_stints
from covey_node.handover.calling import Calling
from covey_node.handover.choosing import Choosing, names_in
from covey_node.handover.queues import Queues
from covey_node.operations.registry import Operations
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import handed, plan_names, plan_order, plan_records, rows, specs
from covey_node.tasks.handed import Kind, Record
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.locks import Locks

_IDS_AT_ONCE = 500


class Handing:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        operations: Operations,
        bases: Bases,
        calling: Calling,
        choosing: Choosing,
        queues: Queues,
        profiles_for: Callable[[Base, Collection[str]], list[str]],
    ) -> None:
        self._store, self._clock, self._operations, self._bases = store, clock, operations, bases
        self._calling, self._choosing, self._queues, self._profiles_for = calling, choosing, queues, profiles_for
        self._node, self._sending = calling.node, Locks()
        # Those that may have handed anything over.
        self.scopes: set[str] = set(store.reader.column("SELECT scope FROM origins"))
        calling.on_found.append(self.scopes.add)

    def accepted(self, tx: Tx, row: Row) -> None:
        """An id that was handed over comes back only with its origin's assignment."""
        if row.scope in self.scopes and not row.sender:
            if record := handed.of_task(tx, row.scope, row.task.task_id):
                raise handed.elsewhere(f"task {row.task.task_id}", record.origin.node)
            if row.task.plan_id and (record := handed.of_plan(tx, row.scope, row.task.plan_id)):
                raise handed.elsewhere(f"plan {row.task.plan_id}", record.origin.node)

    async def send_task(self, caller: Caller, method: str, request: SendTaskRequest) -> TaskReply:
        db, scope, spec = self._store.reader, caller.scope, request.spec
        task_id = request.task_id = request.task_id or new_id()
        specs.check(task_id, spec)
        asked, request.origin, waits = request.origin, "", request.wait
        async with self._sending(scope, Kind.TASK, task_id):
            record, ties = handed.of_task(db, scope, task_id), list(names_in(spec, [request.base.ref]))
            if record and record.kind != Kind.TASK:
                raise handed.elsewhere(f"task {task_id} of plan {record.name}", record.origin.node)
            at = record.origin.node if record else self._node if rows.find(db, scope, task_id) else ""
            node = await self._choosing.choose(caller, f"task {task_id}", asked, at, [spec], ties)
            if node != self._node:
                # With no base of its own, it has the repository of the task that it follows or starts from.
                request.wait, followed = False, handed.named(db, scope, spec.follows or spec.base.removeprefix(TASK))
                bases = [request.base] * bool(spec.worktree and request.base.commit)
                place = Base(path=followed.path, deliver=followed.is_written_here) if followed else Base()
                place = await self._settle(caller, node, bases, [spec]) or place
                async with self._recorded(caller, node, Kind.TASK, task_id, place, [task_id], bool(ties)) as record:
                    await self._supply(caller, node, bases, place.path, [request.base.branch] * spec.land)
                    reply: TaskReply = await self._calling.call(caller, node, method, request, record)
                await self._mark_needs(caller, [reply.task], [spec])
        if node == self._node:
            return await self._operations.here(caller, method, request, TaskReply)
        if waits:
            return await self._operations.ask(caller, "WaitTask", WaitTaskRequest(task_id=task_id), TaskReply)
        return reply

    async def send_plan(self, caller: Caller, method: str, request: SendPlanRequest) -> PlanReply:
        db, scope, plan_id = self._store.reader, caller.scope, request.plan_id
        await in_stints(self._clock, plan_order.ordering(request, tasks := dict[str, TaskSpec]()))
        asked, request.origin = request.origin, ""
        bases = [base for base in (request.base, *request.bases) if base.commit]
        refs, ties = {base.ref for base in bases}, dict[str, None]()
        outside = (dict.fromkeys(name for name in names_in(spec, refs) if name not in tasks) for spec in tasks.values())
        await in_stints(self._clock, map(ties.update, outside))
        async with self._sending(scope, Kind.PLAN, plan_id):
            record = handed.of_plan(db, scope, plan_id)
            at = record.origin.node if record else self._node if plan_records.find(db, scope, plan_id) else ""
            # A revision may name a task that only an earlier one had.
            others = [name for name in ties if not (record and handed.of_task(db, scope, record.prefix + name))]
            node = await self._choosing.choose(caller, f"plan {plan_id}", asked, at, tasks.values(), others)
            if node != self._node:
                place = await self._settle(caller, node, bases, tasks.values()) or Base()
                prefix = (record or await plan_names.naming_for(db, self._clock, scope, plan_id, tasks)).prefix
                ids, request.prefixed = [prefix + task_id for task_id in tasks], bool(prefix)
                lands = any(spec.land for spec in tasks.values())
                async with self._recorded(caller, node, Kind.PLAN, plan_id, place, ids, bool(others), prefix) as record:
                    await self._supply(caller, node, bases, place.path, [base.branch for base in bases] * lands)
                    reply: PlanReply = await self._calling.call(caller, node, method, request, record)
                if reply.prefix != prefix:
                    await self._rename(record, ids, reply.prefix, list(tasks))
                await self._mark_needs(caller, reply.tasks, [planned.spec for planned in request.tasks])
                return reply
        return await self._operations.here(caller, method, request, PlanReply)

    async def _mark_needs(self, caller: Caller, tasks: Sequence[Task], asked: Sequence[TaskSpec]) -> None:
        def mark(task: Task, is_only_here: bool) -> None:
            task.needs_root = not task.ended_at and (is_only_here or task.node == self._node)

        await in_stints(self._clock, map(mark, tasks, self._choosing.needing_this_node(caller, asked)))

    async def _settle(
        self, caller: Caller, node: str, bases: Sequence[Base], asked: Collection[TaskSpec]
    ) -> Base | None:
        """Refuses what can be refused before anything is stored. Returns one of the bases, as this node holds it."""
        await self._calling.require_fit(node)
        if len({base.path for base in bases}) > 1:
            raise InvalidArgument("a plan that is handed over has one repository")
        settled, workers = None, {spec.worker for spec in asked if spec.worktree}
        for base in bases:
            settled = await self._bases.settle(caller, base)
            assert settled
            base.node, base.checks = settled.node, settled.checks
            if names := self._profiles_for(settled, workers):
                base.notices.append(
                    f"the profile {', '.join(names)} of {self._node} does not judge it, since its origin is {node}; "
                    "checks in .covey.toml go wherever the work does"
                )
        return settled

    async def _supply(self, caller: Caller, node: str, bases: Sequence[Base], path: str, into: Sequence[str]) -> None:
        for branch in set(into):
            await self._queues.open_like_ours(caller, node, Base(path=path, branch=branch))
        for base in bases:
            await self._calling.supply(caller, node, base)

    @contextlib.asynccontextmanager
    async def _recorded(
        self,
        caller: Caller,
        node: str,
        kind: Kind,
        name: str,
        place: Base,
        ids: list[str],
        tied: bool,
        prefix: str = "",
    ) -> AsyncIterator[Record]:
        """A refusal takes back what this try has stored. With no answer it stays: the origin may have the work."""
        scope = caller.scope
        is_new = not handed.by_key(self._store.reader, scope, handed.key_of(kind, name))

        def put(tx: Tx) -> tuple[Record, list[str]]:
            self.scopes.add(scope)
            if kind == Kind.PLAN and (plan_records.find(tx, scope, name) or plan_records.is_arriving(tx, scope, name)):
                raise handed.elsewhere(f"plan {name}", self._node)
            record = handed.put(
                tx, scope, node, kind, name, place.path, is_written_here=place.deliver, is_tied=tied, prefix=prefix
            )
            handed.reopen(tx, record)
            return record, handed.reserve(tx, record, ids[:_IDS_AT_ONCE])

        with self._calling.starting(scope, node):
            record, reserved = await self._store.write(put)
            try:
                await self._reserve(record, ids[_IDS_AT_ONCE:], reserved)
                yield record
            except CoveyError as error:
                if not _may_have_acted(error):
                    await self._release(record, reserved)
                    if is_new:
                        await self._store.write(partial(handed.forget, record=record))
                raise

    async def _rename(self, record: Record, old: list[str], prefix: str, written: list[str]) -> None:
        """The origin knew of other work with one of the plan's ids."""
        await self._release(record, old)
        await self._store.write(lambda tx: tx.run("UPDATE handovers SET prefix = ? WHERE seq = ?", prefix, record.seq))
        await self._reserve(record, [prefix + task_id for task_id in written], [])

    async def _reserve(self, record: Record, ids: list[str], reserved: list[str]) -> None:
        for at in range(0, len(ids), _IDS_AT_ONCE):
            reserved += await self._store.write(
                partial(handed.reserve, record=record, task_ids=ids[at : at + _IDS_AT_ONCE])
            )

    async def _release(self, record: Record, ids: list[str]) -> None:
        for at in range(0, len(ids), _IDS_AT_ONCE):
            await self._store.write(partial(handed.release, record=record, task_ids=ids[at : at + _IDS_AT_ONCE]))


def _may_have_acted(error: CoveyError) -> bool:
    """Any other error is a refusal, which stores nothing."""
    return type(error) in (CoveyError, Unavailable, ShuttingDown, StorageFailed)
