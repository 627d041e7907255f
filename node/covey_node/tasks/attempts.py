"""The attempts of a task that a later one has replaced, each kept as the record that it left."""

from collections.abc import Iterator

from covey.errors import NotFound
from covey.git import COMMIT
from covey.v1.task_pb2 import Attempt, LateResult, Task, Usage
from covey.words import ENDINGS, Outcome, State
from covey_node.store import aside
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows, stand_ins
from covey_node.tasks.lifecycle import take_run
from covey_node.tasks.rows import Row

MAX_LISTED = 20

_MOST = 2**32 - 1
_FORGOTTEN = "this node was restored from a copy that did not know how the attempt ended"
_REMEDY = "`covey task show` lists the attempts that can be read."
_STORE = """
INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET (ending_known, input_tokens, output_tokens, model_calls, tool_calls, duration_s, record) = (
    excluded.ending_known, excluded.input_tokens, excluded.output_tokens, excluded.model_calls, excluded.tool_calls,
    excluded.duration_s, excluded.record
) WHERE NOT ending_known"""
_SPENT = """SELECT total(input_tokens), total(output_tokens), total(model_calls), total(tool_calls), total(duration_s)
            FROM attempts WHERE task = ? AND attempt < ?"""


def keep(tx: Tx, row: Row) -> None:
    """The task's current attempt, which is about to be replaced."""
    record = Task()
    record.CopyFrom(row.task)
    if not row.ended:
        record.state, record.outcome = State.INTERRUPTED, Outcome.FAILED
        record.reason_code, record.reason = "restored", _FORGOTTEN
        _unjudged(record)
    _store(tx, row, record, ending_known=row.ended)


def learn(tx: Tx, row: Row, run: Task) -> None:
    """At a restored origin: the executor's word on an attempt. An ending that this node saw itself stands."""
    if not run.attempt or run.state not in ENDINGS or (row.ended and run.attempt == row.task.attempt):
        return
    record = Task()
    record.CopyFrom(row.task)
    take_run(record, run)
    if not ((assignment := row.assignment(tx)).origin_profile or assignment.base.checks):
        record.verification.node = record.verification.node and row.executor
    else:
        # That label was this node's to give, and it no longer has the decision.
        _unjudged(record)
    _store(tx, row, record, ending_known=True)


def add_late_result(tx: Tx, row: Row, run: Task) -> None:
    """To an abandoned attempt, whose own ending stands."""
    record = get(tx, row, run.attempt)
    late = LateResult(state=run.state, outcome=run.outcome, reason=run.reason, summary=run.summary, heard_at=tx.now)
    late.commit = run.worktree.commit if COMMIT.fullmatch(run.worktree.commit) else ""
    record.late.CopyFrom(late)
    record.usage.CopyFrom(run.usage)
    if run.report_of <= run.attempt:
        record.report, record.report_chars, record.report_of = run.report, run.report_chars, run.report_of
    tx.run("UPDATE attempts SET ending_known = 0 WHERE task = ? AND attempt = ?", row.seq, run.attempt)
    _store(tx, row, record, ending_known=True)


def _unjudged(record: Task) -> None:
    if record.verification.label in ("pending", "verified", "nothing_changed", "no_new_failures"):
        record.verification.label = "evidence_unavailable"


def _store(tx: Tx, row: Row, record: Task, *, ending_known: bool) -> None:
    # Both ask someone to act, which only the current attempt can.
    record.ClearField("attention")
    record.ClearField("origin_notices")
    usage = record.usage
    # SQLite stores NaN as NULL, and a peer could send it.
    duration_s = usage.duration_s if usage.duration_s > 0 else 0.0
    spent = (usage.input_tokens, usage.output_tokens, usage.model_calls, usage.tool_calls, duration_s)
    tx.run(_STORE, row.seq, record.attempt, row.executor, ending_known, *spent, record.SerializeToString())


def get(db: Reader, row: Row, attempt: int) -> Task:
    """0 is the current attempt."""
    task = row.task
    if attempt in (0, task.attempt):
        return task
    if attempt > task.attempt:
        raise NotFound(f"{task.task_id} has no attempt {attempt}; its last is {task.attempt}", _REMEDY)
    if stored := db.one("SELECT record FROM attempts WHERE task = ? AND attempt = ?", row.seq, attempt):
        return _record_in(db, row, attempt, stored[0])
    raise not_kept(task.task_id, attempt)


def not_kept(task_id: str, attempt: int) -> NotFound:
    why = "an older Covey replaced it, or a restore lost it"
    return NotFound(f"attempt {attempt} of {task_id} is not kept: {why}", _REMEDY)


def since(db: Reader, row: Row, attempt: int) -> Iterator[Task]:
    """From this one up to, and without, the current one."""
    sql = "SELECT attempt FROM attempts WHERE task = ? AND attempt >= ? AND attempt < ? ORDER BY attempt"
    return (get(db, row, number) for number in db.column(sql, row.seq, attempt, row.task.attempt))


def last_worker_here(db: Reader, row: Row) -> str:
    """Of the earlier attempts that had a turn on this node."""
    sql = f"SELECT attempt FROM attempts WHERE task = ? AND executor = '' ORDER BY attempt DESC LIMIT {MAX_LISTED}"
    records = (get(db, row, number) for number in db.column(sql, row.seq))
    return next((record.worker for record in records if record.turns), "")


def add_earlier(db: Reader, row: Row, task: Task) -> None:
    """Fills in what `with_attempts` asks for. `task` is the record of any attempt of the row's."""
    sql = "SELECT attempt, record FROM attempts WHERE task = ? AND attempt < ? ORDER BY attempt DESC LIMIT ?"
    if stored := db.all(sql, row.seq, task.attempt, MAX_LISTED):
        task.earlier_attempts.extend(_in_short(_record_in(db, row, *each)) for each in reversed(stored))
        *counts, duration_s = db.one(_SPENT, row.seq, task.attempt)
        read, written, model_calls, tool_calls = (min(int(number), _MOST) for number in counts)
        spent = Usage(input_tokens=read, output_tokens=written, model_calls=model_calls, tool_calls=tool_calls)
        task.earlier_usage.CopyFrom(spent)
        task.earlier_usage.duration_s = duration_s


def _record_in(db: Reader, row: Row, attempt: int, stored: bytes) -> Task:
    task_id = row.task.task_id
    record = aside.parsed(db, Task, stored, f"attempt {attempt} of {task_id}", row.scope)
    return record or Task(
        task_id=task_id, attempt=attempt, state=State.INTERRUPTED, reason_code=stand_ins.CODE, reason=stand_ins.REASON
    )


def _in_short(record: Task) -> Attempt:
    task = rows.listed(record)
    same = {name: getattr(task, name) for name in Attempt.DESCRIPTOR.fields_by_name if name not in ("commit", "late")}
    brief = Attempt(commit=task.worktree.commit, **same)
    if task.HasField("late"):
        brief.late.CopyFrom(task.late)
        brief.late.summary, brief.late.reason = task.late.summary[:400], task.late.reason[:400]
    return brief
