"""How a task's earlier attempts, and what its attempts have spent, look to people."""

from covey.endings import place_of
from covey.v1.task_pb2 import Attempt, LateResult, Task, Usage
from covey.words import State
from covey_node.cli.text import Line, Styled, count, dim, duration, moment, table, word


def usage_lines(usage: Usage) -> list[Line]:
    """Only what the runner could tell."""
    lines: list[Line] = []
    if usage.model_calls or usage.tool_calls:
        calls = [count(usage.model_calls, "model call")] if usage.model_calls else []
        awake = f"awake {duration(usage.duration_s)}" if usage.duration_s else ""
        lines.append(", ".join(filter(None, [usage.model, *calls, count(usage.tool_calls, "tool call"), awake])))
    if usage.input_tokens or usage.output_tokens:
        lines.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if usage.context_tokens:
        limit = f" of {usage.context_limit:,}" if usage.context_limit else ""
        lines.append(f"context {usage.context_tokens:,}{limit} tokens")
    return lines


def total_usage_lines(task: Task) -> list[Line]:
    if not task.earlier_attempts:
        return []
    total = Usage(duration_s=task.usage.duration_s + task.earlier_usage.duration_s)
    for name in ("input_tokens", "output_tokens", "model_calls", "tool_calls"):
        setattr(total, name, min(getattr(task.usage, name) + getattr(task.earlier_usage, name), 2**32 - 1))
    return usage_lines(total)


def earlier_lines(task: Task) -> list[Line]:
    if not task.earlier_attempts:
        return []
    how = f"read one with `covey task show {task.task_id} --attempt N`, and its report with `output`"
    return [*table(_cells(attempt, task.worker) for attempt in task.earlier_attempts), dim(how)]


def _cells(attempt: Attempt, worker_now: str) -> list[Line]:
    tokens, label = attempt.usage.input_tokens + attempt.usage.output_tokens, attempt.verification.label
    return [
        str(attempt.attempt),
        word(attempt.outcome if attempt.state == State.COMPLETED else attempt.state),
        word(label) if label != "unchecked" else "",
        dim(attempt.node and f"on {attempt.node if attempt.worker == worker_now else place_of(attempt)}"),
        dim(attempt.commit[:12]),
        dim(count(tokens, "token") if tokens else ""),
        Styled(_late(attempt.late) if attempt.HasField("late") else attempt.reason or attempt.summary, elastic=True),
    ]


def late_lines(task: Task) -> list[Line]:
    if not task.HasField("late"):
        return []
    commit = task.late.commit and f"its commit {task.late.commit} is in the checkout on {task.node}"
    return [Styled(_late(task.late), "yellow"), *filter(None, [commit]), dim(f"heard {moment(task.late.heard_at)}")]


def _late(late: LateResult) -> str:
    said = late.summary or late.reason
    return f"late, and not counted: {late.state}" + (said and f": {said}")
