"""Reads a request's body, query and headers. Nothing that a caller sent is silently left out."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web
from google.protobuf.message import Message

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import KIB, MAX_REQUEST_BYTES, MIB
from covey.v1.task_pb2 import TraceContext
from covey_node.api.http import fields
from covey_node.api.http.access import caller_of
from covey_node.json_values import MAX_VALUES, has_too_many
from covey_node.pacing import in_one_go

IDEMPOTENCY_KEY = "Idempotency-Key"
# A larger body is parsed off the event loop.
LARGE_BYTES = 64 * KIB
MAX_BODY_S = 120
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}
# How many bodies of one user may be read past each size at once. Parsing takes several times a body's size.
_AT_ONCE_PAST = {LARGE_BYTES: 16, 2 * MIB: 1}
_queues: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()


@contextlib.asynccontextmanager
async def json_text(
    request: web.Request, max_values: int = MAX_VALUES, max_bytes: int = MAX_REQUEST_BYTES
) -> AsyncIterator[bytearray]:
    """Every door reads its body here, so that none waits without end, or parses more than it may hold.

    While a user's large bodies are in this block, their further ones stay in the network.
    """
    body, left_s = bytearray(), float(MAX_BODY_S)
    _require_at_most(max_bytes, request.content_length or 0)
    async with contextlib.AsyncExitStack() as places:
        for size_bytes, at_once in _AT_ONCE_PAST.items():
            left_s = await _read(request, body, size_bytes, left_s)
            if len(body) <= size_bytes:
                break
            queue = _queues.setdefault((caller_of(request).scope, size_bytes), asyncio.Semaphore(at_once))
            await places.enter_async_context(queue)
        else:
            await _read(request, body, max_bytes, left_s)
        _require_at_most(max_bytes, len(body))
        if len(body) > max_values and await has_too_many(caller_of(request).scope, body, max_values):
            raise LimitExceeded(f"a JSON body may hold {max_values:,} values", limit="max_json_values")
        yield body


def _require_at_most(max_bytes: int, size_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise LimitExceeded(f"a request may have {max_bytes // MIB} MiB", limit="max_request_bytes")


async def _read(request: web.Request, body: bytearray, enough_bytes: int, left_s: float) -> float:
    """Up to the body's end, or until it has more than enough. Returns the time that is left."""
    began_at = time.monotonic()
    try:
        async with asyncio.timeout(left_s):
            while len(body) <= enough_bytes and (piece := await request.content.readany()):
                body += piece
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except web.RequestPayloadError:
        raise InvalidArgument("the body does not match its Content-Encoding or Transfer-Encoding") from None
    return left_s - (time.monotonic() - began_at)


@contextlib.asynccontextmanager
async def json_body(request: web.Request) -> AsyncIterator[dict[str, Any]]:
    """An empty body is an empty object. The content type is not looked at, since `curl -d` gets it wrong."""
    if request.query:
        name = next(iter(request.query))[:80]
        raise InvalidArgument(f"a POST takes its fields in the JSON body, and {name!r} is in the query", field=name)
    async with json_text(request) as body:
        if len(body) > LARGE_BYTES:
            data = await in_one_go(_parse, await in_one_go(_take_text, body))
        else:
            data = _parse(_take_text(body))
        yield data


def _take_text(body: bytearray) -> str:
    try:
        return body.decode(json.detect_encoding(body), "surrogatepass")
    except UnicodeDecodeError as error:
        raise _not_json(error) from None
    finally:
        body.clear()


def _not_json(why: ValueError) -> InvalidArgument:
    return InvalidArgument(f"the body is not JSON: {why}", "Send one JSON object, in UTF-8.")


def _parse(body: str) -> dict[str, Any]:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(made := dict(pairs)) < len(pairs):
            twice = Counter(name for name, _ in pairs).most_common(1)[0][0][:80]
            raise InvalidArgument(f"the body gives {twice!r} twice", field=twice)
        return made

    try:
        data = json.loads(body, object_pairs_hook=as_object) if body and not body.isspace() else {}
    except RecursionError:
        raise InvalidArgument("the body is nested too deeply") from None
    except ValueError as error:
        raise _not_json(error) from None
    if not isinstance(data, dict):
        raise fields.wrong("the body", "a JSON object")
    return data


def query_fields(
    request: web.Request, record: type[Message], aliases: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The query as the JSON object that it stands for. A list is written by repeating its name."""
    known = {field.name: field for field in record.DESCRIPTOR.fields if not field.message_type}
    data: dict[str, Any] = {}
    for given, text in request.query.items():
        name = (aliases or {}).get(given, given)
        if name not in known:
            raise fields.unknown_field("", name, known)
        value = _typed(text, fields.scalar_of(known[name]).schema["type"])
        if known[name].is_repeated:
            data.setdefault(name, []).append(value)
        elif name in data:
            raise InvalidArgument(f"the query gives {name} twice", field=name)
        else:
            data[name] = value
    return data


def _typed(text: str, kind: str) -> object:
    """Text that is not of the kind stays text, and is refused where the field is read."""
    try:
        return _FLAGS[text.lower()] if kind == "boolean" else {"integer": int, "number": float}[kind](text)
    except (KeyError, ValueError):
        return text


def _agreed(name: str, given: object, source: str, value: str) -> str:
    """For an id that can be given in two places."""
    if given not in (None, "", value):
        raise InvalidArgument(f"{name} and {source} differ", "Give one of them, or the same in both.", field=name)
    return value


def with_path(request: web.Request, data: dict[str, Any]) -> dict[str, Any]:
    return data | {name: _agreed(name, data.get(name), "the path", value) for name, value in request.match_info.items()}


def chosen_id(request: web.Request, name: str, given: Any) -> Any:
    """The id of what a request makes: its Idempotency-Key, or else the body's field."""
    key = fields.read(fields.TEXT, request.headers.get(IDEMPOTENCY_KEY, ""), IDEMPOTENCY_KEY)
    return _agreed(name, given, f"the {IDEMPOTENCY_KEY} header", key) if key else given


def trace_of(request: web.Request) -> TraceContext | None:
    parent, state = request.headers.get("traceparent", ""), ",".join(request.headers.getall("tracestate", ()))
    return TraceContext(traceparent=parent, tracestate=state) if parent and (parent + state).isascii() else None
