"""The tools that start, continue and stop tasks."""

from typing import Literal

from pydantic import Field

from covey.limits import MAX_CANDIDATES, MAX_PRIORITY
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import AttemptRequest, SendTaskRequest, TaskReply
from covey.words import ENDINGS
from covey_node.operations.tools.definition import MAX_UINT32, Arguments, Call, as_json, tool
from covey_node.operations.tools.looking import standing

_END_YOUR_TURN = (
    "Do not poll. Send any other work, name the tasks whose results you need in wait_for_tasks, and end your turn: "
    "you are resumed with their handoffs."
)
_REQUIRED = "Do not poll. Send any other work and end your turn: you are resumed with the handoffs of required work."
_WAIT = "Do not poll. Call wait_for_tasks when you need the result, or end your turn and look later."


class Delegation(Arguments):
    worker: str = ""
    """A worker from list_workers, as NAME or NAME@NODE."""
    role: str = ""
    """In place of `worker`: any worker of this role, such as coder or reviewer."""
    prompt: str
    """All that the worker needs to know. It sees nothing of your conversation."""
    title: str = ""
    """One line, for the user's lists."""
    task_id: str = ""
    """An id of your choice. The same request with the same id never runs twice."""
    after: tuple[str, ...] = ()
    """Ids of tasks that must succeed first. It starts with their handoffs."""
    after_any: tuple[str, ...] = ()
    """Ids of tasks that must end first, in whatever way."""
    required: bool = False
    """Your own task cannot complete until this one has."""
    isolation: Literal["none", "worktree"] = "none"
    """`worktree`: work on a new git branch that starts at your current commit."""
    review: str = ""
    """A worker or role that must approve the work, or `me` for the user. It implies a worktree."""
    best_of: int = Field(default=0, ge=0, le=MAX_CANDIDATES)
    """From 2 to 16: do the work that often, at that many times the cost, and keep the best. It implies a worktree."""
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """Of your user's waiting tasks, the higher goes first."""
    base: str = ""
    """A worktree that starts at this git ref, or from the work of the task with this id."""
    dirty: bool = False
    """A worktree that has your uncommitted changes. If you are a Covey task yourself, commit them instead."""
    timeout_s: float = 0
    """The time limit of each of its turns, in seconds."""
    model: str = ""
    """A named model of the worker's machine."""
    reasoning_effort: Literal["default", "low", "medium", "high"] = "default"
    task_type: str = ""
    """A word for the sort of work, such as review."""
    due: str = ""
    """When a result is due: a span such as 30m or 2h, or ISO 8601 with a zone."""

    def spec(self) -> TaskSpec:
        return TaskSpec(
            worker=self.worker or self.role,
            prompt=self.prompt,
            title=self.title,
            after=self.after,
            after_any=self.after_any,
            required=self.required,
            worktree=self.isolation == "worktree",
            review=self.review,
            best_of=self.best_of,
            priority=self.priority,
            base=self.base,
            dirty=self.dirty,
            timeout_s=self.timeout_s,
            model=self.model,
            reasoning_effort="" if self.reasoning_effort == "default" else self.reasoning_effort,
            type=self.task_type,
            due=self.due,
        )


@tool()
async def delegate(call: Call, given: Delegation) -> str:
    """Hand a task to a worker on any machine. It returns at once. Do not poll for the result: use wait_for_tasks,
    and end your turn when told to."""
    return await _send(call, given.task_id, given.spec())


class FollowUp(Arguments):
    task_id: str
    """The earlier task, whose worker and session go on."""
    prompt: str
    required: bool = False
    """Your own task cannot complete until this one has."""
    new_task_id: str = ""
    """An id of your choice for the follow-up."""


@tool()
async def follow_up(call: Call, given: FollowUp) -> str:
    """Send a new task into the session of an earlier one, whose worker remembers it. It returns at once. Do not
    poll for the result: use wait_for_tasks, and end your turn when told to."""
    spec = TaskSpec(follows=given.task_id, prompt=given.prompt, required=given.required)
    return await _send(call, given.new_task_id, spec)


class Retry(Arguments):
    task_id: str
    attempt: int = Field(default=1, ge=1, le=MAX_UINT32)
    """The attempt to replace."""
    timeout_s: float = 0
    """A new time limit of each of its turns, in seconds."""


@tool()
async def retry_task(call: Call, given: Retry) -> str:
    """Run a task that did not succeed again, and then those that failed only for needing it. An interrupted one may
    have acted: ask the user first."""
    request = AttemptRequest(task_id=given.task_id, attempt=given.attempt, timeout_s=given.timeout_s)
    task = await call.ask("RetryTask", request, Task)
    if task.state in ENDINGS:
        hint = f"Attempt {task.attempt} has ended too. To replace that one, give attempt={task.attempt}."
        return as_json(**standing(task), next=hint)
    return _started(call, task)


class OneTask(Arguments):
    task_id: str


@tool()
async def stop_task(call: Call, given: OneTask) -> str:
    """Ask a task, and all that it delegated, to stop. It may still finish first."""
    return as_json(**standing(await call.ask("CancelTask", AttemptRequest(task_id=given.task_id), Task)))


async def _send(call: Call, task_id: str, spec: TaskSpec) -> str:
    reply = await call.ask(
        "SendTask", SendTaskRequest(task_id=task_id or call.id, spec=spec, base=call.base), TaskReply
    )
    return _started(call, reply.task)


def _started(call: Call, task: Task) -> str:
    advice = _WAIT if not call.turn else _REQUIRED if task.HasField("requirement") else _END_YOUR_TURN
    return as_json(**standing(task), notice=" ".join(task.notices), next=advice)
