"""A turn of the built-in agent: ask the model, run the tools that it calls, and ask again until it has answered."""

import copy

from pydantic_ai import messages as ai

from covey.errors import CoveyError
from covey_node.agents.model.chain import Chain, Listener
from covey_node.agents.model.compaction import compacted, size_chars
from covey_node.agents.model.endpoint import Question
from covey_node.agents.model.history import History
from covey_node.agents.model.keys import Keys
from covey_node.agents.model.settings import EFFORTS, Effort
from covey_node.agents.model.spending import Spending
from covey_node.agents.results import ask_for_result
from covey_node.tasks.digest import ReportReader
from covey_node.workers.turn import ActiveTurn, CannotWork, Tool, TurnFailed

# Some servers drop the start of a long history without a word, so an overflow alone would not bound it.
MAX_HISTORY_CHARS = 4_000_000
_CHARS_PER_TOKEN = 4
_UNASKED = "Counted as partial: the agent gave no RESULT: line, and no budget was left to ask for one."
_CUT_CALL = "error: your answer reached its length limit in this call, so the tool was not run. Send less at a time."


class Report(Listener):
    """Streams the model's words into the task's report."""

    def __init__(self, turn: ActiveTurn, keys: Keys) -> None:
        self._turn, self._scrubber = turn, keys.scrubber()
        self._has_answered = False
        # The model has said something, or called a tool.
        self.has_begun = False
        # How the report was read before the response that is coming, once that has begun.
        self._before: ReportReader | None = None

    async def text(self, piece: str) -> None:
        await self._write(self._scrubber.feed(piece))

    async def answered(self) -> None:
        await self._write(self._scrubber.flush())
        self.has_begun = True
        self._has_answered, self._before = self._has_answered or bool(self._before), None

    async def broke_off(self) -> None:
        self._scrubber.flush()
        if self._before:
            await self._write("\n[The model's answer broke off here.]\n")
            # The words have been shown, but an outcome or an open code fence in them must not reach the handoff.
            self._turn.output.reader, self._before = self._before, None

    async def waiting(self, why: str) -> None:
        await self._turn.output.note(f"Waited for a busy server: {why}", most=1)

    async def _write(self, text: str) -> None:
        if text and not self._before:
            self.has_begun = True
            self._before = copy.deepcopy(self._turn.output.reader)
            text = f"\n\n{text}" if self._has_answered else text
        await self._turn.write(text)


class Agent:
    def __init__(self, turn: ActiveTurn, chain: Chain, history: History, tools: list[Tool], keys: Keys) -> None:
        self._turn, self._chain, self._history, self._keys = turn, chain, history, keys
        self._effort = _effort(turn.assignment.spec.reasoning_effort)
        self._instructions = turn.instructions()
        self._tools = {tool.name: tool for tool in tools}
        self._spending, self._report = Spending(turn), Report(turn, keys)
        # What Covey has asked since the turn's prompt.
        self._reminder = ""

    async def run(self) -> None:
        self._spending.require_room()
        self._turn.acted = True
        try:
            await self._converse(self._turn.prompt if self._turn.prompt.strip() else "[an empty message]")
        except CannotWork:
            if not self._report.has_begun:
                await self._history.take_back_prompt()
                self._turn.acted = False
            raise
        spent = self._spending.spent()
        await ask_for_result(self._turn, self._remind)
        if spent and (reader := self._turn.output.reader).unless_stated:
            reader.unless_stated = _UNASKED

    async def _remind(self, text: str) -> None:
        # A final answer is kept, also one that took the last of the budget.
        if not self._spending.spent():
            self._reminder = text
            await self._converse(text)

    async def _converse(self, prompt: str) -> None:
        await self._history.begin_turn(prompt)
        while True:
            response = await self._answer()
            calls = await self._history.add_response(response)
            require_usable(response)
            if not calls:
                return
            self._turn.output.reader.void_result()
            # Before the calls: no model would get to see their results.
            self._spending.require_room()
            for position, call in calls:
                if response.finish_reason == "length" and call is response.parts[-1]:
                    await self._history.end_call(position, call, _CUT_CALL)
                    continue
                await self._spending.tool_call()
                await self._history.begin_call(position, call)
                result = self._keys.scrubber().clean(await self._call(call))
                await self._history.end_call(position, call, result or "[no output]")

    async def _answer(self) -> ai.ModelResponse:
        if size_chars(self._history.messages) > MAX_HISTORY_CHARS:
            await self._compact(0)
        response, endpoint = await self._turn.outlasted(
            lambda: self._chain.answer(self._question(), self._report, self._compact)
        )
        await self._report.answered()
        input_tokens, output_tokens = max(response.usage.input_tokens, 0), max(response.usage.output_tokens, 0)
        if not input_tokens:
            # A budget must also hold against a server that does not count.
            input_tokens = (len(self._instructions) + size_chars(self._history.messages)) // _CHARS_PER_TOKEN
            output_tokens = output_tokens or size_chars([response]) // _CHARS_PER_TOKEN
        await self._spending.model_call(endpoint.name, input_tokens, output_tokens, endpoint.context_tokens)
        return response

    def _question(self) -> Question:
        return Question(self._instructions, self._history.messages, list(self._tools.values()), self._effort)

    async def _compact(self, context_tokens: int) -> Question:
        """Leaves a quarter of the history, and no more than about a quarter of a context whose size is known."""
        turn, messages = self._turn, self._history.messages
        room_chars = min(size_chars(messages) // 4, context_tokens or MAX_HISTORY_CHARS)
        # A resumed turn's prompt does not repeat the request, which may be in the part that goes.
        task = turn.prompt if turn.number == 1 else f"The request of your task:\n{turn.request}\n\n{turn.prompt}"
        await self._history.replace(compacted(messages, room_chars, "\n\n".join(filter(None, (task, self._reminder)))))
        return self._question()

    async def _call(self, call: ai.ToolCallPart) -> str:
        if not (tool := self._tools.get(call.tool_name)):
            return f"error: you have no tool named {call.tool_name}. Yours are: {', '.join(self._tools) or 'none'}."
        try:
            arguments = call.args_as_dict(raise_if_invalid=True)
        except (ValueError, AssertionError):
            return "error: the arguments are not a whole JSON object, so the tool was not run."
        try:
            return await tool.run(arguments)
        except CoveyError as error:
            return f"error: {error.code}: {error.message}"


def _effort(asked: str) -> Effort | None:
    for effort in EFFORTS:
        if effort == asked.lower():
            return effort
    if asked:
        raise TurnFailed("invalid_argument", f"reasoning_effort is {asked!r}; it can be {', '.join(EFFORTS)}")
    return None


def require_usable(response: ai.ModelResponse) -> None:
    if response.finish_reason == "length" and not response.tool_calls:
        raise TurnFailed(
            "output_limit",
            "the model's answer was cut off at its length limit; "
            "follow the task up, or raise the model's max_output_tokens or its server's context",
        )
    if response.finish_reason == "content_filter":
        raise TurnFailed("model_refused", "the provider refused to answer, or filtered the answer")
