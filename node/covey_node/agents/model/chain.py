"""Gets an answer from the first model that the policy allows and that works, retrying passing faults."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from pydantic_ai import messages as ai

from covey_node.agents.model.endpoint import Endpoint, Question
from covey_node.agents.model.faults import Kind, fault_of
from covey_node.agents.model.keys import Keys
from covey_node.agents.model.policy import Wish, candidates
from covey_node.agents.model.settings import ModelSettings
from covey_node.agents.secrets import NoKey
from covey_node.clock import Clock
from covey_node.workers.turn import TurnFailed

log = logging.getLogger(__name__)

_FAULT_CHARS = 300


class Overflow(TurnFailed):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(
            "context_limit",
            f"the request does not fit the context of the model {endpoint.name}, even with the history compacted; "
            "send a shorter prompt, split the task, give the worker fewer tools, or name a model with a larger context",
        )
        self.context_tokens = endpoint.context_tokens


class Listener:
    """Hears an answer as it comes. This one does nothing with it."""

    async def text(self, piece: str) -> None:
        pass

    async def broke_off(self) -> None:
        """What was heard since the last whole answer does not count."""


class Chain:
    """Serves one turn or one question. A model that has failed is not asked again by it."""

    def __init__(self, models: Callable[[], Mapping[str, ModelSettings]], keys: Keys, clock: Clock, wish: Wish) -> None:
        self._models, self._keys, self._clock, self._wish = models, keys, clock, wish
        self._endpoints: dict[tuple[str, ModelSettings, str], Endpoint] = {}
        self._failed: dict[str, str] = {}

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()

    async def ask(self, instructions: str, prompt: str) -> str:
        question = Question(instructions, [ai.ModelRequest([ai.UserPromptPart(prompt)])])
        response, _ = await self.answer(question, Listener())
        return response.text or ""

    async def answer(self, question: Question, listener: Listener) -> tuple[ai.ModelResponse, Endpoint]:
        retries: dict[str, int] = {}
        while True:
            endpoint = await self._next()
            try:
                return self._cleaned(await endpoint.request(question, listener.text)), endpoint
            except Exception as error:
                # Whatever a server sends can raise anything in its client, and a traceback could quote the key.
                fault = fault_of(error)
            await listener.broke_off()
            if fault.kind is Kind.OVERFLOW:
                raise Overflow(endpoint)
            made = retries.get(endpoint.name, 0)
            if fault.kind is Kind.PASSING and made < endpoint.settings.retries:
                retries[endpoint.name] = made + 1
                await self._pause(fault.delay_s(made))
            else:
                self._give_up(endpoint.name, fault.text, made)

    async def _next(self) -> Endpoint:
        """The policy is read before every request, since the settings may change in the middle of a turn."""
        while True:
            models = self._models()
            name = next((name for name in candidates(models, self._wish) if name not in self._failed), None)
            if name is None:
                raise TurnFailed("model_error", "; ".join(self._failed.values()))
            try:
                identity = name, models[name], self._keys.read(models[name])
            except NoKey as error:
                self._give_up(name, str(error))
                continue
            if identity in self._endpoints:
                return self._endpoints[identity]
            self._endpoints[identity] = await asyncio.to_thread(Endpoint, *identity)

    def _cleaned(self, response: ai.ModelResponse) -> ai.ModelResponse:
        """A key that a server gives back would go on to the store, to tools and to the other servers."""
        scrubber = self._keys.scrubber()
        for part in response.parts:
            if isinstance(part, ai.TextPart | ai.ThinkingPart):
                part.content = scrubber.clean(part.content)
            elif isinstance(part, ai.ToolCallPart) and isinstance(part.args, str):
                part.args = scrubber.clean(part.args)
        return response

    def _give_up(self, name: str, why: str, retries: int = 0) -> None:
        why = " ".join(self._keys.scrubber().clean(why).split())[:_FAULT_CHARS]
        tries = f" {retries + 1} times" if retries else ""
        self._failed[name] = f"the model {name} failed{tries}: {why}"
        log.warning("The model %s failed%s: %s", name, tries, why)

    async def _pause(self, delay_s: float) -> None:
        over = asyncio.Event()
        timer = self._clock.call_later(delay_s, over.set)
        try:
            await over.wait()
        finally:
            timer.cancel()
