"""Gives an agent the model and the effort that a task asks for, and its usual ones back when a task asks for none."""

import asyncio
import contextlib

from covey.v1.task_pb2 import Task
from covey_node.agents.acp.agent import Agent
from covey_node.agents.acp.faults import AGENT_ERROR
from covey_node.agents.acp.files import Conversation
from covey_node.workers.turn import ActiveTurn, CannotWork, TurnFailed

MODEL, EFFORT = "model", "thought_level"

_MOST_NAMED = 30


def model_for(turn: ActiveTurn) -> str:
    return turn.assignment.spec.model or turn.settings.model


async def apply(agent: Agent, turn: ActiveTurn, kept: Conversation) -> None:
    spec, usual = turn.assignment.spec, kept.usual_choices()
    # The model comes first, since it decides which efforts there are.
    for category, wanted in ((MODEL, model_for(turn)), (EFFORT, spec.reasoning_effort.lower())):
        if wanted and category not in usual and (current := _current(agent, category)):
            usual[category] = current
            await asyncio.to_thread(kept.keep_usual_choices, usual)
        if wanted and category == EFFORT and not agent.option(EFFORT):
            await turn.output.note(f"the agent has no choice of effort for its model, so {wanted!r} was not set")
        elif wanted:
            await choose(agent, category, wanted)
        elif category in usual:
            with contextlib.suppress(TurnFailed):
                await choose(agent, category, usual[category])

    def record(task: Task) -> None:
        task.usage.model = _current(agent, MODEL)[:200].encode(errors="replace").decode()

    await turn.output.update(record)


async def choose(agent: Agent, category: str, value: str) -> None:
    """Agents take more names than they list, so the agent itself is the judge."""
    if _current(agent, category) == value:
        return
    try:
        if option := agent.option(category):
            agent.offers |= await agent.set("config_option", configId=option.get("id"), value=value)
        elif category == MODEL and isinstance(models := agent.offers.get("models"), dict):
            await agent.set("model", modelId=value)
            models["currentModelId"] = value
        else:
            raise TurnFailed(AGENT_ERROR, "it offers no choice")
    except TurnFailed as failure:
        if failure.code != AGENT_ERROR or isinstance(failure, CannotWork):
            raise
        offered = ", ".join(_values(agent.option(category).get("options"))[:_MOST_NAMED])
        reason = f"the agent does not take the {'model' if category == MODEL else 'effort'} {value!r}"
        raise TurnFailed(
            "invalid_argument", f"{reason}; {f'it has {offered}' if offered else failure.reason}"
        ) from None


def _current(agent: Agent, category: str) -> str:
    match agent.option(category), agent.offers:
        case {"currentValue": str(value)}, _:
            return value
        case _, {"models": {"currentModelId": str(value)}} if category == MODEL:
            return value
    return ""


def _values(options: object) -> list[str]:
    """Options may come in groups."""
    listed = [option for option in options if isinstance(option, dict)] if isinstance(options, list) else []
    return [value for o in listed for value in ([str(o["value"])] if "value" in o else _values(o.get("options")))]
