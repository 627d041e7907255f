"""The short routes that send a task: `POST /task` and `POST /send/agent`. Their fields are in camelCase."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web

from covey.errors import InvalidArgument
from covey.plain import as_data
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import SendTaskRequest, TaskReply
from covey_node.api.http import fields, inputs
from covey_node.api.http.access import caller_of
from covey_node.api.http.answers import answer
from covey_node.api.http.fields import TEXT, Scalar, Schema
from covey_node.operations.registry import Operations
from covey_node.tasks.specs import read_time


def _time_text(value: Any) -> str | None:
    text = f"{value:.0f}" if type(value) is float else str(value) if type(value) is int else TEXT.read(value)
    return text if isinstance(text, str) and text else None


_TIME = Scalar({"type": ["string", "number"]}, "an ISO 8601 time or milliseconds since 1970", _time_text)


@dataclass(frozen=True, slots=True)
class Shape:
    """A JSON object that no proto message describes."""

    members: "dict[str, Scalar | Shape]"
    required: tuple[str, ...] = ()

    @property
    def schema(self) -> Schema:
        properties = {name: member.schema for name, member in self.members.items()}
        return {"type": "object", "properties": properties, "required": self.required, "additionalProperties": False}

    def read(self, data: object, path: str = "") -> dict[str, str]:
        """The values by their dotted paths. A null is the same as leaving the field out."""
        if not isinstance(data, dict):
            raise fields.wrong(path.rstrip("."), "an object")
        found: dict[str, str] = {}
        for name, value in data.items():
            if not (member := self.members.get(name)):
                raise fields.unknown_field(path, name, self.members)
            if value is not None and isinstance(member, Shape):
                found |= member.read(value, f"{path}{name}.")
            elif value is not None and isinstance(member, Scalar):
                found[path + name] = fields.read(member, value, path + name)
        for name in self.required:
            if not found.get(path + name, "").strip():
                raise InvalidArgument(f"{path}{name} is missing or empty", field=path + name)
        return found


_CONTEXT = Shape({"dueAt": _TIME, "taskType": TEXT, "channel": TEXT})
_COMMON: dict[str, Scalar | Shape] = {"agentId": TEXT, "taskId": TEXT, "taskType": TEXT, "context": _CONTEXT}
BODIES = {
    "/task": Shape({"message": TEXT, **_COMMON}, ("agentId", "message")),
    "/send/agent": Shape({"text": TEXT, **_COMMON}, ("agentId", "text")),
}


def routes(operations: Operations) -> list[web.RouteDef]:
    async def send(request: web.Request) -> web.Response:
        async with inputs.json_body(request) as data:
            given = BODIES[request.path].read(data)
        spec = TaskSpec(
            worker=given["agentId"],
            prompt=given.get("message") or given["text"],
            type=given.get("taskType") or given.get("context.taskType", ""),
            due=given.get("context.dueAt", ""),
            channel=given.get("context.channel", ""),
        )
        if spec.due:
            # Only so that a refusal names the field as it is spelled here. Any present will do for that.
            read_time(spec.due[:200], 1, "context.dueAt")
        task_id = inputs.chosen_id(request, "taskId", given.get("taskId", ""))
        sending = SendTaskRequest(task_id=task_id, spec=spec, trace=inputs.trace_of(request))
        reply = await operations.ask(caller_of(request), "SendTask", sending, TaskReply)
        return answer({"taskId": reply.task.task_id, "agentId": reply.task.worker} | as_data(reply.task))

    return [web.post(path, send) for path in BODIES]
