"""The `acp` runner: a turn is one prompt to one process of the agent, in the session that it had before."""

import asyncio
import sys

from acp import schema

from covey.v1.task_pb2 import Task
from covey_node.agents.acp.agent import NOT_LOGGED_IN, Agent, started
from covey_node.agents.acp.files import Conversation
from covey_node.agents.acp.listening import Permits
from covey_node.tasks.digest import clip
from covey_node.workers.turn import ActiveTurn, TurnFailed

_LOST = "the agent's session was lost, and a new one began without its history"
_TELL_LOST = "From Covey: your earlier session was lost. Work that you do not remember may already have been done."
_TELL_CHANGED = "From Covey: these are your instructions and standing notes now. They replace any earlier ones."
_UNFINISHED = {
    "max_tokens": "the agent reached its limit of tokens",
    "max_turn_requests": "the agent reached its limit of model calls",
    "refusal": "the agent refused to go on",
    "cancelled": "the agent gave up the prompt, though no one had stopped it",
}


async def run(turn: ActiveTurn, permits: Permits) -> None:
    kept, instructions, why_lost = Conversation(turn.session_dir, turn.cwd), turn.instructions(), ""

    async def prompt(agent: Agent, session_id: str, *preface: str) -> None:
        stop_reason = await agent.prompt(session_id, "\n\n".join([*preface, turn.prompt]))
        # A refused prompt is dropped from the session, and the instructions with it.
        if preface and stop_reason != "refusal":
            await asyncio.to_thread(kept.keep_told, instructions)
        if stop_reason in _UNFINISHED:
            raise TurnFailed(f"agent_{stop_reason}", _UNFINISHED[stop_reason])

    if session_id := kept.session_id():
        async with started(turn, permits) as agent:
            if not (why_lost := await _load(agent, turn, session_id)):
                await prompt(agent, session_id, *([] if kept.was_told(instructions) else [_TELL_CHANGED, instructions]))
                return
    # A process that failed to load may hang, or replay late, so the new session gets a new one.
    async with started(turn, permits) as agent:
        session_id = await agent.new_session(_mesh_tools(turn))
        preface = [instructions]
        if why_lost:
            await turn.output.update(lambda task: _note(task, f"{_LOST}: {clip(why_lost, 300)}"))
            preface.append(_TELL_LOST)
        if turn.number > 1:
            preface.append(f"Your task was:\n{turn.request}")
        await asyncio.to_thread(kept.keep_session_id, session_id)
        await prompt(agent, session_id, *preface)


async def probe(turn: ActiveTurn) -> str:
    """Opens a session and sends no prompt, so it costs no tokens."""

    async def never(_: str) -> bool:
        return False

    async with started(turn, never) as agent:
        await agent.new_session([])
    memory = "" if agent.restores_by else "; it cannot load one, so it forgets between turns"
    return f"{agent.name} starts and opens a session{memory}"


async def _load(agent: Agent, turn: ActiveTurn, session_id: str) -> str:
    """Why the session is lost, or nothing if it is back."""
    if not agent.restores_by:
        return "the agent cannot load sessions"
    try:
        # Or else a load that hangs would use up every short turn, and the session would never be given up.
        with turn.clock_stopped():
            await agent.load_session(session_id, _mesh_tools(turn))
    except TurnFailed as failure:
        if failure.code == NOT_LOGGED_IN:
            raise  # The session will be there again after a login.
        return failure.reason
    return ""


def _mesh_tools(turn: ActiveTurn) -> list[schema.McpServerStdio]:
    if turn.settings.tools == ():
        return []
    credential = schema.EnvVariable(name="COVEY_CREDENTIAL", value=turn.credential)
    # With -P, a module in the workspace cannot stand in for one of Covey's.
    arguments = ["-P", "-m", "covey_node", "mcp"]
    return [schema.McpServerStdio(name="covey", command=sys.executable, args=arguments, env=[credential])]


def _note(task: Task, notice: str) -> None:
    if notice not in task.notices:
        task.notices.append(notice)
