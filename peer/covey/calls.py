"""The answering side of a batched stream: runs its calls side by side."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from covey.errors import CoveyError, LimitExceeded
from covey.limits import BATCH_BYTES, MAX_MESSAGE_BYTES, MAX_OPEN_CALLS
from covey.shortage import shortage_in
from covey.v1.batch_pb2 import Call, CallBatch, Refusal

log = logging.getLogger(__name__)

_MAX_ANSWER_BYTES = MAX_MESSAGE_BYTES - 2 * BATCH_BYTES


class OpenCalls:
    """`send` is given a call's id, and its response or its refusal."""

    def __init__(
        self, handle: Callable[[Call], Awaitable[Message]], send: Callable[[int, bytes, Refusal | None], None]
    ) -> None:
        self._handle = handle
        self._send = send
        self._running: dict[int, asyncio.Task[None]] = {}

    def receive(self, batch: CallBatch) -> None:
        for call in batch.calls:
            call_id = call.id
            if len(self._running) >= MAX_OPEN_CALLS:
                error = LimitExceeded(f"a stream may have {MAX_OPEN_CALLS:,} open calls", limit="max_open_calls")
                self._send(call_id, b"", error.to_refusal())
            elif call_id not in self._running:
                self._running[call_id] = asyncio.Task(self._answer(call_id, call))
        for call_id in batch.abandoned:
            if abandoned := self._running.pop(call_id, None):
                abandoned.cancel()

    async def finish(self) -> None:
        if self._running:
            await asyncio.wait(self._running.values())

    def abandon_all(self) -> None:
        for running in self._running.values():
            running.cancel()

    async def _answer(self, call_id: int, call: Call) -> None:
        try:
            response = (await self._handle(call)).SerializeToString()
            if len(response) > _MAX_ANSWER_BYTES:
                # gRPC would break the stream instead, and the caller would repeat the call for ever.
                raise LimitExceeded("an answer may have 62 MiB", "Ask for a smaller page.", limit="max_answer_bytes")
            self._send(call_id, response, None)
        except CoveyError as error:
            self._send(call_id, b"", error.to_refusal())
        except Exception as error:
            if not (shortage := shortage_in(error)):
                log.exception("%s failed", call.method)
            refusal = shortage or CoveyError(f"{call.method} failed in the node")
            self._send(call_id, b"", refusal.to_refusal())
        finally:
            self._running.pop(call_id, None)
