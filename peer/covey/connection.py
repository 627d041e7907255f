"""A client's one stream to its node: batches calls, reconnects, and repeats those that are safe."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

import grpc

from covey.backoff import Backoff
from covey.batching import Batcher
from covey.errors import CoveyError, LimitExceeded, Unauthenticated, Unavailable
from covey.transport import ANY_NODE, certificate_pem, open_channel, refusal_of
from covey.v1.batch_pb2 import AnswerBatch, CallBatch
from covey.v1.node_pb2 import Credential

Stream = grpc.aio.StreamStreamCall[CallBatch, AnswerBatch]

_BACKOFF = Backoff.doubling(0.05, 1.0)
# No call has this id.
_GOODBYE, _GOODBYE_S = 0, 1.0


@dataclass(slots=True)
class _Pending:
    method: str
    request: bytes
    answer: asyncio.Future[bytes]
    repeatable: bool
    sent: bool = False


class Connection:
    def __init__(
        self, find_node: Callable[[], Credential], connect_timeout_s: float, reconnect_timeout_s: float
    ) -> None:
        self._find_node = find_node
        self._patience_s = connect_timeout_s
        self._reconnect_timeout_s = reconnect_timeout_s
        self._give_up_at = 0.0
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._outgoing: Batcher[int] = Batcher()
        self._keeper: asyncio.Task[None] | None = None
        self._closing = False

    async def call(self, method: str, request: bytes, *, repeatable: bool) -> bytes:
        call_id = next(self._ids)
        answer: asyncio.Future[bytes] = asyncio.Future()
        self._pending[call_id] = _Pending(method, request, answer, repeatable)
        self._outgoing.put(call_id, len(request))
        if self._keeper is None or self._keeper.done():
            self._keeper, self._closing = asyncio.create_task(self._keep_connected()), False
        try:
            return await answer
        finally:
            # An id that is no longer pending goes out as abandoned, which frees the node's wait.
            if (unanswered := self._pending.pop(call_id, None)) and unanswered.sent:
                self._outgoing.put(call_id, 8)

    async def close(self) -> None:
        """Ends the stream in order if it can: gRPC reports a cancelled one late, maybe to a loop that is gone."""
        unanswered, self._closing = list(self._pending), True
        self._fail(unanswered, Unavailable("the client was closed", "Keep it open while in use."))
        for call_id in (*unanswered, _GOODBYE):
            self._outgoing.put(call_id, 8)
        if keeper := self._keeper:
            await asyncio.wait([keeper], timeout=_GOODBYE_S)
            keeper.cancel()
            await asyncio.wait([keeper])

    async def _keep_connected(self) -> None:
        """Runs while the stream is up or calls wait for it. An idle client does not redial."""
        self._give_up_at = time.monotonic() + self._patience_s
        pauses = _BACKOFF.pauses()
        while self._pending:
            try:
                await self._exchange()
            except CoveyError as error:
                if not isinstance(error, Unavailable) or time.monotonic() >= self._give_up_at:
                    self._fail(list(self._pending), error)
                    return
                await pauses.wait()
            else:
                self._give_up_at = time.monotonic() + self._patience_s
                pauses.reset()
                await asyncio.sleep(_BACKOFF.delay_s(0) if self._pending else 0)

    async def _exchange(self) -> None:
        """Raises if no stream could be opened, and returns when an open one has broken."""
        node = self._find_node()
        trust = grpc.ssl_channel_credentials(certificate_pem(node.ca_certificate))
        async with open_channel(node.address, trust, ANY_NODE) as channel:
            exchange: grpc.aio.StreamStreamMultiCallable[CallBatch, AnswerBatch] = channel.stream_stream(
                "/covey.v1.BatchService/Exchange", CallBatch.SerializeToString, AnswerBatch.FromString
            )
            stream = exchange(metadata=[("authorization", f"Bearer {node.token}")])
            await self._await_greeting(stream, node.address)
            self._patience_s = self._reconnect_timeout_s
            self._outgoing = Batcher()
            for call_id, pending in self._pending.items():
                self._outgoing.put(call_id, len(pending.request))
            if self._closing:
                self._outgoing.put(_GOODBYE, 8)
            writer = asyncio.create_task(self._write(stream))
            try:
                with contextlib.suppress(grpc.aio.AioRpcError):
                    await self._read(stream)
                    await stream.code()
            finally:
                writer.cancel()
            self._fail(
                [call_id for call_id, p in self._pending.items() if p.sent and not p.repeatable],
                Unavailable("the connection broke before the answer came", "Check whether it took effect."),
            )

    async def _await_greeting(self, stream: Stream, address: str) -> None:
        remedy = "Start it with `covey serve`, or check the address."
        try:
            async with asyncio.timeout(min(max(self._give_up_at - time.monotonic(), 5), 20)):
                await stream.read()
        except TimeoutError:
            raise Unavailable(f"the node at {address} does not answer", remedy) from None
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                if (refusal := refusal_of(error)) and "expired_at" in refusal.details:
                    raise refusal from None
                raise Unauthenticated(f"the node at {address} does not know this token") from None
            if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                said = (error.details() or "").removeprefix(f"{LimitExceeded.code}: ")
                raise LimitExceeded(said, "Close some of your clients.", limit="max_connections") from None
            if "CERTIFICATE_VERIFY_FAILED" in (error.details() or ""):
                raise Unavailable(
                    f"the node at {address} is not of this credential's mesh", "Check the address."
                ) from None
            raise Unavailable(f"no node answers at {address}", remedy) from error

    async def _write(self, stream: Stream) -> None:
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                batch = CallBatch()
                add = batch.calls.add
                for call_id in await self._outgoing.take():
                    if pending := self._pending.get(call_id):
                        pending.sent = True
                        add(id=call_id, method=pending.method, request=pending.request)
                    else:
                        batch.abandoned.append(call_id)
                await stream.write(batch)
                if _GOODBYE in batch.abandoned and not self._pending:
                    await stream.done_writing()
                    return

    async def _read(self, stream: Stream) -> None:
        while isinstance(batch := await stream.read(), AnswerBatch):
            for answer in batch.answers:
                if answer.HasField("refusal"):
                    self._fail([answer.id], CoveyError.from_refusal(answer.refusal))
                elif (pending := self._pending.pop(answer.id, None)) and not pending.answer.done():
                    pending.answer.set_result(answer.response)

    def _fail(self, call_ids: list[int], error: CoveyError) -> None:
        for call_id in call_ids:
            if (pending := self._pending.pop(call_id, None)) and not pending.answer.done():
                pending.answer.set_exception(error)
