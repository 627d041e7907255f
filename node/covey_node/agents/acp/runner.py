"""The `acp` runner: a turn is one process of the agent, in the session that it had before."""

import asyncio
import contextlib
import os
import sys
from functools import partial
from typing import Any

from covey.shortage import Resource, Shortage
from covey_node.agents.acp import choices, files
from covey_node.agents.acp.agent import TRIAL_PROMPT, Agent, started
from covey_node.agents.acp.calls import MESH_SERVER
from covey_node.agents.acp.faults import AGENT_ERROR, NOT_LOGGED_IN
from covey_node.agents.acp.files import Conversation
from covey_node.agents.acp.listening import Listener, Permits
from covey_node.agents.acp.prompting import GO_ON, converse, forget_answer, require_finished
from covey_node.agents.acp.renewing import fresh_logins
from covey_node.agents.results import ask_for_result
from covey_node.tasks.digest import clip
from covey_node.workers.turn import SESSION_LOST, ActiveTurn, CannotWork, TurnFailed

_LOST = "the agent's session was lost, and a new one began without its history"
_TELL_LOST = "From Covey: your earlier session was lost. Work that you do not remember may already have been done."
_TELL_REFUSED = (
    "From Covey: if a request stands unanswered above, your provider refused it and it is withdrawn. "
    "Do only what follows."
)
_CANNOT_GO_ON = "a usage limit or a lost login cut off work that may have acted, and its session cannot be loaded"
_TELL_CHANGED = "From Covey: these are your instructions and standing notes now. They replace any earlier ones."


async def run(turn: ActiveTurn, permits: Permits) -> None:
    try:
        await _run(turn, permits)
    finally:
        # The next `setup` in this session would find them.
        with contextlib.suppress(OSError):
            await asyncio.to_thread(files.put, turn.session_dir, dict.fromkeys(turn.settings.login))


async def _run(turn: ActiveTurn, permits: Permits) -> None:
    heard, logins, text = Listener(turn.output, permits), await fresh_logins(turn), turn.prompt
    while True:
        try:
            return await _take_turn(turn, logins, heard, text)
        except TurnFailed as failure:
            # A token may run out during a long turn, and the turn has no means to renew it.
            if failure.code not in (NOT_LOGGED_IN, AGENT_ERROR) or logins == (newer := await fresh_logins(turn)):
                if isinstance(failure, CannotWork) and _has_not_begun(heard):
                    turn.acted = False
                raise
        forget_answer(turn)
        logins, text = newer, f"{GO_ON}\n\nYou were asked:\n{turn.prompt}" if heard.actions else text


async def _take_turn(turn: ActiveTurn, logins: dict[str, bytes | None], heard: Listener, text: str) -> None:
    kept, why_lost = Conversation(turn.session_dir, turn.cwd), ""
    if session_id := kept.session_id():
        async with started(turn, logins, heard) as agent:
            if not (why_lost := await _load(agent, turn, session_id)):
                told = kept.was_told(_instructions(agent, turn))
                preface = [] if told else [_TELL_CHANGED, _instructions(agent, turn)]
                if turn.follows_a_setback:
                    text += f"\n\nYour task was:\n{turn.request}"
                return await _ask(agent, turn, kept, preface, text)
    if turn.follows_a_setback:
        raise TurnFailed(SESSION_LOST, f"{_CANNOT_GO_ON} ({clip(why_lost, 300) or 'it is gone'})")
    # A process that failed to load may hang, or replay late, so the new session gets a new one.
    async with started(turn, logins, heard) as agent:
        await agent.new_session(_mesh_tools(turn))
        preface = [_instructions(agent, turn)]
        if why_lost:
            await turn.output.note(f"{_LOST}: {clip(why_lost, 300)}")
            preface.append(_TELL_LOST)
        if turn.number > 1:
            preface.append(f"Your task was:\n{turn.request}")
        await asyncio.to_thread(kept.keep_session_id, agent.session_id)
        try:
            return await _ask(agent, turn, kept, preface, text)
        except CannotWork:
            if _has_not_begun(heard):
                kept.forget()
            raise


def _has_not_begun(heard: Listener) -> bool:
    return not (heard.actions or heard.has_written)


async def _ask(agent: Agent, turn: ActiveTurn, kept: Conversation, preface: list[str], text: str) -> None:
    if agent.doubt:
        await turn.output.note(agent.doubt)
    await choices.apply(agent, turn, kept)
    turn.acted, refused = True, kept.was_refused()
    try:
        await converse(agent, turn, "\n\n".join([*preface, *[_TELL_REFUSED] * refused, text]))
    except CannotWork:
        # The task may go to another worker, or be cancelled, and this agent must not then do it with the next.
        await asyncio.to_thread(kept.keep_refused, refused=_has_not_begun(agent.heard))
        raise
    if refused:
        await asyncio.to_thread(kept.keep_refused, refused=False)
    # Only now: a prompt that fails may be dropped from the session, and the instructions with it.
    if preface:
        await turn.outlasted(lambda: asyncio.to_thread(kept.keep_told, _instructions(agent, turn)))
    await ask_for_result(turn, partial(converse, agent, turn))


async def probe(turn: ActiveTurn) -> str:
    """Asks for one word. Agents open a session whatever their key is worth."""
    async with started(turn, await fresh_logins(turn)) as agent:
        await agent.new_session([])
        if agent.doubt:
            raise TurnFailed("cannot_start", agent.doubt)
        if turn.settings.model:
            await choices.choose(agent, choices.MODEL, turn.settings.model)
        require_finished(await agent.prompt(TRIAL_PROMPT, patient=False))
        if not agent.heard.has_spoken:
            raise TurnFailed(AGENT_ERROR, f"{agent.name} starts, but gave no answer to a prompt")
    memory = "" if agent.restores_by else "; it cannot load a session, so it forgets between turns"
    return f"{agent.name} starts and answers{memory}"


async def trial(turn: ActiveTurn) -> None:
    async with started(turn, await fresh_logins(turn)) as agent:
        await agent.new_session([])
        if turn.settings.model:
            await choices.choose(agent, choices.MODEL, turn.settings.model)
        # opencode tries for over a minute before it passes on that an account is empty.
        await agent.prompt(TRIAL_PROMPT)


async def _load(agent: Agent, turn: ActiveTurn, session_id: str) -> str:
    """Why the session is lost, or nothing if it is back."""
    if not agent.restores_by:
        return "the agent cannot load sessions"
    try:
        # Or else a load that hangs would use up every short turn, and the session would never be given up.
        with turn.clock_stopped():
            await agent.load_session(session_id, _mesh_tools(turn))
    except TurnFailed as failure:
        if isinstance(failure, CannotWork):
            raise  # The session will be there again when it can.
        if lacking := turn.host.shortages.look(*Resource):
            raise Shortage(lacking[0], failure.reason) from None
        return failure.reason
    return ""


def _instructions(agent: Agent, turn: ActiveTurn) -> str:
    return "\n\n".join([*agent.workspace_notes, turn.instructions()])


def _mesh_tools(turn: ActiveTurn) -> list[dict[str, Any]]:
    if turn.settings.tools == ():
        return []
    credential = {"name": "COVEY_CREDENTIAL", "value": turn.credential}
    # With -P and the node's own import path, no module in the workspace can stand in for one of Covey's.
    own_path = {"name": "PYTHONPATH", "value": os.environ.get("PYTHONPATH", "")}
    arguments = ["-P", "-m", "covey_node", "mcp"]
    return [{"name": MESH_SERVER, "command": sys.executable, "args": arguments, "env": [credential, own_path]}]
