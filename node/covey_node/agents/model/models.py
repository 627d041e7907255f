"""A node's named models, and one-shot questions to them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

from covey.errors import Unavailable
from covey_node.agents.model.keys import Keys
from covey_node.agents.model.policy import Wish
from covey_node.agents.model.settings import ModelSettings
from covey_node.clock import Clock
from covey_node.loading import load
from covey_node.workers.folders import Folders
from covey_node.workers.turn import Tool, TurnFailed

_PROBE = "Call no tool, and answer with the one word: ready"
_TRIAL = "This is a test of the connection."
_PROBE_OUTPUT_TOKENS = 64


class Models:
    def __init__(self, settings: Callable[[], Mapping[str, ModelSettings]], folders: Folders, clock: Clock) -> None:
        self.settings, self.clock = settings, clock
        self.keys = Keys(settings, folders.path)

    async def ask(self, model_name: str, instructions: str, prompt: str) -> str:
        """One question with no tools or history, to the named model (or the first) and then its fallbacks."""
        return await self._ask(self.settings, model_name, instructions, prompt)

    async def try_chain(self, wish: Wish) -> None:
        """Raises as a turn would if none of its models answers."""
        await load("covey_node.agents.model.agent")
        from pydantic_ai import messages as ai

        from covey_node.agents.model.chain import Chain, Listener
        from covey_node.agents.model.endpoint import Question

        async with contextlib.aclosing(Chain(self.settings, self.keys, self.clock, wish)) as chain:
            await chain.answer(Question(_TRIAL, [ai.ModelRequest([ai.UserPromptPart(_PROBE)])], ()), Listener())

    async def fault(self, model_name: str, instructions: str, tools: Sequence[Tool], timeout_s: float) -> str:
        """Why this very model does not take a turn's request at the first try. Empty if it does."""
        model = self.settings()[model_name]
        hasty: dict[str, object] = {"fallbacks": (), "retries": 0, "timeout_s": timeout_s}
        # A server may refuse the model's own limit, or one below what its effort needs.
        if not (model.max_output_tokens or model.reasoning_effort):
            hasty["max_output_tokens"] = _PROBE_OUTPUT_TOKENS
        alone = {model_name: model.model_copy(update=hasty)}
        try:
            await self._ask(lambda: alone, model_name, instructions, _PROBE, tools)
        except Unavailable as error:
            return error.message
        return ""

    async def _ask(
        self,
        settings: Callable[[], Mapping[str, ModelSettings]],
        model_name: str,
        instructions: str,
        prompt: str,
        tools: Sequence[Tool] = (),
    ) -> str:
        """No tool is run. Only a probe's answer may be cut off."""
        await load("covey_node.agents.model.agent")
        from pydantic_ai import messages as ai

        from covey_node.agents.model.agent import require_usable
        from covey_node.agents.model.chain import Chain, Listener
        from covey_node.agents.model.endpoint import Question

        messages: list[ai.ModelMessage] = [ai.ModelRequest([ai.UserPromptPart(prompt)])]
        if prompt is _PROBE:
            # Some servers take a first request, and none that holds an earlier answer.
            messages += [ai.ModelResponse([ai.TextPart("ready")]), *messages]
        question = Question(instructions, messages, tools)
        try:
            async with contextlib.aclosing(Chain(settings, self.keys, self.clock, Wish(model_name))) as chain:
                response, _ = await chain.answer(question, Listener())
            if not (prompt is _PROBE and response.finish_reason == "length"):
                require_usable(response)
        except TurnFailed as failure:
            raise Unavailable(failure.reason, "Check the model's server, base_url, name and key.") from None
        return response.text or ""
