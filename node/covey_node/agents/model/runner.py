"""The `model` runner: gives the built-in agent its models, tools and history for a turn."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from covey_node.agents.model.models import Models
from covey_node.agents.model.policy import Wish, candidates
from covey_node.agents.model.transcripts import Transcripts, session_of
from covey_node.loading import load
from covey_node.workers.turn import ActiveTurn, CannotWork, Tool, TurnFailed


class ModelRunner:
    def __init__(
        self, models: Models, transcripts: Transcripts, filters: Sequence[Callable[[ActiveTurn, str], bool]]
    ) -> None:
        """`filters` choose a turn's tools for the mesh, and choose those for its workspace alike."""
        self._models, self._transcripts, self._filters = models, transcripts, filters

    async def run(self, turn: ActiveTurn) -> None:
        models = self._models
        wish = Wish(turn.assignment.spec.model, turn.settings.model, bool(turn.row.task.depth or turn.row.via_peer))
        # A task that the policy refuses leaves nothing in the session.
        candidates(models.settings(), wish)
        await load("covey_node.agents.model.agent")
        from covey_node.agents.model.agent import Agent
        from covey_node.agents.model.chain import Chain
        from covey_node.agents.model.history import History

        history = await History.load(self._transcripts.of(turn), session_of(turn.row))
        chain = Chain(models.settings, models.keys, models.clock, wish, lambda: turn.left_s)
        async with contextlib.aclosing(chain):
            await Agent(turn, chain, history, self._tools(turn), models.keys).run()

    async def probe(self, turn: ActiveTurn) -> str:
        """Calls each model that the worker would use, for direct or for delegated work, as a turn would."""
        request = turn.instructions(), self._tools(turn), turn.settings.start_timeout_s
        wishes = [Wish(usual=turn.settings.model, delegated=delegated) for delegated in (False, True)]
        names = list(dict.fromkeys(name for wish in wishes for name in candidates(self._models.settings(), wish)))
        faults = await asyncio.gather(*(self._models.fault(name, *request) for name in names))
        seen = "; ".join(fault or f"the model {name} answers" for name, fault in zip(names, faults, strict=True))
        if any(faults):
            raise TurnFailed("model_error", seen)
        return seen

    async def trial(self, turn: ActiveTurn) -> None:
        """Direct and delegated work may have different chains, and the worker can work while either answers."""
        direct, delegated = (Wish(usual=turn.settings.model, delegated=each) for each in (False, True))
        try:
            await self._models.try_chain(direct)
        except CannotWork:
            models = self._models.settings()
            if set(candidates(models, delegated)) <= set(candidates(models, direct)):
                raise
            await self._models.try_chain(delegated)

    def _tools(self, turn: ActiveTurn) -> list[Tool]:
        from covey_node.agents.model.tools import WorkspaceTools

        every = WorkspaceTools(turn, self._models.keys).all()
        return [tool for tool in every if all(lets(turn, tool.name) for lets in self._filters)] + turn.tools()
