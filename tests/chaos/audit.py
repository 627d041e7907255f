"""Compares what clients were told, what each node has on disk, and what the workers wrote down."""

import contextlib
import sqlite3
from collections import Counter
from dataclasses import dataclass

from covey.v1.task_pb2 import Task
from covey.words import ENDINGS
from tests.chaos.work import FAIL, report_for


@dataclass
class Sent:
    """A task that its origin has acknowledged."""

    task_id: str
    user: str
    origin: str
    executor: str
    prompt: str
    cancel_asked: bool = False
    # The state that its client was told at the end.
    heard: str = ""


@dataclass(frozen=True, slots=True)
class Stored:
    user: str
    state: str
    outcome: str
    attempt: int
    report: str


@dataclass
class Evidence:
    sent: list[Sent]
    # By node, then by task id.
    stored: dict[str, dict[str, Stored]]
    runs: dict[str, Counter]
    # By node: how many turns its deaths can have cut off.
    may_interrupt: Counter


def read_store(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)], f"{file} is damaged"
        stored = {}
        for seq, record in db.execute("SELECT seq, record FROM tasks"):
            task = Task.FromString(record)
            sql = "SELECT text FROM report_pieces WHERE task = ? AND report_of = ? ORDER BY start"
            rest = db.execute(sql, [seq, task.report_of or task.attempt])
            report = task.report + "".join(text for (text,) in rest)
            stored[task.task_id] = Stored(task.user, task.state, task.outcome, task.attempt, report)
        return stored


def read_runs(file):
    return Counter(file.read_text().split())


def violations(evidence):
    found = [f"{sent.task_id}: {wrong}" for sent in evidence.sent for wrong in _wrongs(sent, evidence)]
    accepted = {sent.task_id for sent in evidence.sent}
    for node, stored in evidence.stored.items():
        found += [f"{task_id}: nobody sent it, yet {node} has it" for task_id in stored.keys() - accepted]
    cut_off = Counter(sent.executor for sent in evidence.sent if sent.heard == "interrupted")
    excess = cut_off - evidence.may_interrupt
    return found + [f"{node}: {count} more interrupted than its deaths explain" for node, count in excess.items()]


def _wrongs(sent, evidence):
    runs = {node: counted[sent.task_id] for node, counted in evidence.runs.items() if counted[sent.task_id]}
    at_origin, at_executor = (evidence.stored[node].get(sent.task_id) for node in (sent.origin, sent.executor))
    if sum(runs.values()) > 1:
        yield f"ran twice: {runs}"
    if runs.keys() - {sent.executor}:
        yield f"ran on the wrong node: {runs}"
    if not at_origin:
        yield "lost by its origin"
        return
    if at_origin.state not in ENDINGS:
        yield f"never ended: it is {at_origin.state}"
        return
    # Only a task that was cancelled before its first send is unknown to its executor.
    if at_executor != at_origin and (at_executor or runs or at_origin.state != "cancelled"):
        yield f"ended differently: {at_origin!s:.150} at its origin, {at_executor!s:.150} at its executor"
    if sent.heard != at_origin.state:
        yield f"its client was told {sent.heard or 'nothing'}, but it is {at_origin.state}"
    if (at_origin.user, at_origin.attempt) != (sent.user, 1):
        yield f"changed its user or attempt: {at_origin.user}, {at_origin.attempt}"
    if at_origin.state == "interrupted" or (at_origin.state == "cancelled" and sent.cancel_asked):
        return
    fails = sent.prompt.startswith(FAIL)
    if at_origin.outcome != ("failed" if fails else "completed"):
        yield f"has the wrong ending: {at_origin.state}, {at_origin.outcome}"
    elif not runs:
        yield "has a result, but never ran"
    elif not fails and at_origin.report != report_for(sent.prompt, sent.executor):
        yield "has the wrong report"
