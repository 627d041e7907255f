"""Plans: many tasks accepted together, and revised together.

A small plan is one write. A large one is checked and stored a `Stint` at a time, with its tasks held. The write that
deletes its row of `arriving_plans` accepts it. If that never comes, what was stored is discarded, and none of it ran.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from functools import partial

from covey.endings import succeeded
from covey.errors import CoveyError, InvalidArgument, PermissionDenied, ShuttingDown, StorageFailed, TaskIdConflict
from covey.limits import MIB
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import PlanReply, SendPlanRequest
from covey.words import TASK, CancelCause, State
from covey_node.clock import Clock, Stint, in_stints
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import inbox, kin, plan_names, plan_records, rows
from covey_node.tasks.arrears import PAGE, Arrears, Chore, Debt, NotYet, Step, Steps, each_task, next_seq
from covey_node.tasks.intake import Intake, running_task
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.plan_names import Bases, Naming
from covey_node.tasks.plan_order import about, needs_of
from covey_node.tasks.pruning import Pruning
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import Caller

_SMALL_TASKS, _SMALL_NEEDS, _SMALL_BYTES = 100, 1000, 2 * MIB
_IN_PLAN = f"{plan_records.IN_PLAN} AND seq > ?"
_DISCARDED = "its plan was not accepted"


@dataclass(slots=True)
class _Arrival:
    """One try at accepting a plan."""

    caller: Caller
    plan: SendPlanRequest
    prefix: str
    # Both by the id under which each task is stored.
    ordered: dict[str, TaskSpec]
    bases: Bases
    in_steps: bool = False
    # Of the tasks that the plan already has: how far they have been read, how many there are, and it still names.
    read_to: int | None = 0
    stored: int = 0
    kept: int = 0
    # By id: those that it no longer names and that no task may depend on, and those of them that are still to stop.
    gone: set[str] = field(default_factory=set)
    to_drop: dict[str, int] = field(default_factory=dict)
    # Those that a revision no longer names, and that a retry would otherwise bring back.
    to_give_up: list[int] = field(default_factory=list)
    added: dict[str, int] = field(default_factory=dict)
    # Encoded, since a copy of a message keeps the room of the fields that were cleared.
    shown: dict[str, bytes] = field(default_factory=dict)

    def left_out(self) -> list[int]:
        """Newest first, so that each is dropped before a dependency's ending can fail it."""
        return sorted([*self.to_drop.values(), *self.to_give_up], reverse=True)


