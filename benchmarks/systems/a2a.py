"""a2a-sdk's server, called through its generated gRPC stub with a blocking `SendMessage`."""

import contextlib
import sys
from collections.abc import AsyncIterator

import grpc
from a2a.types.a2a_pb2 import ROLE_USER, TASK_STATE_COMPLETED, Message, Part, SendMessageRequest
from a2a.types.a2a_pb2_grpc import A2AServiceStub

from benchmarks.load import Load, async_load
from benchmarks.servers import Servers, free_port


@contextlib.asynccontextmanager
async def start(servers: Servers) -> AsyncIterator[Load]:
    address = f"127.0.0.1:{(port := free_port())}"
    program = ("env", "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED=false", sys.executable, "-m")
    server = servers.start(*program, "benchmarks.systems._a2a_server", servers.folder / "a2a.db", address)
    await server.until_listening(port)
    async with grpc.aio.insecure_channel(address) as channel:
        agent = A2AServiceStub(channel)  # type: ignore[no-untyped-call]

        async def run(key: str, payload: str) -> object:
            request = SendMessageRequest(message=Message(message_id=key, role=ROLE_USER, parts=[Part(text=payload)]))
            status = (await agent.SendMessage(request, metadata=[("a2a-version", "1.0")])).task.status
            return status.message.parts[0].text if status.state == TASK_STATE_COMPLETED else status

        yield async_load(run)
