"""Tasks that ended `blocked`. Each needs its user until it is followed up, retried or given up."""

import shlex

from covey.v1.task_pb2 import Attention, Task
from covey.words import Outcome
from covey_node.store.transaction import Reader
from covey_node.tasks import kinds, rows
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row

_WHY_CHARS = 400
_CHECK_IS_AT_FAULT = ("setup_failed", "check_cannot_run", "internal")
_UNANSWERED = """
NOT EXISTS (SELECT 1 FROM dependencies JOIN tasks AS later ON later.seq = task
            WHERE needs = tasks.seq AND kind = 'follows' AND later.state NOT IN ('cancelled', 'dropped'))
AND NOT EXISTS (SELECT 1 FROM watchers
                WHERE task = tasks.seq AND watchers.attempt = tasks.attempt AND closed_by = 'signal')"""


def is_left_to_the_user(row: Row) -> bool:
    """As far as its own record tells. Such a row has `has_attention` set, so no number of later tasks hides it."""
    task = row.task
    if task.outcome != Outcome.BLOCKED or row.sender or task.cancel_requested:
        return False
    return kinds.has(task, Trait.ANSWERED_BY_USER)


def needs_the_user(db: Reader, row: Row) -> bool:
    return is_left_to_the_user(row) and bool(db.one(f"SELECT 1 FROM tasks WHERE seq = ? AND {_UNANSWERED}", row.seq))


def newest(db: Reader, scope: str, limit: int) -> list[Row]:
    where = f"""INDEXED BY tasks_with_attention WHERE scope = ? AND has_attention AND parent IS NULL
                AND NOT {rows.OPEN_SQL} AND {_UNANSWERED} ORDER BY seq DESC LIMIT ?"""
    return [row for row in rows.select(db, where, scope, limit) if is_left_to_the_user(row)]


def attention(task: Task) -> Attention:
    quoted, why = shlex.quote(task.task_id), " ".join((task.reason or task.summary).split())[:_WHY_CHARS]
    # A check that could not run has asked no question, so there is nothing to answer.
    again = "recheck" if task.reason_code in _CHECK_IS_AT_FAULT and task.verification.decision_id else "retry"
    go_on = f"covey task {again} {quoted}" if task.reason else f"covey task follow-up {quoted} ANSWER"
    return Attention(
        kind="blocked",
        task_id=task.task_id,
        text=f"{task.task_id} is blocked" + (why and f": {why}"),
        action=f"{go_on}, or covey task cancel {quoted}",
    )