class Plans:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        lifecycle: Lifecycle,
        arrears: Arrears,
        intake: Intake,
        readiness: Readiness,
        stopping: Stopping,
        pruning: Pruning,
        is_named_user: Callable[[str], bool],
    ) -> None:
        self._store, self._clock, self._lifecycle, self._arrears = store, clock, lifecycle, arrears
        self._intake, self._readiness, self._stopping, self._pruning = intake, readiness, stopping, pruning
        self._is_named_user = is_named_user
        self._under_way: set[asyncio.Task[None]] = set()

    async def send(
        self, caller: Caller, plan: SendPlanRequest, written: dict[str, TaskSpec], bases: Bases
    ) -> PlanReply:
        which = (self._store.reader, self._clock, caller.scope, plan.plan_id)
        name = partial(
            plan_names.naming_for, *which, written, asked=plan.prefixed, is_handed_over=bool(caller.forwarded_by)
        )
        naming = await name()
        while True:
            try:
                return await self._send(caller, plan, naming, *await plan_names.renamed(*which, naming, written, bases))
            except TaskIdConflict:
                # Other work may have taken an id since the names were chosen.
                tried, naming = naming, await name()
                if naming == tried:
                    raise

    async def _send(
        self, caller: Caller, plan: SendPlanRequest, naming: Naming, ordered: dict[str, TaskSpec], bases: Bases
    ) -> PlanReply:
        prefix = naming.prefix

        def at_once(tx: Tx) -> _Arrival | None:
            return self._accept_if_small(tx, _Arrival(caller, plan, prefix, ordered, bases))

        scope = caller.scope
        if not (arrival := await self._arrears.patiently(scope, lambda: self._store.write(at_once))):
            arrival = _Arrival(caller, plan, prefix, ordered, bases, in_steps=True)
            await self._carry_out(self._accept_in_steps(arrival))
            await self._arrears.paid(scope, self._arrears.last_seq)
        reply = PlanReply(plan_id=plan.plan_id, added=arrival.added, dropped=arrival.to_drop, prefix=prefix)
        shown = (self._shown(arrival, naming.of(plan.plan_id, planned.task_id)) for planned in plan.tasks)
        await in_stints(self._clock, map(reply.tasks.append, shown))
        return reply

    async def discard_unaccepted(self) -> None:
        """At the start, before anything else looks at the tasks."""
        for scope in self._store.reader.column("SELECT scope FROM arriving_plans"):
            await self._discard(scope)

    def release_accepted(self, tx: Tx, debt: Debt) -> Steps:
        """The subject is the plan's id and its last seq, since a further revision may be arriving by now."""
        plan_id, last_seq = json.loads(debt.subject)
        sql = f"SELECT seq, iif(hold = 'plan', seq, NULL) FROM tasks {_IN_PLAN} AND seq <= ? ORDER BY seq LIMIT {PAGE}"
        return each_task(
            lambda seq: tx.all(sql, debt.scope, plan_id, seq, last_seq), debt.place, self._readiness.advance
        )

    def stop_dropped(self, tx: Tx, debt: Debt) -> Steps:
        seqs = json.loads(debt.subject)
        sql = "SELECT key + 1 + ?, seq FROM json_each(?) LEFT JOIN tasks ON seq = value"
        return each_task(lambda done: tx.all(sql, done, json.dumps(seqs[done : done + PAGE])), debt.place, self._drop)

    def stop_cancelled(self, tx: Tx, debt: Debt) -> Steps:
        """Newest first, so that each is cancelled before a dependency's ending can fail it."""
        sql = f"""SELECT seq, iif(state != 'completed' OR has_attention OR has_children, seq, NULL)
                  FROM tasks {plan_records.IN_PLAN} AND seq < ? ORDER BY seq DESC LIMIT {PAGE}"""
        stop = partial(self._stopping.stop, cause=CancelCause.ASKED)
        return each_task(partial(tx.all, sql, debt.scope, debt.subject), debt.place, stop)

    def _accept_if_small(self, tx: Tx, arrival: _Arrival) -> _Arrival | None:
        scope, plan = arrival.caller.scope, arrival.plan
        if (
            len(plan.tasks) > _SMALL_TASKS
            or sum(len(spec.after) + len(spec.after_any) for spec in arrival.ordered.values()) > _SMALL_NEEDS
            or sum(len(spec.prompt) for spec in arrival.ordered.values()) > _SMALL_BYTES
            or tx.one(f"SELECT 1 FROM tasks {_IN_PLAN} LIMIT 1 OFFSET ?", scope, plan.plan_id, 0, _SMALL_TASKS)
        ):
            return None
        plan_records.require_not_arriving(tx, scope, plan.plan_id)
        for step in self._checks(arrival):
            step(tx)
        for seq in arrival.left_out():
            self._drop(tx, rows.get(tx, seq))
        for task_id in arrival.ordered:
            self._accept(arrival, task_id, tx)
        if arrival.added:
            plan_records.grown(tx, arrival.caller, plan.plan_id, arrival.prefix)
        return arrival

    async def _accept_in_steps(self, arrival: _Arrival) -> None:
        scope = arrival.caller.scope
        await self._arrears.patiently(scope, lambda: self._store.write(partial(_begin, arrival)))
        try:
            await self._take_steps(scope, self._steps(arrival))
        except Exception as error:
            discarding = self._carry_out(self._discard(scope))
            if not isinstance(error, StorageFailed):
                await discarding
            raise

    def _carry_out(self, work: Coroutine[None, None, None]) -> asyncio.Future[None]:
        """Like any write, it goes on if its caller leaves."""
        self._under_way.add(job := asyncio.create_task(work))
        job.add_done_callback(self._under_way.discard)
        return asyncio.shield(job)

    async def _take_steps(self, scope: str, steps: Iterator[Step]) -> None:
        step, undone = next(steps, None), list[bool]()

        def take_some(tx: Tx) -> CoveyError | None:
            """A refusal is returned, so that the steps before it stay, and it alone is taken again."""
            nonlocal step
            if undone:
                raise StorageFailed("a part of the plan could not be stored", "Send the plan again.")
            tx.on_rollback(partial(undone.append, True))
            stint = Stint(self._clock)
            try:
                while step and not stint.is_over:
                    tx.attempt(step)
                    step = next(steps, None)
                    stint.count_step()
            except CoveyError as refusal:
                return refusal
            return None

        async def write_some() -> None:
            if refusal := await self._store.write(take_some):
                raise refusal

        while step:
            await self._arrears.patiently(scope, write_some)
            await asyncio.sleep(self._store.rest_s(scope))

    def _checks(self, arrival: _Arrival) -> Iterator[Step]:
        while arrival.read_to is not None:
            yield partial(_read_members, arrival)
        plan = arrival.plan
        if arrival.stored and not plan.revise and (arrival.to_drop or arrival.kept < len(arrival.ordered)):
            raise TaskIdConflict(
                f"plan {plan.plan_id} exists with other tasks", "Send it with --revise to add and drop tasks."
            )
        for task_id in arrival.ordered:
            yield partial(self._vet, arrival, task_id)

    def _steps(self, arrival: _Arrival) -> Iterator[Step]:
        scope = arrival.caller.scope
        was_named = self._is_named_user(scope)
        yield from self._checks(arrival)
        new = [task_id for task_id in arrival.ordered if task_id not in arrival.shown]
        if new:
            self._intake.require_room(scope, len(new) - len(arrival.to_drop))
        for task_id in new:
            yield partial(self._accept, arrival, task_id)
        yield partial(self._finish, arrival, was_named)

    def _vet(self, arrival: _Arrival, task_id: str, tx: Tx) -> None:
        """What is usually wrong with a plan is refused before any of it is written."""
        needs = needs_of(spec := arrival.ordered[task_id])
        if arrival.gone and (gone := arrival.gone.intersection([*needs, spec.base.removeprefix(TASK)])):
            raise InvalidArgument(f"{task_id} depends on {min(gone)}, which this revision drops")
        with about(task_id):
            outside = [need for need in needs if need not in arrival.ordered]
            base = arrival.bases.get(task_id)
            if row := self._intake.vet(tx, arrival.caller, task_id, spec, arrival.plan.plan_id, base, outside):
                arrival.shown[task_id] = rows.listed(row.task).SerializeToString()

    def _accept(self, arrival: _Arrival, task_id: str, tx: Tx) -> None:
        with about(task_id):
            row, is_new = self._intake.accept(
                *(tx, arrival.caller, task_id, arrival.ordered[task_id]),
                plan_id=arrival.plan.plan_id,
                base=arrival.bases.get(task_id),
                arriving=arrival.in_steps,
            )
        if is_new:
            arrival.added[task_id] = row.seq
        if not (is_new and arrival.in_steps):
            arrival.shown[task_id] = rows.listed(row.task).SerializeToString()

    def _finish(self, arrival: _Arrival, was_named: bool, tx: Tx) -> None:
        scope, added = arrival.caller.scope, list(arrival.added.values())
        running_task(tx, arrival.caller)
        if was_named and not self._is_named_user(scope):
            raise PermissionDenied("its user was removed while the plan was being accepted")
        self._close(scope, tx)
        if left_out := arrival.left_out():
            self._arrears.owe(tx, scope, Chore.STOP_DROPPED, json.dumps(left_out))
        if added:
            plan_records.grown(tx, arrival.caller, arrival.plan.plan_id, arrival.prefix)
            self._intake.require_room(scope, -len(arrival.to_drop))
            self._arrears.owe(
                tx, scope, Chore.PLAN_ACCEPTED, json.dumps([arrival.plan.plan_id, added[-1]]), added[0] - 1
            )

    def _shown(self, arrival: _Arrival, task_id: str) -> Task:
        if encoded := arrival.shown.pop(task_id, None):
            return Task.FromString(encoded)
        return rows.listed(rows.get(self._store.reader, arrival.added[task_id]).task)

    def _drop(self, tx: Tx, row: Row) -> None:
        if not row.ended:
            self._stopping.stop(tx, row, CancelCause.DROPPED)
        elif not succeeded(row.task):
            row.task.cancel_cause = CancelCause.DROPPED
            self._lifecycle.save(tx, row)

    async def _discard(self, scope: str) -> None:
        """Each task ends first, in a commit of its own, so that whoever counts it or waits for it is told."""
        write = self._store.write_until_stored
        with contextlib.suppress(ShuttingDown):
            for act in (self._end_unaccepted, self._forget):
                below: int | None = next_seq(self._store.reader)
                while below:
                    below = await write(partial(self._discard_some, scope, below, act))
            await write(partial(self._close, scope))

    def _close(self, scope: str, tx: Tx) -> None:
        tx.run("DELETE FROM arriving_plans WHERE scope = ?", scope)
        tx.after_commit(partial(self._arrears.announce, scope))

    def _discard_some(self, scope: str, below: int, act: Callable[[Tx, Row], None], tx: Tx) -> int | None:
        plan_id, after_seq = tx.one("SELECT plan_id, after_seq FROM arriving_plans WHERE scope = ?", scope)
        stint, where = Stint(self._clock), f"{_IN_PLAN} AND seq < ? ORDER BY seq DESC LIMIT 1"
        while not stint.is_over:
            if not (newest := rows.select(tx, where, scope, plan_id, after_seq, below)):
                return None
            below = newest[0].seq
            act(tx, newest[0])
            stint.count_step()
        return below

    def _end_unaccepted(self, tx: Tx, row: Row) -> None:
        if row.unmet:
            row.task.requirement.waived_by = _DISCARDED
        if not row.ended:
            self._stopping.end_stopped(tx, row, CancelCause.DROPPED, _DISCARDED)
        if row.parent is not None:
            inbox.take_back_ending(tx, row)

    def _forget(self, tx: Tx, row: Row) -> None:
        if row.parent is not None:
            (parent := rows.get(tx, row.parent)).task.children -= 1
            self._lifecycle.save(tx, parent)
        self._pruning.forget(tx, row)


