"""Showing, waiting for, cancelling and retrying a plan by its id."""

from collections.abc import Awaitable, Callable
from functools import partial

from covey import endings
from covey.errors import InvalidArgument, WrongState
from covey.limits import MAX_WAIT_S
from covey.v1.landing_pb2 import ListLandingsRequest
from covey.v1.plan_pb2 import ListPlansRequest, Plan, PlanAttemptRequest, PlanPage, PlanRequest, WaitPlanRequest
from covey_node.clock import Clock
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import plan_records, requirements, specs
from covey_node.tasks.arrears import Arrears, Chore, next_seq
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake, running_task
from covey_node.tasks.plan_records import StoredPlan
from covey_node.tasks.plan_table import PlanTable, is_left_out
from covey_node.tasks.retrying import Retrying
from covey_node.users.callers import Caller


class OperatingPlans:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        arrears: Arrears,
        changes: Changes,
        intake: Intake,
        retrying: Retrying,
        table: PlanTable,
    ) -> None:
        self._store, self._clock, self._arrears, self._changes = store, clock, arrears, changes
        self._intake, self._retrying, self._table = intake, retrying, table
        # Of a plan's landings: takes them out, and has those that were left out join again, saying whether any did.
        self.cancel_landings: Callable[[Caller, ListLandingsRequest], Awaitable[object]]
        self.retry_landings: Callable[[Tx, StoredPlan], bool]

    @operation("GetPlan")
    async def get(self, caller: Caller, request: PlanRequest) -> Plan:
        return await self._shown(caller.scope, request.plan_id)

    @operation("ListPlans")
    async def list_plans(self, caller: Caller, request: ListPlansRequest) -> PlanPage:
        def read(db: Reader) -> PlanPage:
            found, token = plan_records.page(db, caller.scope, request.page_size, request.page_token)
            plans = [self._table.read(db, plan, with_rows=False) for plan in found]
            return PlanPage(plans=plans, next_page_token=token)

        return await self._store.scan(read)

    @operation("WaitPlan")
    async def wait(self, caller: Caller, request: WaitPlanRequest) -> Plan:
        if not request.timeout_s >= 0:
            raise InvalidArgument("timeout_s must not be negative")
        scope, db = caller.scope, self._store.reader
        until = self._clock.now() + min(request.timeout_s or MAX_WAIT_S, MAX_WAIT_S)
        # A turn that blocked here would hold its worker, and could be waiting for that very worker.
        while caller.turn_of is None and not plan_records.has_ended(db, scope, request.plan_id):
            if (left_s := until - self._clock.now()) <= 0:
                break
            await self._changes.next_revision(scope, self._changes.revision(scope), left_s)
        plan = await self._shown(scope, request.plan_id)
        plan.in_turn = caller.turn_of is not None
        return plan

    @operation("CancelPlan")
    async def cancel(self, caller: Caller, request: PlanAttemptRequest) -> Plan:
        def cancel(tx: Tx, plan: StoredPlan) -> None:
            self._arrears.owe(tx, plan.scope, Chore.STOP_PLAN, plan.plan_id, next_seq(tx))

        plan = plan_records.find(self._store.reader, caller.scope, request.plan_id)
        if caller.in_person and plan and request.attempt in (0, plan.attempt):
            await self.cancel_landings(caller, ListLandingsRequest(plan_id=plan.plan_id))
        return await self._change(caller, request, cancel)

    @operation("RetryPlan")
    async def retry(self, caller: Caller, request: PlanAttemptRequest) -> Plan:
        if not request.attempt:
            raise InvalidArgument("a retry must name the attempt that it replaces")
        specs.check_timeout(request.timeout_s)
        # All that a failure is about to take down is to be among the chosen.
        await self._arrears.paid(caller.scope, self._arrears.last_seq)
        chosen = await self._store.scan(partial(_unsuccessful, caller, request.plan_id))

        def retry(tx: Tx, plan: StoredPlan) -> None:
            running_task(tx, caller)
            if not ((caller.in_person and self.retry_landings(tx, plan)) or chosen):
                raise WrongState(f"no task of plan {plan.plan_id} has ended without success", "Nothing needs a retry.")
            self._intake.require_room(plan.scope, len(chosen))
            tx.run("UPDATE plans SET attempt = attempt + 1 WHERE seq = ?", plan.seq)
            self._retrying.owe(tx, plan.scope, chosen, request.timeout_s)

        return await self._change(caller, request, retry)

    async def _change(self, caller: Caller, named: PlanAttemptRequest, act: Callable[[Tx, StoredPlan], None]) -> Plan:
        """Returns when the change has reached every task."""
        scope = caller.scope

        def change(tx: Tx) -> int:
            plan_records.require_not_arriving(tx, scope, named.plan_id)
            plan = plan_records.require(tx, scope, named.plan_id)
            if named.attempt > plan.attempt:
                raise InvalidArgument(f"plan {plan.plan_id} has no attempt {named.attempt}; its last is {plan.attempt}")
            if named.attempt in (0, plan.attempt):
                self._arrears.require_no_retries(tx, scope)
                act(tx, plan)
            return int(self._arrears.last_seq)

        await self._arrears.paid(scope, await self._arrears.patiently(scope, lambda: self._store.write(change)))
        return await self._shown(scope, named.plan_id)

    async def _shown(self, scope: str, plan_id: str) -> Plan:
        return await self._store.scan(lambda db: self._table.read(db, plan_records.require(db, scope, plan_id)))


def _unsuccessful(caller: Caller, plan_id: str, db: Reader) -> list[tuple[int, int]]:
    chosen = []
    for row in plan_records.all_members(db, plan_records.require(db, caller.scope, plan_id)):
        if row.ended and not endings.succeeded(row.task) and not is_left_out(row):
            requirements.require_may_redo(caller, row)
            chosen.append((row.seq, row.task.attempt))
    return chosen
