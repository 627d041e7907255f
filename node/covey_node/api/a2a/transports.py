"""Puts the SDK's three transports in front of the one handler."""

import logging
from collections.abc import Callable
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import GrpcHandler, GrpcServerCallContextBuilder
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import ServerCallContextBuilder
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.routing import Mount

from covey_node.api.a2a.asking import Asker
from covey_node.api.a2a.cards import JSONRPC_PATH, REST_PATH, Cards
from covey_node.api.a2a.door import headers_of
from covey_node.api.a2a.handler import ASKER, REFUSAL, Handler
from covey_node.api.a2a.refusals import Refused, wrong_content_type
from covey_node.api.grpc_common import Context, refuse
from covey_node.api.http.asgi import Event, Receive, Send
from covey_node.operations.registry import Operations
from covey_node.users.tokens import Tokens

# The SDK logs a client's bad request as an error, and quotes it. The handler logs the node's own faults.
logging.getLogger("a2a").setLevel(logging.CRITICAL)

_CALL = "covey_call"
_METHODS = a2a.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


class _FromHttp(ServerCallContextBuilder):
    def __init__(self, operations: Operations, tokens: Tokens) -> None:
        self._operations, self._tokens = operations, tokens

    def build(self, request: Request) -> ServerCallContext:
        headers = {"a2a-version": request.query_params.get("A2A-Version", "")} | dict(request.headers)
        asker = Asker(self._operations, self._tokens, headers, request.scope["covey_origin"])
        # The SDK reads the protocol's version from the headers.
        context: ServerCallContext = request.scope[_CALL]
        context.state.update({ASKER: asker, "headers": headers})
        return context


class _FromGrpc(GrpcServerCallContextBuilder):
    def __init__(self, operations: Operations, tokens: Tokens) -> None:
        self._operations, self._tokens = operations, tokens

    def build(self, context: Context) -> ServerCallContext:
        return ServerCallContext(state={ASKER: Asker(self._operations, self._tokens, headers_of(context))})


class _Grpc(GrpcHandler):
    async def abort_context(self, error: A2AError, context: Context) -> None:
        if isinstance(error, Refused):
            await refuse(context, error.cause)
        await super().abort_context(error, context)


class Transports:
    def __init__(self, operations: Operations, tokens: Tokens, cards: Cards) -> None:
        self._operations, self._tokens, self._cards = operations, tokens, cards
        handler, from_http = Handler(cards), _FromHttp(operations, tokens)
        self._grpc = _Grpc(handler, _FromGrpc(operations, tokens))
        self._routes = Starlette(
            routes=[
                *create_jsonrpc_routes(handler, JSONRPC_PATH, from_http),
                *create_jsonrpc_routes(handler, f"{JSONRPC_PATH}/", from_http),
                Mount(REST_PATH, routes=create_rest_routes(handler, from_http)),
            ]
        )

    async def application(self, scope: Event, receive: Receive, send: Send) -> None:
        """The SDK's routes, but for the answers for which it has no status."""
        declared, jsonrpc = Headers(scope=scope).get("content-type", ""), not scope["path"].startswith(REST_PATH)
        if scope["method"] == "POST" and (wrong := wrong_content_type(declared, jsonrpc=jsonrpc)):
            return await wrong(scope, receive, send)
        call, replaced = ServerCallContext(), False

        async def send_or_replace(event: Event) -> None:
            nonlocal replaced
            if event["type"] == "http.response.start" and isinstance(refusal := call.state.get(REFUSAL), Refused):
                replaced = True
                await refusal.response(call.state)(scope, receive, send)
            elif not replaced:
                await send(event)

        return await self._routes({**scope, _CALL: call}, receive, send_or_replace)

    def grpc_method(self, name: str) -> tuple[Callable[..., Any], type[Message]] | None:
        """What serves it, and the type of its request."""
        if name not in _METHODS:
            return None
        return getattr(self._grpc, name), getattr(a2a, _METHODS[name].input_type.name)

    async def card_json(self, authorization: str, origin: str, worker: str) -> dict[str, Any]:
        if not authorization:
            return MessageToDict(self._cards.public(origin, worker))
        asker = Asker(self._operations, self._tokens, {"authorization": authorization}, origin)
        return MessageToDict(await self._cards.extended(asker, worker))
