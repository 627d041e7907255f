"""Gets an answer from the first model that the policy allows and that works, retrying passing faults."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

from pydantic_ai import messages as ai

from covey.lapses import NOT_LOGGED_IN, USAGE_LIMIT
from covey.shortage import raise_if_shortage, shortage_in
from covey_node.agents import PROVIDER_BACKOFF
from covey_node.agents.model.endpoint import Endpoint, Question
from covey_node.agents.model.faults import Fault, Kind, fault_of
from covey_node.agents.model.keys import Keys
from covey_node.agents.model.policy import Wish, candidates
from covey_node.agents.model.settings import ModelSettings
from covey_node.agents.resets import believed, reset_in
from covey_node.clock import Clock
from covey_node.keys.secrets import NoKey
from covey_node.workers.turn import CannotWork, TurnFailed

log = logging.getLogger(__name__)

_FAULT_CHARS = 300
# As in the providers' own clients. A fallback is asked before a longer wait.
_LONGEST_RETRY_DELAY_S = 120
# No wait is begun that leaves less than this for the answer.
_ANSWER_S = 2
_SEND_LESS = "send a shorter prompt, split the task, give the worker fewer tools, or name a model with a larger context"

# Compacts the history for a context of so many tokens, or of unknown size, and gives the question that is left.
Shrink = Callable[[int], Awaitable[Question]]


class Listener:
    """Hears an answer as it comes. This one does nothing with it."""

    async def text(self, piece: str) -> None:
        pass

    async def broke_off(self) -> None:
        """What was heard since the last whole answer does not count."""

    async def waiting(self, why: str) -> None:
        """No model is left but a busy one, which will be asked again."""


class Chain:
    """Serves one turn or one question. A model that has failed is not asked again while another is left."""

    def __init__(
        self,
        models: Callable[[], Mapping[str, ModelSettings]],
        keys: Keys,
        clock: Clock,
        wish: Wish,
        left_s: Callable[[], float] = lambda: 0,
    ) -> None:
        """`left_s` says how long a busy server may still be waited for."""
        self._models, self._keys, self._clock, self._wish, self._left_s = models, keys, clock, wish, left_s
        self._endpoints: dict[tuple[str, ModelSettings, str], Endpoint] = {}
        self._failed: dict[str, str] = {}
        # Those of the failed that may answer later, with the time, or answer less, with the size of their context.
        self._busy_until: dict[str, float] = {}
        self._too_small: dict[str, int] = {}
        # Those at a usage limit, with its end or 0, and those with no key that works.
        self._spent_until: dict[str, float] = {}
        self._without_login: set[str] = set()

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()

    async def answer(
        self, question: Question, listener: Listener, shrink: Shrink | None = None
    ) -> tuple[ai.ModelResponse, Endpoint]:
        """A request that fails has run no tool, so sending it again repeats nothing."""
        faults: Counter[str] = Counter()
        while True:
            if endpoint := await self._next():
                try:
                    return self._cleaned(await endpoint.request(question, listener.text)), endpoint
                except Exception as error:
                    # Whatever a server sends can raise anything in its client, and a traceback could quote the key.
                    fault, shortage = fault_of(error), shortage_in(error)
                await listener.broke_off()
                if shortage:
                    raise shortage
                if fault.kind is Kind.OVERFLOW and shrink:
                    question, shrink = await self._shrunk(shrink, endpoint.context_tokens), None
                else:
                    await self._note(endpoint, fault, faults[endpoint.name])
                    faults[endpoint.name] += 1
            elif await self._waited_for_a_busy_one(listener):
                continue
            elif self._too_small and shrink:
                # Last, since it loses history which a fallback could have read.
                question, shrink = await self._shrunk(shrink, min(self._too_small.values())), None
            else:
                raise self._failure()

    async def _shrunk(self, shrink: Shrink, context_tokens: int) -> Question:
        for name in self._too_small:
            del self._failed[name]
        self._too_small.clear()
        return await shrink(context_tokens)

    async def _note(self, endpoint: Endpoint, fault: Fault, earlier: int) -> None:
        """Waits for the model's next try, or gives the model up."""
        name, why, delay_s = endpoint.name, fault.text, fault.asked_delay_s or PROVIDER_BACKOFF.delay_s(earlier)
        if fault.kind in (Kind.BUSY, Kind.PASSING):
            if delay_s > _LONGEST_RETRY_DELAY_S:
                why = f"it asks for a wait of {delay_s:,.0f} s ({why})"
            elif earlier < endpoint.settings.retries:
                await self._pause(delay_s)
                return
        now = self._clock.now()
        if fault.kind is Kind.BUSY:
            if delay_s > _LONGEST_RETRY_DELAY_S:
                self._spent_until[name] = believed(now + delay_s, now)
            self._busy_until[name] = now + max(delay_s, PROVIDER_BACKOFF.delay_s(earlier))
        elif fault.kind is Kind.SPENT:
            self._spent_until[name] = believed(now + delay_s, now) if fault.asked_delay_s else reset_in(why, now)
        elif fault.kind is Kind.NO_LOGIN:
            self._without_login.add(name)
        elif fault.kind in (Kind.OVERFLOW, Kind.TOO_LARGE):
            self._too_small[name] = endpoint.context_tokens
            why = "the request does not fit its context" if fault.kind is Kind.OVERFLOW else why
        self._give_up(name, why, earlier)

    async def _waited_for_a_busy_one(self, listener: Listener) -> bool:
        if not self._busy_until:
            return False
        name = min(self._busy_until, key=self._busy_until.__getitem__)
        delay_s = max(self._busy_until[name] - self._clock.now(), 0)
        # Failing now, with the server's words, tells more than the end of the time limit would.
        if delay_s + _ANSWER_S > self._left_s():
            return False
        await listener.waiting(self._failed.pop(name))
        del self._busy_until[name]
        self._spent_until.pop(name, None)
        await self._pause(delay_s)
        return True

    def _failure(self) -> TurnFailed:
        faults = "; ".join(self._failed.values())
        if self._spent_until:
            until = min(filter(None, self._spent_until.values()), default=0)
            return CannotWork("model_error", faults, USAGE_LIMIT, until)
        if self._too_small and not self._busy_until:
            return TurnFailed("context_limit", f"{faults}; {_SEND_LESS}")
        # A fallback with no key must not make a busy or a broken server look like a lost login.
        if self._without_login >= self._failed.keys():
            return CannotWork("model_error", faults, NOT_LOGGED_IN)
        return TurnFailed("model_error", faults)

    async def _next(self) -> Endpoint | None:
        """The policy is read before every request, since the settings may change in the middle of a turn."""
        while True:
            models = self._models()
            name = next((name for name in candidates(models, self._wish) if name not in self._failed), None)
            if name is None:
                return None
            try:
                identity = name, models[name], self._keys.read(models[name])
            except NoKey as error:
                raise_if_shortage(error)
                self._without_login.add(name)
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
