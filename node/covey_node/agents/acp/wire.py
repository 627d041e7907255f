"""Carries messages between the SDK and an agent's pipes.

The SDK's own transport takes a line of any length, and gives each update a task of its own. This one has
a limit, and hands updates over in order and no faster than they are stored.
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from covey_node.json_values import MAX_VALUES, has_too_many
from covey_node.workspaces.processes import Process

_MAX_LINE_BYTES = 16 * 1024 * 1024
_LAST_WORDS_BYTES = 1200


class Wire:
    def __init__(self, process: Process, user: str) -> None:
        self._process, self._user = process, user
        # While it is None updates are dropped, which keeps replayed history out of the report.
        self.on_update: Callable[[object, dict[str, Any]], Awaitable[None]] | None = None
        self.lines_read = 0
        # The limit that a line has passed, in words.
        self.passed_limit = ""
        # The end of all that it printed besides messages.
        self.last_words = b""

    async def send(self, message: dict[str, Any]) -> None:
        if self._process.stdin.is_closing():
            raise ConnectionError("the agent's standard input is closed")
        self._process.stdin.write(json.dumps(message, default=str).encode() + b"\n")
        await self._process.stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        while line := await self._read_line():
            if not (message := _decoded(line)):
                self._keep(line)
            elif "id" in message or message.get("method") == "$/cancel_request":
                if "method" in message:
                    # An agent that asks and never reads must not pile up answers.
                    with contextlib.suppress(ConnectionError):
                        await self._process.stdin.drain()
                return message
            elif self.on_update:
                match message:
                    case {"method": "session/update", "params": {"sessionId": session_id, "update": dict(update)}}:
                        await self.on_update(session_id, update)
        return None

    async def close(self) -> None:
        self._process.stdin.close()

    async def read_stderr(self) -> None:
        while data := await self._process.stderr.read(65536):
            self._keep(data)

    async def _read_line(self) -> bytes:
        # A full buffer gives line after line without a pause, and the node has other work.
        await asyncio.sleep(0)
        # The stream's own limit stays small, since it reads twice that far ahead of an agent's short lines too.
        stream, pieces, size_bytes, whole = self._process.stdout, list[bytes](), 0, False
        while not whole:
            try:
                piece, whole = await stream.readuntil(), True
            except asyncio.LimitOverrunError as overrun:
                piece = await stream.readexactly(overrun.consumed)
            except asyncio.IncompleteReadError as ending:
                piece, whole = ending.partial, True
            pieces.append(piece)
            if (size_bytes := size_bytes + len(piece)) > _MAX_LINE_BYTES + len(b"\n"):
                self.passed_limit = f"{_MAX_LINE_BYTES >> 20} MiB (max_line_bytes)"
                return b""
        line = b"".join(pieces)
        if line.lstrip().startswith((b"{", b"[")) and await has_too_many(self._user, line):
            self.passed_limit = f"{MAX_VALUES:,} JSON values (max_json_values)"
            return b""
        self.lines_read += 1
        return line

    def _keep(self, data: bytes) -> None:
        self.last_words = (self.last_words + data[-_LAST_WORDS_BYTES:])[-_LAST_WORDS_BYTES:]


def _decoded(line: bytes) -> dict[str, Any] | None:
    """None for what is no JSON-RPC message, such as a banner."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(message, dict) and "jsonrpc" in message):
        return None
    well_formed = isinstance(message.get("method", ""), str) and isinstance(message.get("error") or {}, dict)
    return message if well_formed else None
