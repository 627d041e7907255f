"""Compares what clients were told, what each node has on disk, and what the workers wrote down."""

import contextlib
import sqlite3
from collections import Counter
from dataclasses import dataclass, replace

from covey.v1.task_pb2 import Task
from covey.words import ENDINGS
from covey_node.tasks.rows import OPEN_SQL
from tests.chaos.work import FAIL, PARENT, child_of, report_for


@dataclass
class Sent:
    """A task that its origin has acknowledged."""

    task_id: str
    user: str
    origin: str
    # Empty for one that was sent to the role.
    executor: str
    prompt: str
    cancel_asked: bool = False
    # The state that its client was told at the end.
    heard: str = ""
    is_child: bool = False


@dataclass(frozen=True, slots=True)
class Stored:
    user: str
    state: str
    outcome: str
    attempt: int
    report: str
    node: str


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
            stored[task.task_id] = Stored(task.user, task.state, task.outcome, task.attempt, report, task.node)
        return stored


def has_open_tasks(file):
    with contextlib.closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
        return bool(db.execute(f"SELECT 1 FROM tasks WHERE {OPEN_SQL}").fetchone())


def children_of(everyone, stored):
    """Those that a parent's node has, and those that it must have since the parent has completed."""
    children = []
    for sent in (each for each in everyone if each.prompt.startswith(PARENT)):
        if not (parent := stored[sent.origin].get(sent.task_id)) or not parent.node:
            continue
        task_id, prompt = child_of(sent.task_id, sent.prompt)
        if (child := stored[parent.node].get(task_id)) or parent.state == "completed":
            state = child and child.state
            children.append(Sent(task_id, sent.user, parent.node, "", prompt, sent.cancel_asked, state, is_child=True))
    return children


def read_runs(file):
    return Counter(file.read_text().split())


def violations(evidence):
    everyone = [_with_its_place(sent, evidence) for sent in evidence.sent]
    found = [f"{sent.task_id}: {wrong}" for sent in everyone for wrong in _wrongs(sent, evidence)]
    accepted = {sent.task_id for sent in evidence.sent}
    for node, stored in evidence.stored.items():
        unasked = sorted(stored.keys() - accepted)
        # The watcher of a child that was cut off alerts the parent's worker, once.
        cut_off_children = sum(
            each.is_child and (each.origin, each.heard) == (node, "interrupted") for each in everyone
        )
        alerts = [task_id for task_id in unasked if task_id.startswith("alert-")][:cut_off_children]
        found += [f"{task_id}: nobody sent it, yet {node} has it" for task_id in unasked if task_id not in alerts]
    cut_off = Counter(sent.executor for sent in everyone if sent.heard == "interrupted")
    excess = cut_off - evidence.may_interrupt
    return found + [f"{node}: {count} more interrupted than its deaths explain" for node, count in excess.items()]


def _with_its_place(sent, evidence):
    at_origin = evidence.stored[sent.origin].get(sent.task_id)
    return replace(sent, executor=sent.executor or (at_origin and at_origin.node) or sent.origin)


def _wrongs(sent, evidence):
    runs = {node: counted[sent.task_id] for node, counted in evidence.runs.items() if counted[sent.task_id]}
    at_origin, at_executor = (evidence.stored[node].get(sent.task_id) for node in (sent.origin, sent.executor))
    if sum(runs.values()) > 1:
        yield f"ran twice: {runs}"
    if runs.keys() - {sent.executor}:
        yield f"ran on the wrong node: {runs}"
    holders = {node for node, tasks in evidence.stored.items() if sent.task_id in tasks}
    if kept := holders - {sent.origin, sent.executor}:
        yield f"was handed back and kept: {kept}"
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
