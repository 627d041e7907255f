"""Covey's tasks in A2A's words, and A2A's messages in Covey's."""

import hashlib
import re

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError

from covey import endings
from covey.v1.task_pb2 import Task
from covey.words import Outcome, State
from covey_node.tasks import contexts
from covey_node.tasks.recency import changed_at

TEXT = "text/plain"

# Such an id fits in a URL's path, and leaves room for the name of its context.
_PLAIN_ID = re.compile(r"\w[\w.@=+-]{0,179}", re.ASCII)
_STATES: dict[str, a2a.TaskState] = {
    State.QUEUED: a2a.TASK_STATE_SUBMITTED,
    State.RUNNING: a2a.TASK_STATE_WORKING,
    State.WAITING: a2a.TASK_STATE_WORKING,
    State.CHECKING: a2a.TASK_STATE_WORKING,
    State.COMPLETED: a2a.TASK_STATE_COMPLETED,
    State.FAILED: a2a.TASK_STATE_FAILED,
    State.TIMED_OUT: a2a.TASK_STATE_FAILED,
    State.INTERRUPTED: a2a.TASK_STATE_FAILED,
    State.NOT_RUN: a2a.TASK_STATE_REJECTED,
    State.CANCELLED: a2a.TASK_STATE_CANCELED,
    State.DROPPED: a2a.TASK_STATE_CANCELED,
}


def task_id_of(message_id: str) -> str:
    if _PLAIN_ID.fullmatch(message_id):
        return message_id
    return f"a2a-{hashlib.sha256(message_id.encode()).hexdigest()[:40]}"


def prompt_of(message: a2a.Message) -> str:
    for part in message.parts:
        if (kind := part.WhichOneof("content")) != "text":
            raise ContentTypeNotSupportedError(f"only text parts are taken, and one part is {kind or 'empty'}")
    return "\n".join(part.text for part in message.parts)


def state_of(task: Task) -> a2a.TaskState:
    if task.state == State.COMPLETED and task.outcome != Outcome.COMPLETED:
        return a2a.TASK_STATE_FAILED
    # A task that is queued for a further turn has been worked on.
    return a2a.TASK_STATE_WORKING if task.state == State.QUEUED and task.turns else _STATES[task.state]


def states_behind(state: a2a.TaskState) -> list[str]:
    """The states of Covey in which a task may show as this one."""
    also = {a2a.TASK_STATE_FAILED: State.COMPLETED, a2a.TASK_STATE_WORKING: State.QUEUED}.get(state)
    return [ours for ours, theirs in _STATES.items() if theirs == state or ours == also]


def task_record(task: Task, report: str = "") -> a2a.Task:
    record = a2a.Task(id=task.task_id, context_id=contexts.name_of(task), status=_status(task), metadata=_facts(task))
    if report:
        record.artifacts.append(_artifact(report))
    if task.prompt:
        record.history.append(_message(task, task.task_id, a2a.ROLE_USER, task.prompt))
    return record


def status_event(task: Task) -> a2a.TaskStatusUpdateEvent:
    return a2a.TaskStatusUpdateEvent(
        task_id=task.task_id, context_id=contexts.name_of(task), status=_status(task), metadata=_facts(task)
    )


def report_event(task: Task, text: str, *, append: bool, last: bool) -> a2a.TaskArtifactUpdateEvent:
    return a2a.TaskArtifactUpdateEvent(
        task_id=task.task_id,
        context_id=contexts.name_of(task),
        artifact=_artifact(text),
        append=append,
        last_chunk=last,
    )


def _artifact(text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id="report", name="report", parts=[a2a.Part(text=text, media_type=TEXT)])


def _status(task: Task) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=state_of(task))
    status.timestamp.FromMilliseconds(int(changed_at(task) * 1000))
    word = task.outcome if task.state == State.COMPLETED else task.state
    why = task.reason or (task.summary if task.outcome else "")
    if status.state != a2a.TASK_STATE_COMPLETED and (why or task.outcome):
        message_id = f"{task.task_id}:{task.attempt}:{task.turns}:{word}"
        status.message.CopyFrom(_message(task, message_id, a2a.ROLE_AGENT, f"{word}: {why}" if why else word))
    return status


def _message(task: Task, message_id: str, role: a2a.Role, text: str) -> a2a.Message:
    return a2a.Message(
        message_id=message_id,
        task_id=task.task_id,
        context_id=contexts.name_of(task),
        role=role,
        parts=[a2a.Part(text=text)],
    )


def _facts(task: Task) -> dict[str, str]:
    """Finished, reported and verified are three facts, and A2A's state has room for one."""
    facts = {
        "worker": endings.place_of(task),
        "state": task.state,
        "outcome": task.outcome,
        "verification": task.verification.label,
        "verificationReason": endings.why_unchecked(task),
        "branch": task.worktree.branch if task.worktree.commit else "",
        "notOnBranch": task.worktree.omitted,
        "reasonCode": task.reason_code,
    }
    return {name: value for name, value in facts.items() if value}
