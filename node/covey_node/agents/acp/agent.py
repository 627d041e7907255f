"""One process of an agent: starting it, asking it, and saying what went wrong with it."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import TypeVar, cast

import acp
from acp import schema
from pydantic import ValidationError

from covey_node.agents.acp import files
from covey_node.agents.acp.listening import Listener, Permits, printable
from covey_node.agents.acp.wire import MAX_LINE_BYTES, Wire
from covey_node.workers.surroundings import confinement, environment
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.processes import Process, process_tree

T = TypeVar("T")

NOT_LOGGED_IN = "not_logged_in"
_AUTH_REQUIRED = -32000
# The time to answer a stop, and to save its state and exit once its input is closed.
_CANCEL_GRACE_S = 3
_EXIT_GRACE_S = 2
_QUIET_S = 0.1
_SHORTEST_SECRET = 8


@contextlib.asynccontextmanager
async def started(turn: ActiveTurn, permits: Permits) -> AsyncIterator["Agent"]:
    """An initialized agent in the turn's sandbox. After the block none of its processes is left."""
    logins = {name: turn.host.folders.path(source) for name, source in turn.settings.login.items()}
    await asyncio.to_thread(files.copy_logins, turn.session_dir, logins)
    async with process_tree(
        turn.settings.command,
        cwd=turn.cwd,
        env=environment(turn),
        confinement=confinement(turn),
        line_limit_bytes=MAX_LINE_BYTES,
    ) as process:
        agent = Agent(turn, process, permits)
        try:
            await agent.initialize()
            yield agent
        finally:
            await agent.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_GRACE_S)


class Agent:
    """Every method raises `TurnFailed` if the agent refuses, dies, breaks the protocol or is too slow."""

    def __init__(self, turn: ActiveTurn, process: Process, permits: Permits) -> None:
        self._turn, self._process = turn, process
        self._wire, self._listener = Wire(process), Listener(turn, permits)
        self._stderr = asyncio.create_task(self._wire.read_stderr())
        self._connection = acp.connect_to_agent(cast(acp.Client, self._listener), self._wire)
        self.name = turn.settings.command[0]
        # The method that brings a session back, if it has one.
        self.restores_by = ""

    async def initialize(self) -> None:
        covey = schema.Implementation(name="covey", version=version("covey"))
        hello = await self._call(
            "initialize", lambda: self._connection.initialize(acp.PROTOCOL_VERSION, client_info=covey)
        )
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            reason = f"the agent speaks version {hello.protocol_version} of ACP, and Covey {acp.PROTOCOL_VERSION}"
            raise TurnFailed("protocol_error", reason)
        can = hello.agent_capabilities
        if can and can.load_session:
            self.restores_by = "session/load"
        elif can and can.session_capabilities and can.session_capabilities.resume is not None:
            self.restores_by = "session/resume"
        if hello.agent_info:
            self.name = printable(f"{hello.agent_info.name} {hello.agent_info.version}")[:200]

    async def new_session(self, servers: Sequence[schema.McpServerStdio]) -> str:
        cwd = str(self._turn.cwd)
        session = await self._call_logged_in(
            "session/new", lambda: self._connection.new_session(cwd=cwd, mcp_servers=[*servers])
        )
        return session.session_id

    async def load_session(self, session_id: str, servers: Sequence[schema.McpServerStdio]) -> None:
        async def load() -> None:
            connection, cwd = self._connection, str(self._turn.cwd)
            restore = connection.load_session if self.restores_by == "session/load" else connection.resume_session
            await restore(cwd=cwd, session_id=session_id, mcp_servers=[*servers])
            # Some agents answer first and replay the history afterwards.
            seen = -1
            while seen != self._wire.lines_read:
                seen = self._wire.lines_read
                await asyncio.sleep(_QUIET_S)

        await self._call_logged_in(self.restores_by, load)

    async def prompt(self, session_id: str, text: str) -> str:
        """Streams the answer into the report, and returns why the agent stopped."""
        self._listener.begin(session_id)
        self._wire.on_update = self._listener.on_update
        block = schema.TextContentBlock(type="text", text=text)
        answering = asyncio.create_task(self._connection.prompt(session_id=session_id, prompt=[block]))
        try:
            response = await self._call("session/prompt", lambda: asyncio.shield(answering), patient=True)
        except asyncio.CancelledError:
            with contextlib.suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_CANCEL_GRACE_S):
                    await self._connection.cancel(session_id=session_id)
                    self._listener.withdraw_requests()
                    await asyncio.wait([answering])
            raise
        finally:
            self._wire.on_update = None
            self._listener.withdraw_requests()
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)
        if response.usage:
            await self._listener.record_tokens(response.usage)
        return response.stop_reason

    async def close(self) -> None:
        self._stderr.cancel()
        await self._connection.close()

    async def _call_logged_in(self, method: str, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._call(method, request)
        except TurnFailed as failure:
            if failure.code != NOT_LOGGED_IN or not (way := self._turn.settings.auth_method):
                raise
            try:
                await self._call("authenticate", lambda: self._connection.authenticate(method_id=way))
            except TurnFailed as refusal:
                raise TurnFailed(NOT_LOGGED_IN, f"{failure.reason} Then {refusal.reason}") from None
        return await self._call(method, request)

    async def _call(self, method: str, request: Callable[[], Awaitable[T]], *, patient: bool = False) -> T:
        patience_s = self._turn.settings.start_timeout_s
        try:
            async with asyncio.timeout(None if patient else patience_s):
                return await request()
        except TimeoutError:
            code, reason = "agent_silent", f"the agent did not answer {method} in {patience_s:g} s (start_timeout_s)"
            reason += self._last_words()
        except acp.RequestError as error:
            said = f"{error} {json.dumps(error.data, ensure_ascii=False)}" if error.data else str(error)
            code, reason = "agent_error", f"the agent refused {method}: {said}"
            if error.code == _AUTH_REQUIRED:
                code = NOT_LOGGED_IN
                reason = f"the agent is not logged in ({said}). Log in on its node, or name its key in pass_env."
        except ValidationError:
            code, reason = "protocol_error", f"the agent's answer to {method} does not follow ACP"
        except ConnectionError:
            code, reason = await self._why_gone(method)
        raise TurnFailed(code, self._without_secrets(printable(reason)))

    async def _why_gone(self, method: str) -> tuple[str, str]:
        if self._wire.line_too_long:
            return "limit_exceeded", f"the agent sent a line of over {MAX_LINE_BYTES >> 20} MiB (max_line_bytes)"
        ending = "closed its pipes"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_GRACE_S):
                ending = f"exited with status {await self._process.wait()}"
                await asyncio.wait([self._stderr])
        return "agent_died", f"the agent {ending} during {method}{self._last_words()}"

    def _last_words(self) -> str:
        said = self._wire.last_words.decode(errors="replace").strip()
        return f": {said}" if said else ""

    def _without_secrets(self, text: str) -> str:
        """Providers quote a key that they reject, and a reason travels to other nodes."""
        for name in self._turn.settings.pass_env:
            if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
                text = text.replace(value, f"${name}")
        return text
