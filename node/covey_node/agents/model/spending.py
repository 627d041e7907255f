"""Counts what an attempt spends, and holds it to its budget."""

from covey.v1.task_pb2 import Task, Usage
from covey_node.workers.turn import ActiveTurn, TurnFailed

_MOST = 2**32 - 1


class Spending:
    def __init__(self, turn: ActiveTurn) -> None:
        self._turn = turn
        spec, worker, usage = turn.assignment.spec, turn.settings, turn.row.task.usage
        self._max_tokens = min(filter(None, (spec.max_tokens, worker.max_tokens)), default=0)
        self._max_calls = min(filter(None, (spec.max_calls, worker.max_calls)))
        self._tokens, self._calls = usage.input_tokens + usage.output_tokens, usage.model_calls

    def spent(self) -> str:
        """The budget that is used up, if one is."""
        if self._calls >= self._max_calls:
            return f"its budget of {self._max_calls:,} model calls (max_calls)"
        if self._max_tokens and self._tokens >= self._max_tokens:
            return f"{self._tokens:,} tokens of a budget of {self._max_tokens:,} (max_tokens)"
        return ""

    def require_room(self) -> None:
        if spent := self.spent():
            raise TurnFailed("budget_exceeded", f"the task has spent {spent}; raise it, or follow the task up")

    async def model_call(self, model: str, input_tokens: int, output_tokens: int, context_limit: int) -> None:
        self._tokens += input_tokens + output_tokens
        self._calls += 1

        def record(task: Task) -> None:
            usage: Usage = task.usage
            usage.model, usage.context_limit = model, context_limit
            usage.model_calls += 1
            usage.input_tokens = min(usage.input_tokens + input_tokens, _MOST)
            usage.output_tokens = min(usage.output_tokens + output_tokens, _MOST)
            usage.context_tokens = min(input_tokens + output_tokens, _MOST)

        await self._turn.output.update(record)

    async def tool_call(self) -> None:
        def record(task: Task) -> None:
            task.usage.tool_calls += 1

        await self._turn.output.update(record)
