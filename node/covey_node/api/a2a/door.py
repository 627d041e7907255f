"""Loads the SDK when the first A2A call comes, and takes such calls on the clients' gRPC port."""

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.message import DecodeError, Message

from covey.errors import CoveyError, InvalidArgument, LimitExceeded
from covey.limits import MAX_REQUEST_BYTES
from covey_node.api.grpc_common import Context, refuse
from covey_node.loading import load
from covey_node.membership.reach import Reach
from covey_node.operations.registry import Operations
from covey_node.users.tokens import Tokens

if TYPE_CHECKING:
    from covey_node.api.a2a.transports import Transports

_SERVICE = "/lf.a2a.v1.A2AService/"
_STREAMS = ("SendStreamingMessage", "SubscribeToTask")


class A2aDoor(grpc.GenericRpcHandler):
    def __init__(
        self, node: str, operations: Operations, tokens: Tokens, reach: Reach, http_url: Callable[[], str]
    ) -> None:
        self._node, self._operations, self._tokens = node, operations, tokens
        self._reach, self._http_url = reach, http_url
        self._transports: Transports | None = None

    async def loaded(self) -> "Transports":
        await load("covey_node.api.a2a.transports")
        from covey_node.api.a2a.cards import Cards
        from covey_node.api.a2a.transports import Transports

        self._transports = self._transports or Transports(
            self._operations, self._tokens, Cards(self._node, self._reach, self._http_url)
        )
        return self._transports

    def add_to(self, server: grpc.aio.Server) -> None:
        server.add_generic_rpc_handlers([self])

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if not handler_call_details.method.startswith(_SERVICE):
            return None
        method = handler_call_details.method.removeprefix(_SERVICE)

        async def unary(request: bytes, context: Context) -> bytes:
            serve, message = await self._admit(method, request, context)
            answer: Message = await serve(message, context)
            return answer.SerializeToString()

        async def stream(request: bytes, context: Context) -> AsyncIterator[bytes]:
            serve, message = await self._admit(method, request, context)
            async for event in serve(message, context):
                yield event.SerializeToString()

        if method in _STREAMS:
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)

    async def _admit(self, method: str, request: bytes, context: Context) -> tuple[Callable[..., Any], Message]:
        try:
            self._reach.api.admit(context, self._tokens.bearer(headers_of(context).get("authorization", "")).scope)
            if len(request) > MAX_REQUEST_BYTES:
                raise LimitExceeded("a request may have 16 MiB", limit="max_request_bytes")
            if not (found := (await self.loaded()).grpc_method(method)):
                await context.abort(grpc.StatusCode.UNIMPLEMENTED, "A2A has no such method")
            serve, kind = found
            return serve, kind.FromString(request)
        except DecodeError:
            await refuse(context, InvalidArgument(f"the request of {method} cannot be decoded"))
        except CoveyError as error:
            await refuse(context, error)


def headers_of(context: Context) -> dict[str, str]:
    return {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
