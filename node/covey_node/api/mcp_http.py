"""`/mcp`: the tool set over streamable HTTP."""

import logging
from typing import TypeVar

from aiohttp import web
from google.protobuf.message import Message

from covey.limits import MAX_REQUEST_BYTES
from covey_node.api.http.access import caller_of
from covey_node.api.http.asgi import Event, Receive, Send, serve_asgi
from covey_node.loading import load
from covey_node.operations.registry import Operations

M = TypeVar("M", bound=Message)

# The SDK logs a line for each request.
logging.getLogger("mcp").setLevel(logging.WARNING)


class McpDoor:
    """Keeps no MCP session: each request stands on its own token, and a restart loses nothing."""

    def __init__(self, operations: Operations) -> None:
        self._operations = operations

    def routes(self) -> list[web.RouteDef]:
        return [web.post(path, self._answer) for path in ("/mcp", "/mcp/")]

    async def _answer(self, posted: web.Request) -> web.StreamResponse:
        await load("covey_node.api.mcp_server")
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from covey_node.api.mcp_server import tool_server

        async def ask(method: str, request: Message, response: type[M]) -> M:
            return await self._operations.ask(caller_of(posted), method, request, response)

        async def application(scope: Event, receive: Receive, send: Send) -> None:
            manager = StreamableHTTPSessionManager(
                tool_server(ask), stateless=True, json_response=True, max_request_body_size=MAX_REQUEST_BYTES
            )
            async with manager.run():
                await manager.handle_request(scope, receive, send)

        return await serve_asgi(application, posted)
