"""Sees a prompt through to the agent's own answer: past a busy provider, a denial, and a missing result."""

import asyncio

from covey_node.agents import PROVIDER_BACKOFF
from covey_node.agents.acp.agent import Agent
from covey_node.agents.acp.faults import PassingFault
from covey_node.tasks.digest import ReportReader, clip
from covey_node.workers.turn import ActiveTurn, TurnFailed

MAX_DENIED_PROMPTS = 20
GO_ON = (
    "From Covey: your provider failed, which cut your work off. What you did before that has taken effect, so do not "
    "repeat it. Go on from where you were."
)
AFTER_DENIAL = (
    "From Covey: permission for that was denied, so it was not done. Do not try the same in another way. Go on with "
    "what you can do without it, or report that you are blocked."
)
_UNFINISHED = {
    "max_tokens": "the agent reached its limit of tokens",
    "max_turn_requests": "the agent reached its limit of model calls",
    "refusal": "the agent refused to go on",
    "cancelled": "the agent gave up the prompt, though no one had stopped it",
}


async def converse(agent: Agent, turn: ActiveTurn, text: str) -> None:
    for _ in range(MAX_DENIED_PROMPTS):
        stop_reason = await _past_faults(agent, turn, text)
        # Codex and opencode end their turn at a denial, where the model might have gone on.
        if not (agent.heard.silenced_by_denial and stop_reason in ("end_turn", "cancelled")):
            return require_finished(stop_reason)
        text = AFTER_DENIAL
    raise TurnFailed("limit_exceeded", f"the agent stopped at a denial {MAX_DENIED_PROMPTS} times (max_denied_prompts)")


def require_finished(stop_reason: str) -> None:
    if stop_reason in _UNFINISHED:
        raise TurnFailed(f"agent_{stop_reason}", _UNFINISHED[stop_reason])
    if stop_reason != "end_turn":
        raise TurnFailed("protocol_error", f"the agent stopped for a reason that ACP lacks: {clip(stop_reason, 80)}")


def forget_answer(turn: ActiveTurn) -> None:
    """The words stay in the report, but an error's text is no summary, and a result before it no longer holds."""
    turn.output.reader = ReportReader()


async def _past_faults(agent: Agent, turn: ActiveTurn, text: str) -> str:
    retries_made = 0
    while True:
        actions_before = agent.heard.actions
        try:
            return await agent.prompt(text)
        except PassingFault as fault:
            forget_answer(turn)
            if agent.heard.actions > actions_before:
                text, retries_made = GO_ON, 0
            if (delay_s := PROVIDER_BACKOFF.delay_s(retries_made)) >= turn.left_s:
                raise TurnFailed(fault.code, f"it lasted for all of the turn's time: {fault.reason}") from None
            await turn.output.note(f"its provider failed, and was tried again: {clip(fault.reason, 300)}", most=1)
        await asyncio.sleep(delay_s)
        retries_made += 1
