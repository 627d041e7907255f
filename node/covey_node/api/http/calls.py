"""Every method of the wire contract as JSON under /v1."""

import re
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from google.protobuf.message import Message

from covey.methods import METHODS, Method
from covey.v1.task_service_pb2 import SendTaskRequest
from covey_node.api.http import fields, inputs
from covey_node.api.http.access import caller_of
from covey_node.api.http.answers import answer_record
from covey_node.operations.registry import Operations
from covey_node.pacing import in_one_go
from covey_node.tasks import specs

# The field that the Idempotency-Key header stands for.
KEYED = {"SendTask": "task_id", "SendPlan": "plan_id", "CallTool": "call_id"} | dict.fromkeys(
    ("AddItem", "AddOrder", "StartOrder", "Remember"), "key"
)


@dataclass(frozen=True, slots=True)
class Spelling:
    """One way to call a method. A `{name}` in the path is that field of its request."""

    verb: str
    path: str
    method: Method

    @property
    def path_fields(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)


_REST = (
    ("GET", "/v1/status", "GetStatus"),
    ("GET", "/v1/workers", "ListWorkers"),
    ("GET", "/v1/peers", "ListPeers"),
    ("GET", "/v1/tasks", "ListTasks"),
    ("POST", "/v1/tasks", "SendTask"),
    ("GET", "/v1/tasks/{task_id}", "GetTask"),
    ("GET", "/v1/tasks/{task_id}/output", "ReadOutput"),
    ("POST", "/v1/tasks/{task_id}/wait", "WaitTask"),
    ("POST", "/v1/tasks/{task_id}/cancel", "CancelTask"),
    ("POST", "/v1/tasks/{task_id}/retry", "RetryTask"),
    ("GET", "/v1/plans", "ListPlans"),
    ("GET", "/v1/plans/{plan_id}", "GetPlan"),
    ("POST", "/v1/plans/{plan_id}/wait", "WaitPlan"),
    ("POST", "/v1/plans/{plan_id}/cancel", "CancelPlan"),
    ("POST", "/v1/plans/{plan_id}/retry", "RetryPlan"),
)
SPELLINGS = (
    *(Spelling("POST", f"/v1/{name}", method) for name, method in METHODS.items()),
    *(Spelling("GET", f"/v1/{name}", method) for name, method in METHODS.items() if method.read_only),
    *(Spelling(verb, path, METHODS[name]) for verb, path, name in _REST),
)


def pattern(path: str) -> str:
    """aiohttp's own pattern leaves out ids with braces in them."""
    return path.replace("}", ":[^/]+}")


def routes(operations: Operations) -> list[web.RouteDef]:
    def route(spelling: Spelling) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            message = await _read(request, spelling)
            caller = caller_of(request)
            return await answer_record(
                request, caller.scope, await operations.call(caller, spelling.method.name, message)
            )

        return web.route(spelling.verb, pattern(spelling.path), handle)

    return [route(spelling) for spelling in SPELLINGS]


async def _read(request: web.Request, spelling: Spelling) -> Message:
    if spelling.verb != "POST":
        return await _filled(request, spelling.method, inputs.query_fields(request, spelling.method.request))
    async with inputs.json_body(request) as data:
        return await _filled(request, spelling.method, data)


async def _filled(request: web.Request, method: Method, data: dict[str, Any]) -> Message:
    data = inputs.with_path(request, data)
    if keyed := KEYED.get(method.name):
        data[keyed] = inputs.chosen_id(request, keyed, data.get(keyed))
    message = method.request()
    if request.content.total_bytes > inputs.LARGE_BYTES:
        match data:
            case {"spec": {"prompt": str(prompt)}}:
                # Before it is copied twice more, which holds the loop.
                specs.check_prompt(prompt)
        await in_one_go(fields.fill, message, data)
    else:
        fields.fill(message, data)
    if isinstance(message, SendTaskRequest) and not message.trace.traceparent and (trace := inputs.trace_of(request)):
        message.trace.CopyFrom(trace)
    return message
