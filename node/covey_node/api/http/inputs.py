"""Reads a request's body, query and headers. Nothing that a caller sent is silently left out."""

import asyncio
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from google.protobuf.message import Message

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import KIB, MAX_REQUEST_BYTES
from covey.v1.task_pb2 import TraceContext
from covey_node.api.http import fields
from covey_node.api.http.access import caller_of
from covey_node.pacing import one_slice

IDEMPOTENCY_KEY = "Idempotency-Key"
# The largest plan has fewer, and millions of tiny values would cost far more than their 16 MiB.
_MAX_VALUES = 1_000_000
_COUNTED_BYTES = 64 * KIB
# A larger body is read off the event loop.
LARGE_BYTES = 64 * KIB
MAX_BODY_S = 120
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}


async def read_json(request: web.Request, max_values: int = _MAX_VALUES) -> bytes:
    """Every door reads its body here, so that none waits without end, or parses more than it may hold."""
    body = await _read_body(request)
    if len(body) > max_values and await _count_values(caller_of(request).scope, body, max_values) > max_values:
        raise LimitExceeded(f"a JSON body may hold {max_values:,} values", limit="max_json_values")
    return body


async def _count_values(user: str, body: bytes, enough: int) -> int:
    """Each follows a comma or an opening bracket that is outside any string."""
    if (encoding := json.detect_encoding(body)) not in ("utf-8", "utf-8-sig"):
        body = body.decode(encoding, "replace").encode()
    values, quotes, escape = 0, 0, b""
    for at in range(0, len(body), _COUNTED_BYTES):
        async with one_slice(user):
            piece = (escape + body[at : at + _COUNTED_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
            parts, escape = piece.split(b'"'), b"\\" * piece.endswith(b"\\")
            outside = b"0".join(parts[quotes % 2 :: 2])
            values += sum(map(outside.count, b",[{")) - outside.count(b"[]") - outside.count(b"{}")
            quotes += len(parts) - 1
        if values > enough:
            break
    return values


async def _read_body(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
    try:
        async with asyncio.timeout(MAX_BODY_S):
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except web.RequestPayloadError:
        raise InvalidArgument("the body does not match its Content-Encoding or Transfer-Encoding") from None


async def json_body(request: web.Request) -> dict[str, Any]:
    """An empty body is an empty object. The content type is not looked at, since `curl -d` gets it wrong."""
    if request.query:
        name = next(iter(request.query))[:80]
        raise InvalidArgument(f"a POST takes its fields in the JSON body, and {name!r} is in the query", field=name)
    body = await read_json(request)
    return await asyncio.to_thread(_parse, body) if len(body) > LARGE_BYTES else _parse(body)


def _parse(body: bytes) -> dict[str, Any]:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(made := dict(pairs)) < len(pairs):
            twice = Counter(name for name, _ in pairs).most_common(1)[0][0][:80]
            raise InvalidArgument(f"the body gives {twice!r} twice", field=twice)
        return made

    try:
        data = json.loads(body, object_pairs_hook=as_object) if body.strip() else {}
    except RecursionError:
        raise InvalidArgument("the body is nested too deeply") from None
    except ValueError as error:
        raise InvalidArgument(f"the body is not JSON: {error}", "Send one JSON object, in UTF-8.") from None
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
