"""Plans: many tasks accepted together, and revised together."""

import graphlib

from covey.errors import CoveyError, DependencyCycle, InvalidArgument, LimitExceeded, TaskIdConflict
from covey.limits import MAX_PLAN_TASKS
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlanReply, SendPlanRequest
from covey.words import CancelCause, State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows, specs
from covey_node.tasks.intake import Intake
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import Caller

_IN_PLAN = "INDEXED BY tasks_by_plan WHERE scope = ? AND plan_id = ? ORDER BY seq LIMIT ?"


def members(db: Reader, scope: str, plan_id: str, limit: int = -1) -> list[Row]:
    return rows.select(db, _IN_PLAN, scope, plan_id, limit)


def in_order(plan: SendPlanRequest) -> dict[str, TaskSpec]:
    """Checks a plan, and returns its tasks with each after those that it needs, else as written.

    All that can be refused without a node belongs here, since `covey plan check` calls it too.
    """
    if not (plan.plan_id and (plan.tasks or plan.revise)):
        raise InvalidArgument("a plan needs an id and at least one task")
    specs.check_word("plan_id", plan.plan_id)
    if len(plan.tasks) > MAX_PLAN_TASKS:
        raise LimitExceeded(f"a plan may have {MAX_PLAN_TASKS:,} tasks", limit="max_plan_tasks")
    written: dict[str, TaskSpec] = {}
    for planned in plan.tasks:
        if planned.task_id in written:
            raise InvalidArgument(f"the plan has two tasks with the id {planned.task_id}")
        try:
            specs.check(planned.task_id, planned.spec)
            for need in _needs(planned.spec):
                specs.check_word("the dependency", need)
        except CoveyError as error:
            raise _about(planned.task_id, error) from None
        written[planned.task_id] = planned.spec
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(written, ()))
    for task_id, spec in written.items():
        sorter.add(task_id, *(need for need in _needs(spec) if need in written))
    try:
        return {task_id: written[task_id] for task_id in sorter.static_order()}
    except graphlib.CycleError as error:
        raise DependencyCycle(f"these tasks wait for each other: {' -> '.join(error.args[1])}") from None


class Plans:
    def __init__(self, intake: Intake, stopping: Stopping) -> None:
        self._intake = intake
        self._stopping = stopping

    def send(
        self, tx: Tx, caller: Caller, plan: SendPlanRequest, ordered: dict[str, TaskSpec], base: Base | None = None
    ) -> PlanReply:
        stored = {row.task.task_id: row for row in members(tx, caller.scope, plan.plan_id)}
        left_out = {task_id: row for task_id, row in stored.items() if task_id not in ordered}
        to_drop = [row for row in left_out.values() if not row.ended and not row.task.cancel_requested]
        if stored and not plan.revise and (to_drop or ordered.keys() - stored.keys()):
            raise TaskIdConflict(
                f"plan {plan.plan_id} exists with other tasks", "Send it with --revise to add and drop tasks."
            )
        reply = PlanReply(plan_id=plan.plan_id, dropped=[row.task.task_id for row in to_drop])
        for row in reversed(to_drop):
            self._stopping.stop(tx, row, CancelCause.DROPPED)
        accepted = {}
        for task_id, spec in ordered.items():
            for need in _needs(spec):
                if (gone := left_out.get(need)) and (not gone.ended or gone.task.state == State.DROPPED):
                    raise InvalidArgument(f"{task_id} depends on {need}, which this revision drops")
            try:
                accepted[task_id], is_new = self._intake.accept(
                    tx, caller, task_id, spec, plan_id=plan.plan_id, base=base
                )
            except CoveyError as error:
                raise _about(task_id, error) from None
            if is_new:
                reply.added.append(task_id)
        reply.tasks.extend(rows.listed(accepted[planned.task_id].task) for planned in plan.tasks)
        return reply


def _needs(spec: TaskSpec) -> list[str]:
    return [*spec.after, *spec.after_any, *filter(None, [spec.follows])]


def _about(task_id: str, error: CoveyError) -> CoveyError:
    error.message = f"in the plan's task {task_id[:200]}: {error.message}"
    return error
