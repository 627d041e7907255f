"""The table of a plan: what came of each task, at what cost, and what needs the user. It runs through `Store.scan`."""

import shlex
from collections.abc import Callable

from covey import endings
from covey.limits import MAX_LISTED_BYTES
from covey.v1.plan_pb2 import Plan, PlanRow
from covey.v1.task_pb2 import Attention, Task, Usage
from covey.words import CancelCause, LandingState, Outcome, State
from covey_node.store.transaction import Reader
from covey_node.tasks import attempts, blocked, plan_records, rows
from covey_node.tasks.plan_records import StoredPlan
from covey_node.tasks.retrying import has_timed_out, why_not_retried
from covey_node.tasks.rows import Row

_NOTE_CHARS = 200
_MOST = 2**32 - 1


class PlanTable:
    def __init__(self, is_linked: Callable[[str], bool]) -> None:
        self._is_linked = is_linked
        # Given a plan: what adds a task's landing to its row.
        self.landings_of: Callable[[Reader, StoredPlan], Callable[[PlanRow], None]]

    def read(self, db: Reader, stored: StoredPlan, *, with_rows: bool = True) -> Plan:
        plan, size_bytes = Plan(plan_id=stored.plan_id, attempt=stored.attempt), 0
        plan.ended = plan_records.has_ended(db, stored.scope, stored.plan_id)
        add_landing = self.landings_of(db, stored)
        for row in plan_records.all_members(db, stored):
            add_landing(line := self._line(db, row))
            if line.landing:
                plan.landings[line.landing] += 1
            # A retry may come between two of these reads.
            plan.ended &= row.ended
            plan.counts[line.state] += 1
            plan.needs_user += line.HasField("needs")
            _add(plan.usage, line.usage)
            plan.created_at = plan.created_at or row.task.created_at
            plan.ended_at = max(plan.ended_at, row.task.ended_at)
            if with_rows and not plan.truncated:
                plan.rows.append(line)
                size_bytes += line.ByteSize()
                plan.truncated = size_bytes > MAX_LISTED_BYTES
        plan.ended_at *= plan.ended
        is_done = set(plan.counts) <= {Outcome.COMPLETED, State.DROPPED} and set(plan.landings) <= {LandingState.LANDED}
        plan.succeeded = plan.ended and is_done
        return plan

    def _line(self, db: Reader, row: Row) -> PlanRow:
        task = row.task
        line = PlanRow(
            task_id=task.task_id,
            title=task.title,
            state=State.DROPPED if is_left_out(row) else endings.word_of(task),
            label=endings.label_of(task) if endings.left_code(task) or task.state == State.CHECKING else "",
            commit=task.worktree.commit,
            delivered=task.worktree.delivered,
            note=brief(task.reason or task.summary),
        )
        line.attempts = add_cost(db, row, line)
        if row.executor and not (row.ended or row.hold or self._is_linked(row.executor)):
            line.note = f"{row.executor} is unreachable"
        if needs := _needs(db, row):
            line.needs.CopyFrom(needs)
            line.needs.text = brief(needs.text)
        return line


def add_cost(db: Reader, row: Row, line: PlanRow) -> int:
    """Returns how many of the task's attempts had a turn."""
    task, count = row.task, 0
    for attempt in (*attempts.since(db, row, 1), task) if task.attempt > 1 else (task,):
        _add(line.usage, attempt.usage)
        _add(line.usage, attempt.review.usage)
        line.reviews = min(line.reviews + attempt.review.rounds, _MOST)
        # A recheck repeats the turns of the attempt whose answer it judges.
        if attempt.turns and not attempt.report_of:
            line.turns, count = min(line.turns + attempt.turns, _MOST), count + 1
    return count


def is_left_out(row: Row) -> bool:
    """A revision no longer has it, and it did not succeed."""
    return row.ended and row.task.cancel_cause == CancelCause.DROPPED and not endings.succeeded(row.task)


def _needs(db: Reader, row: Row) -> Attention | None:
    task = row.task
    if task.attention:
        return task.attention[0]
    if not row.ended or endings.succeeded(task) or is_left_out(row):
        return None
    if refusal := why_not_retried(row):
        return _to_retry(db, task, row, refusal)
    if task.cancel_requested or task.state == State.CANCELLED:
        return None
    if blocked.is_left_to_the_user(row):
        return blocked.attention(task) if blocked.needs_the_user(db, row) else None
    cause = rows.find(db, row.scope, task.caused_by) if task.caused_by else None
    if cause and cause.ended and not endings.succeeded(cause.task):
        # Within the plan, the row of the cause speaks for all that it took down.
        is_in_plan = cause.task.plan_id == task.plan_id and not is_left_out(cause)
        return None if is_in_plan else _to_retry(db, task, cause)
    return _to_retry(db, task, row)


def _to_retry(db: Reader, task: Task, cause: Row, why: str = "") -> Attention:
    return Attention(
        kind=endings.word_of(task),
        task_id=cause.task.task_id,
        text=why or task.reason or task.summary,
        action=f"covey task retry {shlex.quote(cause.task.task_id)}" + " --timeout SPAN" * has_timed_out(db, cause),
    )


def _add(total: Usage, spent: Usage) -> None:
    if spent.ByteSize():
        for name in ("input_tokens", "output_tokens", "model_calls", "tool_calls"):
            setattr(total, name, min(getattr(total, name) + getattr(spent, name), _MOST))
        # A peer could send NaN.
        total.duration_s += spent.duration_s if spent.duration_s > 0 else 0


def brief(text: str) -> str:
    return " ".join(text[: 4 * _NOTE_CHARS].split())[:_NOTE_CHARS]
