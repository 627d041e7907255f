"""The OpenAPI document, made from the same descriptors and tables that serve the requests."""

import functools
import importlib.metadata
from typing import Any

from aiohttp import web

from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Watcher
from covey_node.api.http import calls, events, fields, short_tasks, short_watchers
from covey_node.api.http.access import public
from covey_node.api.http.answers import answer
from covey_node.api.http.fields import Schema
from covey_node.api.http.inputs import IDEMPOTENCY_KEY

_TEXT = fields.TEXT.schema
_REFUSAL = {
    "type": "object",
    "properties": {
        "error": _TEXT,
        "message": _TEXT,
        "remedy": _TEXT,
        "details": {"type": "object", "additionalProperties": _TEXT},
    },
    "required": ["error", "message", "remedy"],
}
_EVENT = {
    "type": "object",
    "properties": {
        "event": {"enum": ["ready", "task", "output", "end", "missed", "refusal"]},
        "id": _TEXT,
        "data": _TEXT,
    },
}
_KEY = {"name": IDEMPOTENCY_KEY, "in": "header", "schema": _TEXT, "description": "The id of what the request makes."}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _in_path(name: str) -> Schema:
    return {"name": name, "in": "path", "required": True, "schema": _TEXT | {"minLength": 1}}


class _Document:
    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {"Refusal": _REFUSAL}
        self.paths: dict[str, dict[str, Schema]] = {}

    def record(self, descriptor: Any) -> Schema:
        if descriptor.full_name in fields.FREE_FORM:
            return fields.FREE_FORM[descriptor.full_name]
        if descriptor.name not in self.schemas:
            # Entered before its fields are, since a record may hold its own kind.
            self.schemas[descriptor.name] = {"type": "object", "additionalProperties": False}
            self.schemas[descriptor.name]["properties"] = {field.name: self.field(field) for field in descriptor.fields}
        return {"$ref": f"#/components/schemas/{descriptor.name}"}

    def field(self, field: Any) -> Schema:
        if values := fields.map_values(field):
            return {"type": "object", "additionalProperties": self.field(values)}
        one = self.record(field.message_type) if field.message_type else fields.scalar_of(field).schema
        return {"type": "array", "items": one} if field.is_repeated else one

    def widened(self, descriptor: Any, more: dict[str, Schema]) -> Schema:
        """A record as a short route answers it."""
        return {"type": "object", "properties": more | {field.name: self.field(field) for field in descriptor.fields}}

    def add(
        self, verb: str, path: str, tag: str, name: str, given: Schema, parameters: list[Schema], body: Schema | None
    ) -> None:
        refusal = {"description": "A refusal."} | _json({"$ref": "#/components/schemas/Refusal"})
        self.paths.setdefault(path, {})[verb.lower()] = {
            "operationId": name,
            "tags": [tag],
            "parameters": parameters,
            "responses": {"200": {"description": "The answer."} | given, "default": refusal},
        } | ({"requestBody": {"required": bool(body.get("required"))} | _json(body)} if body else {})

    def add_call(self, spelling: calls.Spelling) -> None:
        method, request = spelling.method, spelling.method.request.DESCRIPTOR
        parameters = [*map(_in_path, spelling.path_fields), *([_KEY] if method.name in calls.KEYED else [])]
        others = [field for field in request.fields if field.name not in spelling.path_fields]
        name, body = method.name, None
        if spelling.verb == "GET":
            parameters += [
                {"name": f.name, "in": "query", "schema": self.field(f)} for f in others if not f.message_type
            ]
        elif spelling.path_fields:
            body = {"type": "object", "properties": {field.name: self.field(field) for field in others}}
        else:
            body = self.record(request)
        if spelling.path != f"/v1/{name}":
            name += "ByPath"
        elif spelling.verb == "GET":
            name += "ByQuery"
        tag, given = method.service.rpartition(".")[2], _json(self.record(method.response.DESCRIPTOR))
        self.add(spelling.verb, spelling.path, tag, name, given, parameters, body)


def _add_short_routes(made: _Document) -> None:
    sent = _json(made.widened(Task.DESCRIPTOR, {"taskId": _TEXT, "agentId": _TEXT}))
    for path, shape in short_tasks.BODIES.items():
        made.add("POST", path, "Short", "Short" + path.title().replace("/", ""), sent, [_KEY], shape.schema)
    own = Watcher.DESCRIPTOR.fields_by_name
    again = {camel: made.field(own[snake]) for camel, snake in short_watchers.CAMEL_CASE.items()}
    watcher, by_id = made.widened(Watcher.DESCRIPTOR, again), [_in_path("id")]
    filters = [{"name": name, "in": "query", "schema": _TEXT} for name in ("state", "taskId", "page_token")]
    made.add(
        "GET", short_watchers.LIST, "Short", "ShortWatchers", _json({"type": "array", "items": watcher}), filters, None
    )
    made.add("GET", short_watchers.SHOW, "Short", "ShortWatcher", _json(watcher), by_id, None)
    done = {"type": "object", "properties": {"evidence": {"type": ["string", "object"]}}}
    made.add("POST", short_watchers.DONE, "Short", "ShortWatcherDone", _json(watcher), by_id, done)


@functools.cache
def document() -> Schema:
    made = _Document()
    for spelling in calls.SPELLINGS:
        made.add_call(spelling)
    stream = {"content": {"text/event-stream": {"schema": _EVENT}}}
    made.add("GET", events.ALL_TASKS, "Events", "FollowTasks", stream, [], None)
    made.add("GET", events.ONE_TASK, "Events", "FollowTask", stream, [_in_path("task_id")], None)
    _add_short_routes(made)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Covey", "version": importlib.metadata.version("covey")},
        "security": [{"bearer": []}],
        "paths": made.paths,
        "components": {"schemas": made.schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def routes() -> list[web.RouteDef]:
    @public
    async def serve(_: web.Request) -> web.Response:
        return answer(document())

    return [web.get(path, serve) for path in ("/v1/openapi.json", "/openapi.json")]
