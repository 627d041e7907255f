"""The tool with which a worker sets off the command of an order's step."""

from collections.abc import Mapping

from covey.words import ORDER
from covey_node.operations.tools.definition import Arguments, Call, Definition, tool, workers
from covey_node.orders.execution import Execution
from covey_node.orders.step_turns import TOOL
from covey_node.workers.turn import ActiveTurn

# A step ends with its turn, and cannot be resumed.
_NOT_IN_A_STEP = ("wait_for_tasks", "waiting")


class StepTool:
    def __init__(self, executions: Mapping[int, Execution]) -> None:
        self._executions = executions

    def definition(self) -> Definition:
        @tool(name=TOOL, offered_to=workers)
        async def run(call: Call, given: Arguments) -> str:
            """Run the command of this step of the work order, and get its exit status and output. It runs only once."""
            assert call.turn is not None
            return await self._executions[call.turn.row.seq].trigger()

        return run

    def fits(self, turn: ActiveTurn, tool_name: str) -> bool:
        if tool_name == TOOL:
            execution = self._executions.get(turn.row.seq)
            return bool(execution and execution.has_command)
        return turn.row.task.kind != ORDER or tool_name not in _NOT_IN_A_STEP
