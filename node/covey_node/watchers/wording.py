"""What workers and users are told about a watcher."""

import shlex
from datetime import UTC, datetime

from covey import endings
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Notification
from covey_node.watchers.proof import Demand
from covey_node.watchers.records import Cause, Watch

# Every note and notice about a watcher starts so, which is how the next attempt finds the old ones.
MARK = "Watcher: "
_WHY_CHARS = 400
_WHAT_HAPPENED: dict[str, str] = {
    Cause.OVERDUE: "is overdue",
    Cause.FAILED: "failed",
    Cause.TIMED_OUT: "timed out",
    Cause.NO_RESULT: "answered nothing",
    Cause.LOST: "was lost",
}


def done_command(watcher_id: str, demand: Demand) -> str:
    return f"covey watcher done {watcher_id}" + (f" --evidence {shlex.quote(demand.example)}" if demand.example else "")


def for_the_run(watcher_id: str, demand: Demand) -> str:
    return f"{MARK}your answer alone does not finish this task. When the work is done, {_how(watcher_id, demand)}"


def for_the_parent(watcher_id: str, demand: Demand) -> str:
    return f"{MARK}this answer alone does not finish the task. Once you find it done, {_how(watcher_id, demand)}"


def still_waiting(task: Task, watcher_id: str, demand: Demand) -> str:
    waiting = task.waiting
    said = f"{MARK}the work is waiting, not finished. It waits for {waiting.what!r}, until {_moment(waiting.until)}."
    return f"{said} Once it is done, {_how(watcher_id, demand)}" if watcher_id else said


def why_overdue(watch: Watch, *, reachable: bool) -> str:
    task = watch.row.task
    if task.waiting.until and watch.row.ended:
        how = f"the work was waiting for {task.waiting.what!r}"
    elif task.state == "completed":
        answered = "answered" if endings.succeeded(task) else f"answered with the outcome {task.outcome}"
        how = f"the worker {answered}, but no done signal has come"
    elif watch.row.ended:
        how = f"it ended {task.state}: {brief(task.reason)}"
    else:
        how = f"it is still {task.state}" if reachable else f"{task.node} is unreachable; it was last {task.state}"
    return f"it was due at {_moment(watch.watcher.due_at)}, and {how}"


def dependents_never_ran(task: Task) -> str:
    return f"; tasks that depend on it never ran (covey task tree {shlex.quote(task.task_id)})"


def alert_note(watch: Watch, why: str, demand: Demand, escalate_after_minutes: float) -> str:
    task = watch.row.task
    return (
        f"{MARK}{_headline(watch)}: {_with_code(why, task)}\n"
        f"You handed it to {endings.place_of(task)} during your task {task.parent_id}, as {task.title!r}.\n"
        f"This turn is only for that, so be brief, and do not start your own task again. "
        f"See how it stands with: covey task show {shlex.quote(task.task_id)}\n"
        f"If it is done or no longer needed, {_how(watch.id, demand)}\n"
        f"If it is still open in {escalate_after_minutes:g} minutes, the user is told."
    )


def notification(watch: Watch, why: str, demand: Demand) -> Notification:
    task = watch.row.task
    return Notification(
        title=_headline(watch),
        text=f"{task.title!r} on {endings.place_of(task)}: {_with_code(why, task)}",
        action=done_command(watch.id, demand),
        watcher_id=watch.id,
        task_id=task.task_id,
    )


def brief(text: str) -> str:
    """One line, since a worker may have written it."""
    return " ".join(text.split())[:_WHY_CHARS]


def _with_code(why: str, task: Task) -> str:
    return "; ".join([why, *map(brief, endings.code_facts(task))])


def _headline(watch: Watch) -> str:
    return f"Task {watch.row.task.task_id} {_WHAT_HAPPENED[watch.watcher.cause]}"


def _how(watcher_id: str, demand: Demand) -> str:
    proof = f" It takes this proof: {demand.required}." if demand.required else ""
    return f"close watcher {watcher_id}.{proof} The command is: {done_command(watcher_id, demand)}"


def _moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
