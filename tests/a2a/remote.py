"""An agent made of a2a-sdk's own server parts. The first word of a message says what it does."""

import asyncio
import contextlib
import json
import socket
from collections import defaultdict

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse

TOKEN = "remote-secret-0123456789"


class Agent(AgentExecutor):
    def __init__(self):
        self.messages, self.cancelled, self.gates = [], [], defaultdict(asyncio.Event)
        self.expired, self.unsaid = set(), {}
        # The answers that the next calls get in place of service, and the bodies of those calls.
        self.busy, self.put_off = [], []
        self.admits = lambda request: request.headers.get("authorization") == f"Bearer {TOKEN}"

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        text, task = context.get_user_input(), TaskUpdater(event_queue, context.task_id, context.context_id)

        def says(words):
            return task.new_agent_message([a2a.Part(text=words)])

        async def write(words, **more):
            await task.add_artifact([a2a.Part(text=words)], artifact_id="out", **more)

        if text == "hang up":
            self.cut_connections()
        if text == "chat":
            reply = a2a.Message(message_id="r", context_id=context.context_id, role=a2a.ROLE_AGENT)
            reply.parts.add(text="just a message")
            return await event_queue.enqueue_event(reply)
        if not context.current_task:
            status = a2a.TaskStatus(state=a2a.TASK_STATE_SUBMITTED)
            await event_queue.enqueue_event(a2a.Task(id=context.task_id, context_id=context.context_id, status=status))
        await task.start_work()
        if text == "ask":
            await write("```\nan open fence")
            return await task.requires_input(says("Which city?"))
        if text == "fail":
            return await task.failed(says(f"no luck with {TOKEN}"))
        if text.startswith("["):
            return await self.play(json.loads(text), task)
        if text == "hold":
            await write("before ")
            await self.gates["go"].wait()
            await write("after", append=True)
        else:
            await task.add_artifact([a2a.Part(text=f"got {text}")])
        return await task.complete()

    async def play(self, steps, task):
        """Each step is what to do, and its parts as JSON."""
        for step, *given in steps:
            parts = [ParseDict({"text": part} if isinstance(part, str) else part, a2a.Part()) for part in given]
            if step in ("artifact", "append"):
                await task.add_artifact(parts, artifact_id="out", append=step == "append")
            elif step == "progress":
                await task.start_work(task.new_agent_message(parts))
            elif step == "store":
                self.unsaid[task.task_id] = task.new_agent_message(parts)
            else:
                return await task.complete(task.new_agent_message(parts))
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Handler(DefaultRequestHandler):
    async def on_get_task(self, params, context):
        task = a2a.Task()
        task.CopyFrom(await super().on_get_task(params, context))
        if task.id in self.agent_executor.unsaid and not params.HasField("history_length"):
            task.history.append(self.agent_executor.unsaid[task.id])
        return task

    def on_message_send_stream(self, params, context):
        if params.message.context_id in self.agent_executor.expired:
            raise InvalidParamsError("that context has expired")
        return super().on_message_send_stream(params, context)


@contextlib.asynccontextmanager
async def serving(binding="JSONRPC", streaming=True, calls_at="", security=None):
    listening, agent = socket.create_server(("127.0.0.1", 0)), Agent()
    agent.url = f"http://127.0.0.1:{listening.getsockname()[1]}"
    card = a2a.AgentCard(name="Remote", description="For tests", version="1", capabilities={"streaming": streaming})
    card.supported_interfaces.add(url=calls_at or agent.url, protocol_binding=binding, protocol_version="1.0")
    ParseDict(security or {}, card)
    agent.store = InMemoryTaskStore()
    handler = Handler(agent_executor=agent, task_store=agent.store, agent_card=card)
    calls = create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
    routes = Starlette(routes=[*create_agent_card_routes(card), *calls])

    async def application(scope, receive, send):
        request, answer = Request(scope, receive), routes
        if "well-known" not in scope["path"]:
            if not agent.admits(request):
                answer = PlainTextResponse(f"no entry to {request.url}", 401)
            elif agent.busy:
                agent.put_off.append(await request.body())
                status, after = agent.busy.pop(0)
                answer = PlainTextResponse("busy", status, {"Retry-After": after} if after else {})
                agent.gates["put off"].set()
        await answer(scope, receive, send)

    config = uvicorn.Config(application, lifespan="off", log_config=None, interface="asgi3", ws="none")
    config.load()
    state = uvicorn.server.ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: config.http_protocol_class(config=config, server_state=state, app_state={}), sock=listening
    )

    def cut_connections():
        for connection in list(state.connections):
            connection.transport.abort()

    def go_away():
        server.close()
        cut_connections()

    agent.cut_connections, agent.go_away = cut_connections, go_away
    try:
        yield agent
    finally:
        agent.gates["go"].set()
        go_away()
        await asyncio.gather(*state.tasks, return_exceptions=True)
        await handler.aclose()
