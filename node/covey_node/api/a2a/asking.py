"""Calls the operations for the user whose token came with an A2A request."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from covey.limits import MAX_REPORT_BYTES
from covey.v1.node_pb2 import Status, Worker, WorkerList
from covey.v1.task_pb2 import Task, TraceContext
from covey.v1.task_service_pb2 import GetTaskRequest, OutputPage, ReadOutputRequest
from covey_node.operations.registry import Operations
from covey_node.tasks.rows import no_such_task
from covey_node.users.callers import Caller, may_use
from covey_node.users.tokens import Tokens

M = TypeVar("M", bound=Message)


@dataclass(frozen=True, slots=True)
class Asker:
    operations: Operations
    tokens: Tokens
    headers: Mapping[str, str] = field(repr=False)
    # The scheme and host of an HTTP request. Empty over gRPC.
    origin: str = ""

    @property
    def caller(self) -> Caller:
        """Looked up anew each time, since a stream can outlast a turn or a user."""
        return self.tokens.bearer(self.headers.get("authorization", ""))

    @property
    def trace(self) -> TraceContext | None:
        parent, state = self.headers.get("traceparent", ""), self.headers.get("tracestate", "")
        return TraceContext(traceparent=parent, tracestate=state) if parent and (parent + state).isascii() else None

    async def ask(self, method: str, request: Message, response: type[M]) -> M:
        return await self.operations.ask(self.caller, method, request, response)

    async def task(self, task_id: str, *, with_prompt: bool = False) -> Task:
        """By its whole id: a program's id must never be taken for the start of another."""
        task = await self.ask("GetTask", GetTaskRequest(task_id=task_id, with_prompt=with_prompt), Task)
        if task.task_id != task_id:
            raise no_such_task(task_id)
        return task

    async def page(self, request: ReadOutputRequest) -> OutputPage:
        # A stored page comes without a pause, and a long report has thousands.
        await asyncio.sleep(0)
        return await self.ask("ReadOutput", request, OutputPage)

    async def report(self, task: Task, most_chars: int = MAX_REPORT_BYTES) -> str:
        """All of it that was written when the record was read, or as many pages as hold `most_chars`."""
        pieces, offset = [task.report], len(task.report)
        while offset < min(task.report_chars, most_chars):
            page = await self.page(ReadOutputRequest(task_id=task.task_id, offset=offset, attempt=task.attempt))
            if page.attempt != task.attempt or not page.text:
                break
            pieces.append(page.text)
            offset = page.next_offset
        return "".join(pieces)

    async def usable_workers(self) -> list[Worker]:
        # The node that answers is the user's home, from which their tasks go out.
        status = await self.ask("GetStatus", Empty(), Status)
        workers, via_peer = (await self.ask("ListWorkers", Empty(), WorkerList)).workers, self.caller.via_peer
        return [w for w in workers if may_use(w, status.user, via_peer=via_peer or w.node != status.node)]
