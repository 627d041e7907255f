"""The `a2a` runner: a turn is one message to a remote agent, in the context that its session has there."""

import asyncio
import contextlib

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import TaskNotFoundError, UnsupportedOperationError

from covey.ids import new_id
from covey_node.agents.a2a.connecting import Remote, connected
from covey_node.agents.a2a.exchange import Exchange
from covey_node.agents.a2a.parts import as_text
from covey_node.tasks.digest import ReportReader
from covey_node.workers.turn import ActiveTurn, TurnFailed

# Twice this is within the time that a stopped turn gets to end.
_CANCEL_STEP_S = 2
_UNCONFIRMED = "the remote agent did not confirm the cancel, and may still be working"
_FAILURES = {
    a2a.TASK_STATE_FAILED: ("agent_failed", "the agent's task failed"),
    a2a.TASK_STATE_REJECTED: ("agent_rejected", "the agent rejected the task"),
    a2a.TASK_STATE_CANCELED: ("agent_cancelled", "the task was cancelled at the agent"),
}


async def run(turn: ActiveTurn) -> None:
    async with connected(turn) as remote:
        exchange = Exchange(turn, remote)
        talking = asyncio.create_task(exchange.run())
        try:
            # A stop must not cut the call before the agent has named the task to cancel.
            await asyncio.shield(talking)
        except asyncio.CancelledError:
            unsent = exchange.patience.waiting and not exchange.heard.is_set()
            if not (unsent or await _cancel(exchange, remote)):
                await turn.output.update(lambda task: task.notices.append(_UNCONFIRMED))
            raise
        finally:
            talking.cancel()
            await asyncio.gather(talking, return_exceptions=True)
            await exchange.transcript.flush()
        await _conclude(turn, exchange, remote)


async def probe(turn: ActiveTurn) -> str:
    """Asks for a task that cannot exist, which tries the address and the token and starts no work."""
    async with connected(turn) as remote:
        name = remote.quote(remote.card.name or "the agent")
        if obstacle := _obstacle(remote.card):
            raise TurnFailed("cannot_start", f"{name} {remote.quote(obstacle)}")
        # An agent that answers only with messages keeps no tasks. The token was taken all the same.
        expected = (TaskNotFoundError, UnsupportedOperationError)
        try:
            with contextlib.suppress(*expected):
                await remote.client.get_task(a2a.GetTaskRequest(id=f"covey-doctor-{new_id()}"))
        except Exception as error:
            why = remote.explain(error)
            raise TurnFailed("cannot_start", f"{name} has a card, but a call failed: {why}") from None
        return f"{name} has a card and takes calls" + (
            "" if remote.card.capabilities.streaming else "; it cannot stream"
        )


def _obstacle(card: a2a.AgentCard) -> str:
    if required := [extension.uri for extension in card.capabilities.extensions if extension.required]:
        return f"requires the extension {required[0]}, which Covey does not speak"
    modes = [*card.default_input_modes, *(mode for skill in card.skills for mode in skill.input_modes)]
    if modes and not any(mode.lower().startswith(("text", "*")) for mode in modes):
        return f"takes no text, only {', '.join(dict.fromkeys(modes))}"
    return ""


async def _cancel(exchange: Exchange, remote: Remote) -> bool:
    """Whether the remote task is known to have ended."""
    with contextlib.suppress(Exception):
        await asyncio.wait_for(exchange.heard.wait(), _CANCEL_STEP_S)
        if exchange.task_id and exchange.state not in TERMINAL_TASK_STATES:
            cancelling = remote.client.cancel_task(a2a.CancelTaskRequest(id=exchange.task_id))
            if (await asyncio.wait_for(cancelling, _CANCEL_STEP_S)).status.state in TERMINAL_TASK_STATES:
                return True
    return exchange.state in TERMINAL_TASK_STATES


async def _conclude(turn: ActiveTurn, exchange: Exchange, remote: Remote) -> None:
    transcript, said = exchange.transcript, as_text(exchange.said)
    for message in exchange.messages:
        await transcript.say(message)
    await transcript.flush()
    if exchange.state in _FAILURES:
        code, reason = _FAILURES[exchange.state]
        raise TurnFailed(code, f"{reason}: {remote.quote(said)}" if said else reason)
    if exchange.state in INTERRUPTED_TASK_STATES:
        needs = "input" if exchange.state == a2a.TASK_STATE_INPUT_REQUIRED else "authorization"
        # A reader of its own, so that nothing the agent wrote, such as an open code fence, can hide the outcome.
        turn.output.reader = ReportReader()
        question = f": {remote.quote(said)}" if said else "."
        await turn.write(
            f"\n\nRESULT: blocked\nSUMMARY: The agent needs {needs}{question}\nNEXT: Answer with a follow-up.\n"
        )
