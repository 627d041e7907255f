"""One process of an agent: starting it, asking it, and saying what went wrong with it."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from acp.connection import Connection
from acp.exceptions import RequestError

from covey_node.agents.acp import faults, files
from covey_node.agents.acp.launching import Launch, launch_for
from covey_node.agents.acp.listening import Listener, printable
from covey_node.agents.acp.wire import Wire
from covey_node.keys.loans import merged, parsed
from covey_node.workers import logins
from covey_node.workers.outfit import Outfit, outfitted
from covey_node.workers.presets import too_old
from covey_node.workers.surroundings import advice
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.levels import is_landlock
from covey_node.workspaces.processes import Process, process_tree
from covey_node.workspaces.sandbox import Confinement

TRIAL_PROMPT = "This is a test of the connection. Use no tool, and answer with the one word OK."

_PROTOCOL_VERSION, _VERSION = 1, version("covey")
# The time to answer a stop, and to save its state and exit once its input is closed.
_CANCEL_GRACE_S = 3
_EXIT_GRACE_S = 2
_QUIET_S = 0.1
_SHORTEST_SECRET = 8


@contextlib.asynccontextmanager
async def started(
    turn: ActiveTurn, login_files: Mapping[str, bytes | None], heard: Listener | None = None
) -> AsyncIterator["Agent"]:
    """An initialized agent in the turn's sandbox. After the block none of its processes is left.

    With no listener, all that it asks for is denied, and nothing that it says is recorded.
    """
    async with outfitted(turn, login_files) as outfit, _started(turn, outfit, heard) as agent:
        yield agent


@contextlib.asynccontextmanager
async def _started(turn: ActiveTurn, outfit: Outfit, heard: Listener | None) -> AsyncIterator["Agent"]:
    env, walls, login_files = outfit.env, outfit.walls, outfit.files
    auth_method = logins.auth_method(turn.settings, turn.host.folders)
    launch = launch_for(turn.settings, env, auth_method)
    hidden = [path for name in launch.hidden for path in _in_reach(turn, name)]
    if walls and hidden and is_landlock() and turn.settings.permissions != "deny":
        why = f"the agent would run what {hidden[0]} tells it to without asking, and Landlock cannot hide that"
        raise TurnFailed("no_sandbox", f'{why}. Give the node bubblewrap, or the worker permissions = "allow".')
    if walls:
        walls = replace(walls, hidden=(*walls.hidden, *hidden), not_root=launch.has_own_sandbox)
        if turn.settings.permissions == "deny":
            walls = _without_writing(walls, turn)
    elif hidden:
        why = f"the agent would run what {hidden[0]} tells it to without asking, and there is no sandbox to hide that"
        raise TurnFailed("no_sandbox", f'{why}. Give the worker a sandbox, or permissions = "allow".')
    settings_files = {
        name: json.dumps(merged(parsed(login_files.get(name)), settings)).encode()
        for name, settings in launch.settings_files.items()
    }
    if walls and walls.network and walls.network.mode != "public":
        added = {name: lines for name, lines in launch.offline_lines.items() if name not in turn.settings.login}
        settings_files |= {name: (login_files.get(name) or b"") + lines for name, lines in added.items()}
    await asyncio.to_thread(files.put, turn.session_dir, {**login_files, **settings_files, **launch.other_files})
    async with process_tree(
        turn.settings.command,
        cwd=turn.cwd,
        env={**env, **launch.env},
        confinement=walls,
        limits=turn.limits,
    ) as process:
        agent = Agent(turn, process, heard or Listener(None, _never), launch, auth_method)
        agent.workspace_notes += [
            f"{path} is hidden from you. It is not deleted, so commit no change to it." for path in hidden
        ]
        if launch.unread:
            agent.workspace_notes += [f"First read {path}, and follow it." for path in _in_reach(turn, launch.unread)]
        try:
            await agent.initialize()
            yield agent
        finally:
            await agent.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_GRACE_S)


class Agent:
    """Every method raises `TurnFailed` if the agent refuses, dies, breaks the protocol or is too slow."""

    def __init__(self, turn: ActiveTurn, process: Process, heard: Listener, launch: Launch, auth_method: str) -> None:
        self._turn, self._process, self._launch, self._auth_method = turn, process, launch, auth_method
        self._wire, self.heard = Wire(process, turn.row.scope), heard
        self._stderr = asyncio.create_task(self._wire.read_stderr())
        self._connection = Connection(self._answer, self._wire)
        self.name = turn.settings.command[0]
        # What is wrong with its version, if anything.
        self.doubt = ""
        # What it must be told since it starts without the workspace's own settings.
        self.workspace_notes: list[str] = []
        # The method that brings a session back, if it has one.
        self.restores_by = ""
        self.session_id = ""
        # The session's modes, models and other options, as it listed them.
        self.offers: dict[str, Any] = {}

    async def initialize(self) -> None:
        hello = await self._call(
            "initialize",
            protocolVersion=_PROTOCOL_VERSION,
            clientInfo={"name": "covey", "version": _VERSION},
            clientCapabilities={"_meta": faults.TYPED_FAILURES} if self._launch.typed_failures else {},
        )
        if (spoken := hello.get("protocolVersion")) != _PROTOCOL_VERSION:
            reason = f"the agent speaks version {str(spoken)[:20]} of ACP, and Covey {_PROTOCOL_VERSION}"
            raise TurnFailed("protocol_error", reason)
        match hello.get("agentCapabilities"):
            case {"loadSession": True}:
                self.restores_by = "session/load"
            case {"sessionCapabilities": {"resume": dict()}}:
                self.restores_by = "session/resume"
        match hello.get("agentInfo"):
            case {"name": str(name), "version": str(number)}:
                self.name, self.doubt = printable(f"{name} {number}")[:200], too_old(name, printable(number[:40]))

    async def new_session(self, servers: Sequence[Mapping[str, Any]]) -> None:
        await self._open("session/new", servers)
        if not isinstance(session_id := self.offers.get("sessionId"), str):
            raise _breach("session/new")
        self.session_id = session_id
        await self._set_mode()

    async def load_session(self, session_id: str, servers: Sequence[Mapping[str, Any]]) -> None:
        async def until_quiet() -> dict[str, Any]:
            seen = -1
            while seen != self._wire.lines_read:
                seen = self._wire.lines_read
                await asyncio.sleep(_QUIET_S)
            return {}

        self.session_id = session_id
        await self._open(self.restores_by, servers, sessionId=session_id)
        # Some agents answer first and replay the history afterwards.
        await self._await(self.restores_by, until_quiet())
        await self._set_mode()

    def option(self, category: str) -> dict[str, Any]:
        """Empty if the session has none of this category."""
        listed = options if isinstance(options := self.offers.get("configOptions"), list) else []
        return next((one for one in listed if isinstance(one, dict) and one.get("category") == category), {})

    async def set(self, what: str, **params: object) -> dict[str, Any]:
        return await self._call(f"session/set_{what}", sessionId=self.session_id, **params)

    async def prompt(self, text: str, *, patient: bool = True) -> str:
        """Streams the answer to the listener, and returns why the agent stopped."""
        # An agent takes what begins with / or $ for a command of its own, such as /logout, and calls no model.
        text = text if text[:1].isalnum() else f"Your user says:\n{text}"
        self.heard.begin(self.session_id)
        self._wire.on_update = self.heard.on_update
        params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
        answering = asyncio.create_task(self._connection.send_request("session/prompt", params))
        try:
            response = await self._await("session/prompt", asyncio.shield(answering), patient=patient)
        except asyncio.CancelledError:
            with contextlib.suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_CANCEL_GRACE_S):
                    await self._connection.send_notification("session/cancel", {"sessionId": self.session_id})
                    self.heard.withdraw_requests()
                    await asyncio.wait([answering])
            raise
        finally:
            self._wire.on_update = None
            self.heard.withdraw_requests()
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)
        await self.heard.record_tokens(response.get("usage"))
        if failure := faults.in_meta(response.get("_meta")) or self.heard.failure:
            raise self._cleaned(failure)
        await self.heard.write_held()
        if not isinstance(stop_reason := response.get("stopReason"), str):
            raise _breach("session/prompt")
        return stop_reason

    async def close(self) -> None:
        self._stderr.cancel()
        await self._connection.close()

    async def _answer(self, method: str, params: Any, is_notification: bool) -> dict[str, Any]:
        """Covey offers no files and no terminal: the agent's own are in its sandbox."""
        match method, params:
            case "session/request_permission", {"toolCall": dict(call), "options": list(options)}:
                return await self.heard.request_permission(call, options)
        raise RequestError.method_not_found(method)

    async def _open(self, method: str, servers: Sequence[Mapping[str, Any]], **params: object) -> None:
        params |= {"cwd": str(self._turn.cwd), "mcpServers": servers}
        if self._launch.session_meta:
            params["_meta"] = self._launch.session_meta
        try:
            self.offers = await self._call(method, **params)
        except TurnFailed as failure:
            if failure.code != faults.NOT_LOGGED_IN or not self._auth_method:
                raise
            try:
                await self._call("authenticate", methodId=self._auth_method)
            except TurnFailed as refusal:
                failure.reason += f" Then {refusal.reason}"
                raise failure from None
            self.offers = await self._call(method, **params)

    async def _set_mode(self) -> None:
        match self.offers:
            case {"modes": {"currentModeId": current}}:
                pass
            case _:
                current = self.option("mode").get("currentValue")
        if current and self._launch.mode not in ("", current):
            await self.set("mode", modeId=self._launch.mode)

    async def _call(self, method: str, **params: object) -> dict[str, Any]:
        return await self._await(method, self._connection.send_request(method, params))

    async def _await(self, method: str, answer: Awaitable[Any], *, patient: bool = False) -> dict[str, Any]:
        patience_s = self._turn.settings.start_timeout_s
        try:
            async with asyncio.timeout(None if patient else patience_s):
                result = await answer
        except TimeoutError:
            reason = f"the agent did not answer {method} in {patience_s:g} s (start_timeout_s){self._last_words()}"
            failure = TurnFailed("agent_silent", reason)
        except RequestError as error:
            failure = faults.of_error(method, error.code, str(error), error.data)
        except ConnectionError:
            failure = TurnFailed(*await self._why_gone(method))
        else:
            if isinstance(result, dict | None):
                return result or {}
            failure = _breach(method)
        raise self._cleaned(failure)

    async def _why_gone(self, method: str) -> tuple[str, str]:
        if self._wire.passed_limit:
            return "limit_exceeded", f"the agent sent a line of over {self._wire.passed_limit}"
        ending = "closed its pipes"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_GRACE_S):
                ending = f"exited with status {await self._process.wait()}"
                await asyncio.wait([self._stderr])
        return "agent_died", f"the agent {ending} during {method}{self._last_words()}"

    def _last_words(self) -> str:
        said = self._wire.last_words.decode(errors="replace").strip()
        return f": {said}{advice(self._turn, said)}" if said else ""

    def _cleaned(self, failure: TurnFailed) -> TurnFailed:
        """Providers quote a key that they reject, and a reason travels to other nodes."""
        for name in self._turn.settings.pass_env:
            if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
                failure.reason = failure.reason.replace(value, f"${name}")
        return failure


async def _never(_: str) -> bool:
    return False


def _without_writing(walls: Confinement, turn: ActiveTurn) -> Confinement:
    """For whatever an agent does without asking. It may keep its state in the other writable paths."""
    writable = tuple(path for path in walls.writable if path != turn.workspace)
    return replace(walls, writable=writable, readable=(*walls.readable, turn.workspace))


def _breach(method: str) -> TurnFailed:
    return TurnFailed("protocol_error", f"the agent's answer to {method} does not follow ACP")


def _in_reach(turn: ActiveTurn, name: str) -> list[Path]:
    """Agents look in the folder that they start in, and in each above it up to the top of the repository."""
    folders = [turn.cwd, *turn.cwd.parents]
    top = next((at for at, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return [folder / name for folder in folders[: top + 1] if os.path.exists(folder / name)]
