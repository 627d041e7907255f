"""A plan's landings: their part of its table, and of its retry."""

from collections.abc import Callable

from covey.landings import moves_by_command
from covey.v1.landing_pb2 import Landing, ListLandingsRequest
from covey.v1.plan_pb2 import PlanRow
from covey.v1.task_pb2 import Attention
from covey.words import LandingState as State
from covey.words import Outcome
from covey.words import State as TaskState
from covey_node.landing import records
from covey_node.landing.entering import Entering
from covey_node.landing.records import Records
from covey_node.landing.repairs import repair_id
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import plan_records, rows
from covey_node.tasks.plan_records import StoredPlan
from covey_node.tasks.plan_table import add_cost, brief


def for_table(db: Reader, plan: StoredPlan) -> Callable[[PlanRow], None]:
    listed = records.matching(db, plan.scope, ListLandingsRequest(plan_id=plan.plan_id))
    entries, queues = {entry.name: entry for entry in listed.landings}, {each.id: each for each in listed.queues}

    def add(line: PlanRow) -> None:
        if not (entry := entries.get(line.task_id)) or line.state == TaskState.DROPPED:
            return
        line.landing, line.repairs, queue = entry.state, entry.rounds, queues[entry.queue_id]
        if line.state != Outcome.COMPLETED:
            return
        if entry.state == State.LANDED:
            line.commit, line.delivered = entry.landed_as, True
        line.note = brief(entry.reason) or line.note
        if entry.state == State.PASSED and entry.reason and (queue.obstacle or moves_by_command(queue)):
            _needs(line, entry, records.move_command(queue))
        elif entry.action:
            _needs(line, entry, entry.action)
        for number in range(entry.rounds):
            if repair := rows.find(db, plan.scope, repair_id(entry, number + 1)):
                add_cost(db, repair, line)
                for need in repair.task.attention[:1]:
                    line.needs.CopyFrom(need)

    return add


def retry(kept: Records, entering: Entering, tx: Tx, plan: StoredPlan) -> bool:
    """Whether anything joins a queue again now. The entry of a task that did not complete comes back with that task."""
    wanted, has_joined = ListLandingsRequest(plan_id=plan.plan_id), False
    for entry in records.matching(tx, plan.scope, wanted).landings:
        if entry.state != State.LEFT_OUT or not (row := rows.find(tx, plan.scope, entry.name)):
            continue
        if row.ended and row.task.outcome != Outcome.COMPLETED:
            entry.caused_by = entry.id
            kept.put(tx, plan.scope, entry, State.LEFT_OUT, entry.reason, entry.action)
        else:
            entering.add_task(tx, records.queue(tx, entry.queue_id), row)
            has_joined = True
    if has_joined:
        plan_records.goes_on(tx, plan.scope, plan.plan_id)
    return has_joined


def _needs(line: PlanRow, entry: Landing, action: str) -> None:
    line.needs.CopyFrom(Attention(kind="landing", task_id=entry.task_id, text=brief(entry.reason), action=action))
