"""Starting work and waiting for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

from covey.errors import InvalidArgument, ShuttingDown
from covey.ids import new_id
from covey.limits import MAX_WAIT_S
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import PlanReply, SendPlanRequest, SendTaskRequest, TaskReply, WaitTaskRequest
from covey.words import ME, TASK
from covey.worktrees import imply_worktree
from covey_node.clock import Clock, in_stints
from covey_node.delegation.placement import Placement
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import kin, plan_order, rows, specs, waits
from covey_node.tasks.arrears import Arrears, NotYet
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake, require_accepted, running_task
from covey_node.tasks.plans import Plans
from covey_node.tasks.rows import Hold, Row
from covey_node.users.callers import Caller

_MOST_PLACES_NAMED = 100


class Sending:
    placed_if_free: Callable[[Row], Awaitable[Row]]

    def __init__(
        self,
        store: Store,
        clock: Clock,
        arrears: Arrears,
        finder: Finder,
        intake: Intake,
        planner: Plans,
        placement: Placement,
        changes: Changes,
    ) -> None:
        self._store, self._finder, self._intake, self._planner = store, finder, intake, planner
        self._clock, self._arrears, self._placement, self._changes = clock, arrears, placement, changes
        self.stopping = False
        # Turns what a caller names as the start of a worktree into a base that this node holds.
        self.settle_base: Callable[[Caller, Base], Awaitable[Base | None]] | None = None

    @operation("SendTask", forwardable=True)
    async def send(self, caller: Caller, request: SendTaskRequest) -> TaskReply:
        task_id, spec = request.task_id or new_id(), request.spec
        specs.check(task_id, spec)
        if self.stopping and not rows.find(self._store.reader, caller.scope, task_id):
            self._refuse_new_work(caller)
        if not spec.follows:
            await self._placement.prepare(caller, [spec.worker])
        elif origin := await self._origin_of_followed(caller, task_id, spec.follows):
            request.task_id = task_id
            if spec.review:
                self._placement.require_reviews_at(origin)
            return await self._finder.ask(
                caller, origin, "SendTask", request, TaskReply, wait_s=MAX_WAIT_S * request.wait
            )
        if spec.review or spec.best_of:
            await self._prepare_reviews(caller, [spec])
        base = await self._base(caller, request.base, spec.base) if spec.worktree else None
        if spec.land and not base:
            # A follow-up has its checkout, and names only the branch.
            base = Base(branch=request.base.branch if caller.in_person else "")
        trace = request.trace if request.HasField("trace") else None

        def accept(tx: Tx) -> Row:
            row, _ = self._intake.accept(tx, caller, task_id, spec, trace=trace, base=base)
            if caller.turn_of is not None and request.wait and (waiter := running_task(tx, caller)):
                waits.register(tx, waiter, row)
            return row

        if request.wait and caller.turn_of is None:
            try:
                if ended := await self._changes.written_and_ended(accept, MAX_WAIT_S):
                    return self._reply(ended)
            except NotYet:
                pass
        # If it was stored above, this is a repeat.
        row = await self._arrears.written(caller.scope, accept)
        if row.hold and row.hold == Hold.WORKER and (caller.turn_of is not None or not request.wait):
            row = await self.placed_if_free(row)
        if not request.wait:
            return self._reply(row)
        return await self._reply_when_ended(caller, row, MAX_WAIT_S)

    @operation("WaitTask", forwardable=True)
    async def wait(self, caller: Caller, request: WaitTaskRequest) -> TaskReply:
        if not request.timeout_s >= 0:
            raise InvalidArgument("timeout_s must not be negative")
        timeout_s = min(request.timeout_s or MAX_WAIT_S, MAX_WAIT_S)
        if caller.turn_of is not None:
            return await self._reply_when_ended(caller, await self._register(caller, request.task_id), timeout_s)
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task):
            return await self._finder.ask(caller, found.origin, "WaitTask", request, TaskReply, wait_s=timeout_s)
        return await self._reply_when_ended(caller, found, timeout_s)

    @operation("SendPlan")
    async def send_plan(self, caller: Caller, request: SendPlanRequest) -> PlanReply:
        ordered: dict[str, TaskSpec] = {}
        await in_stints(self._clock, plan_order.ordering(request, ordered))
        if self.stopping:
            self._refuse_new_work(caller)
        await self._placement.prepare(caller, {spec.worker for spec in ordered.values() if not spec.follows})
        await self._prepare_reviews(caller, ordered.values())
        reply = await self._planner.send(caller, request, ordered, await self._bases(caller, request, ordered))
        await self._name_places(caller, reply)
        return reply

    async def _name_places(self, caller: Caller, reply: PlanReply) -> None:
        """Of the first tasks that needed nothing but a free worker."""
        ready = (task for task in reply.tasks if not (task.node or task.after or task.after_any))
        db, tasks = self._store.reader, islice(ready, _MOST_PLACES_NAMED)
        found = [(task, row) for task in tasks if (row := rows.find(db, caller.scope, task.task_id))]
        await asyncio.gather(*(self.placed_if_free(row) for _, row in found))
        for task, row in found:
            task.CopyFrom(rows.listed(self._finder.shown(rows.get(db, row.seq))))

    async def _prepare_reviews(self, caller: Caller, asked: Iterable[TaskSpec]) -> None:
        reviewers = {spec.review for spec in asked if imply_worktree(spec) or spec.review}
        await self._placement.prepare(caller, reviewers - {"", ME})

    async def _bases(self, caller: Caller, plan: SendPlanRequest, tasks: dict[str, TaskSpec]) -> dict[str, Base | None]:
        """By task. Each start is settled once."""
        offered = {(base.ref, base.dirty): base for base in plan.bases}
        settled, by_task = dict[tuple[str, bool], Base | None](), {}
        for task_id, spec in tasks.items():
            if not spec.worktree:
                continue
            start = (spec.base, spec.dirty)
            if start not in offered and (plan.base.commit or spec.base.removeprefix(TASK) in tasks):
                start = ("", False)
            if start not in settled:
                settled[start] = await self._base(caller, offered.get(start, plan.base), start[0])
            by_task[task_id] = settled[start]
        return by_task

    async def _base(self, caller: Caller, given: Base, ref: str) -> Base | None:
        if not given.commit:
            # A turn's ref is for this node to look up.
            given.ref = ref
        return await self.settle_base(caller, given) if self.settle_base else None

    def _register(self, caller: Caller, given: str) -> Awaitable[Row]:
        def register(tx: Tx) -> Row:
            awaited, waiter = kin.require(tx, caller, given), running_task(tx, caller)
            assert waiter is not None
            require_accepted(awaited)
            waits.register(tx, waiter, awaited)
            return awaited

        return self._arrears.written(caller.scope, register)

    async def _reply_when_ended(self, caller: Caller, row: Row, timeout_s: float) -> TaskReply:
        # The row is current: nothing else is committed between a read, or a write's result, and this line.
        if caller.turn_of is not None:
            return TaskReply(task=self._finder.shown(row), wait_registered=True)
        if not row.ended:
            row = await self._changes.ending(row.seq, timeout_s) or rows.get(self._store.reader, row.seq)
        return self._reply(row)

    def _reply(self, row: Row) -> TaskReply:
        # Filled in place, which spares encoding the task twice.
        reply = TaskReply()
        reply.task.CopyFrom(self._finder.shown(row))
        return reply

    async def _origin_of_followed(self, caller: Caller, task_id: str, follows: str) -> str:
        """A user's follow-up of a child goes to the node that knows whether its parent requires it."""
        if not caller.in_person or caller.forwarded_by or rows.find(self._store.reader, caller.scope, task_id):
            return ""
        found = await self._finder.find(caller, follows)
        if isinstance(found, Task):
            return found.origin
        return found.sender if found.task.parent_id and found.task.root_node == self._finder.node else ""

    def _refuse_new_work(self, caller: Caller) -> None:
        # A turn that is finishing within the grace may still hand out work; it runs after the restart.
        if caller.turn_of is None:
            raise ShuttingDown(f"{self._finder.node} is shutting down and takes no new work")
