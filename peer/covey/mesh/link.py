"""One open link to a peer: frames and direct calls in both directions. It does no I/O of its own."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from covey.batching import Batcher
from covey.calls import OpenCalls
from covey.errors import CoveyError, Unavailable
from covey.v1.batch_pb2 import Answer, Call, CallBatch, Refusal
from covey.v1.mesh_pb2 import Frame, Hello

# Since 2, a worktree is made from the outline of its base.
PROTOCOL = 2
OLDEST_PROTOCOL = 1


class Link:
    """Whoever carries the link writes what `next_frames` returns, and passes what it reads to `receive`."""

    def __init__(
        self,
        peer: str,
        hello: Hello,
        *,
        dialed_here: bool,
        answer: Callable[[str, Call], Awaitable[Message]],
        on_frame: Callable[["Link", Frame], None],
        relay: str = "",
    ) -> None:
        self.peer = peer
        self.hello = hello
        self.dialed_here = dialed_here
        # The member that carries it, unless it is direct.
        self.relay = relay
        self.protocol = min(PROTOCOL, hello.protocol)
        self.closed = asyncio.Event()
        # Called once, ahead of the next delivery, call or answer.
        self.before_work: Callable[[], None] | None = None
        self._on_frame = on_frame
        self._outgoing: Batcher[Frame | Callable[[], Frame]] = Batcher()
        self._ids = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Answer]] = {}
        self._answering = OpenCalls(lambda call: answer(peer, call), self._send_answer)

    def send(self, frame: Frame) -> None:
        if (first := self.before_work) and (frame.HasField("delivery") or frame.HasField("calls") or frame.answers):
            self.before_work = None
            first()
        if not self.closed.is_set():
            self._outgoing.put(frame, frame.ByteSize())

    def send_later(self, make: Callable[[], Frame], most_bytes: int) -> None:
        """The frame is made when its turn has come, so it can be of all that there is to say by then."""
        if not self.closed.is_set():
            self._outgoing.put(make, most_bytes)

    def _send_answer(self, call_id: int, response: bytes, refusal: Refusal | None) -> None:
        (frame := Frame()).answers.add(id=call_id, response=None if refusal else response, refusal=refusal)
        self.send(frame)

    async def next_frames(self) -> list[Frame]:
        """What is to be written, with neighbours merged where that keeps their meaning."""
        merged: list[Frame] = []
        for due in await self._outgoing.take():
            frame = due if isinstance(due, Frame) else due()
            if merged and _may_merge(merged[-1], frame):
                merged[-1].MergeFrom(frame)
            else:
                merged.append(frame)
        return merged

    def receive(self, frame: Frame) -> None:
        if self.closed.is_set():
            return
        self._on_frame(self, frame)
        self._answering.receive(frame.calls)
        for answer in frame.answers:
            if (asked := self._asked.get(answer.id)) and not asked.done():
                asked.set_result(answer)

    async def call(self, method: str, request: bytes, timeout_s: float) -> bytes:
        if self.closed.is_set():
            raise Unavailable(f"the link to {self.peer} is down")
        call_id = next(self._ids)
        asked: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._asked[call_id] = asked
        self.send(Frame(calls=CallBatch(calls=[Call(id=call_id, method=method, request=request)])))
        try:
            async with asyncio.timeout(timeout_s):
                answer = await asked
        except TimeoutError:
            raise Unavailable(f"{self.peer} did not answer within {timeout_s:g} s") from None
        finally:
            del self._asked[call_id]
            if asked.cancelled():
                self.send(Frame(calls=CallBatch(abandoned=[call_id])))
        if answer.HasField("refusal"):
            raise CoveyError.from_refusal(answer.refusal)
        return answer.response

    async def finish_calls(self) -> None:
        """Waits for those that are under way now, in both directions."""
        await self._answering.finish()
        if self._asked:
            await asyncio.wait(self._asked.values())

    def close(self) -> None:
        self.closed.set()
        self._answering.abandon_all()
        broken = Unavailable(f"the link to {self.peer} broke before it answered").to_refusal()
        for asked in self._asked.values():
            if not asked.done():
                asked.set_result(Answer(refusal=broken))


def _may_merge(first: Frame, second: Frame) -> bool:
    if second.HasField("delivery") and first.HasField("delivery"):
        return False
    # These replace what came before them, and merging would add to it.
    return not any(
        second.HasField(part) for part in ("hello", "roster", "news", "catalog", "load", "wants", "slot_offer")
    )
