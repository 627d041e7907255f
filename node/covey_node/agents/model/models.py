"""A node's named models, and one-shot questions to them."""

import contextlib
from collections.abc import Callable, Mapping

from covey.errors import Unavailable
from covey_node.agents.model.keys import Keys
from covey_node.agents.model.policy import Wish
from covey_node.agents.model.settings import ModelSettings
from covey_node.clock import Clock
from covey_node.loading import load
from covey_node.workers.folders import Folders
from covey_node.workers.turn import TurnFailed

_PROBE_OUTPUT_TOKENS = 64


class Models:
    def __init__(self, settings: Callable[[], Mapping[str, ModelSettings]], folders: Folders, clock: Clock) -> None:
        self.settings, self.clock = settings, clock
        self.keys = Keys(settings, folders.path)

    async def ask(self, model_name: str, instructions: str, prompt: str) -> str:
        """One question with no tools or history, to the named model (or the first) and then its fallbacks."""
        return await self._ask(self.settings, model_name, instructions, prompt)

    async def fault(self, model_name: str, timeout_s: float) -> str:
        """Why this very model does not answer at the first try. Empty if it does."""
        hasty = {
            "fallbacks": (),
            "retries": 0,
            "timeout_s": timeout_s,
            "max_output_tokens": _PROBE_OUTPUT_TOKENS,
            "reasoning_effort": None,
        }
        alone = {name: model.model_copy(update=hasty) for name, model in self.settings().items()}
        try:
            await self._ask(lambda: alone, model_name, "", "Answer with the one word: ready")
        except Unavailable as error:
            return error.message
        return ""

    async def _ask(
        self, settings: Callable[[], Mapping[str, ModelSettings]], model_name: str, instructions: str, prompt: str
    ) -> str:
        await load("covey_node.agents.model.agent")
        from covey_node.agents.model.chain import Chain

        try:
            async with contextlib.aclosing(Chain(settings, self.keys, self.clock, Wish(model_name))) as chain:
                return await chain.ask(instructions, prompt)
        except TurnFailed as failure:
            raise Unavailable(failure.reason, "Check the model's server, base_url, name and key.") from None
