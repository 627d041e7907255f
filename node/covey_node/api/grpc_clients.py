"""The gRPC door for clients: each method as a unary call, and all of them on one batched stream."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import grpc
from google.protobuf.message import Message

from covey.batching import Batcher
from covey.calls import OpenCalls
from covey.errors import CoveyError, Unauthenticated
from covey.limits import MIB
from covey.methods import METHODS
from covey.v1.batch_pb2 import AnswerBatch, Call, CallBatch, Refusal
from covey_node.api.grpc_common import Context, StandardServices, refuse
from covey_node.membership.listener import Listener
from covey_node.operations.registry import Operations
from covey_node.users.tokens import Tokens

_BATCH_SERVICE = "covey.v1.BatchService"
_MAX_UNREAD_BYTES = 4 * MIB
_BEGUN_AT_ONCE, _BETWEEN_PARTS_S = 64, 0.005
_ID_BYTES = 16

# A call's id, and its response or its refusal.
_Answer = tuple[int, bytes, Refusal | None]


class ClientDoor:
    def __init__(self, operations: Operations, tokens: Tokens, listener: Listener) -> None:
        self._operations, self._tokens, self._listener = operations, tokens, listener
        self._services = sorted({method.service for method in METHODS.values()})
        self.standard = StandardServices([*self._services, _BATCH_SERVICE])

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = {service: {} for service in self._services}
        for method in METHODS.values():
            handlers[method.service][method.name] = grpc.unary_unary_rpc_method_handler(self._unary(method.name))
        exchange: Any = grpc.stream_stream_rpc_method_handler(
            self._exchange, CallBatch.FromString, AnswerBatch.SerializeToString
        )
        handlers[_BATCH_SERVICE] = {"Exchange": exchange}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*item) for item in handlers.items()])
        self.standard.add_to(server)

    def _unary(self, method: str) -> Callable[[bytes, Context], Awaitable[bytes]]:
        async def handle(request: bytes, context: Context) -> bytes:
            try:
                caller = self._tokens.bearer(_authorization(context))
                self._listener.admit(context, caller.scope)
                return (await self._operations.serve(caller, method, request)).SerializeToString()
            except CoveyError as error:
                await refuse(context, error)

        return handle

    async def _exchange(self, _: object, context: Context) -> None:
        caller = self._tokens.bearer_check(_authorization(context))
        try:
            self._listener.admit(context, (opener := caller()).scope)
        except CoveyError as error:
            await refuse(context, error)
        answers, written, turnstile = Batcher[_Answer | None](), asyncio.Event(), asyncio.Lock()

        async def until_room() -> None:
            """A client that does not read its answers is neither listened to nor served."""
            async with turnstile:
                while answers.queued_bytes > _MAX_UNREAD_BYTES:
                    written.clear()
                    await written.wait()

        def serve(call: Call) -> Awaitable[Message]:
            if answers.queued_bytes > _MAX_UNREAD_BYTES or turnstile.locked():
                return serve_with_room(call)
            return self._operations.serve(caller(), call.method, call.request)

        async def serve_with_room(call: Call) -> Message:
            await until_room()
            return await self._operations.serve(caller(), call.method, call.request)

        def answer(call_id: int, response: bytes, refusal: Refusal | None) -> None:
            answers.put((call_id, response, refusal), _ID_BYTES + (refusal.ByteSize() if refusal else len(response)))

        calls = OpenCalls(serve, answer)

        async def take_calls() -> None:
            while isinstance(batch := await context.read(), CallBatch):
                for part in _parts(batch):
                    calls.receive(part)
                    await until_room()
                    if part is not batch:
                        await asyncio.sleep(_BETWEEN_PARTS_S)

        async def read() -> None:
            try:
                with contextlib.suppress(Unauthenticated):
                    await self._tokens.while_good(opener.token, take_calls)
                await calls.finish()
            finally:
                answers.put(None, 0)

        reader, taken = asyncio.create_task(read()), list[_Answer | None]()
        try:
            while True:
                await context.write(_batch_of(filter(None, taken)))
                written.set()
                if taken and taken[-1] is None:
                    return
                taken = await answers.take()
        finally:
            reader.cancel()
            calls.abandon_all()
            await asyncio.gather(reader, return_exceptions=True)


def _batch_of(answers: Iterable[_Answer]) -> AnswerBatch:
    add = (batch := AnswerBatch()).answers.add
    for call_id, response, refusal in answers:
        if refusal:
            add(id=call_id, refusal=refusal)
        else:
            add(id=call_id, response=response)
    return batch


def _parts(batch: CallBatch) -> Iterator[CallBatch]:
    """Thousands of calls that begin, or are abandoned, in one go would hold the loop."""
    if len(batch.calls) + len(batch.abandoned) <= _BEGUN_AT_ONCE:
        yield batch
        return
    for at in range(0, len(batch.calls), _BEGUN_AT_ONCE):
        yield CallBatch(calls=batch.calls[at : at + _BEGUN_AT_ONCE])
    for at in range(0, len(batch.abandoned), _BEGUN_AT_ONCE):
        yield CallBatch(abandoned=batch.abandoned[at : at + _BEGUN_AT_ONCE])


def _authorization(context: Context) -> str:
    return next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")
