"""An a2a-sdk agent over gRPC, whose task store is SQLite."""

import asyncio
import sys
from typing import Any

import grpc
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import DatabaseTaskStore, TaskUpdater
from a2a.types.a2a_pb2 import AgentCard
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine


class Echo(AgentExecutor):
    """It stores a task twice, as submitted and as completed, and leaves out `working`."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        await event_queue.enqueue_event(task := new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.complete(updater.new_agent_message(list(context.message.parts)))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError


def _make_durable(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL"):
        connection.cursor().execute(f"PRAGMA {pragma}")


async def serve(file: str, address: str) -> None:
    # More connections would only wait for SQLite's one lock.
    engine = create_async_engine(f"sqlite+aiosqlite:///{file}", pool_size=1, max_overflow=0, pool_timeout=120)
    event.listen(engine.sync_engine, "connect", _make_durable)
    await (store := DatabaseTaskStore(engine)).initialize()
    server = grpc.aio.server()
    handler = GrpcHandler(DefaultRequestHandler(Echo(), store, AgentCard(name="echo")))
    add_A2AServiceServicer_to_server(handler, server)  # type: ignore[no-untyped-call]
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