def _begin(arrival: _Arrival, tx: Tx) -> None:
    """One at a time for each user, or two could wait for each other's ids."""
    values = (arrival.caller.scope, arrival.plan.plan_id, next_seq(tx) - 1)
    if not tx.run("INSERT OR IGNORE INTO arriving_plans VALUES (?, ?, ?)", *values).rowcount:
        raise NotYet("another large plan is being accepted")


def _read_members(arrival: _Arrival, tx: Tx) -> None:
    stored = plan_records.find(tx, arrival.caller.scope, arrival.plan.plan_id)
    if stored and stored.prefix != arrival.prefix:
        raise TaskIdConflict(f"plan {stored.plan_id} has just been accepted under other ids", "Send it again.")
    page = plan_records.members(tx, arrival.caller.scope, arrival.plan.plan_id, arrival.read_to or 0)
    arrival.read_to = page[-1].seq if len(page) == PAGE else None
    arrival.stored += len(page)
    for row in page:
        if not kin.reaches(tx, arrival.caller, row):
            raise TaskIdConflict(f"plan {arrival.plan.plan_id} exists, and is not this task's", "Use another id.")
        if (task := row.task).task_id in arrival.ordered:
            arrival.kept += 1
        elif not row.ended or task.state == State.DROPPED:
            arrival.gone.add(task.task_id)
            if not (row.ended or task.cancel_requested):
                arrival.to_drop[task.task_id] = row.seq
        elif arrival.plan.revise and not succeeded(task) and task.cancel_cause != CancelCause.DROPPED:
            arrival.to_give_up.append(row.seq)
