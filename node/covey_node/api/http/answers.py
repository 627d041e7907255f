"""Records and refusals as JSON answers."""

import json
from collections.abc import Iterator
from typing import Any

from aiohttp import hdrs, web
from google.protobuf.message import Message

from covey.errors import CoveyError, Unauthenticated
from covey.plain import plain, refusal_data
from covey_node.pacing import one_slice

_ENCODED_AT_ONCE = 16


def answer(body: Message | dict[str, Any] | list[Any], status: int = 200) -> web.Response:
    text = json.dumps(body, default=plain)
    return web.json_response(text=text + "\n", status=status, headers={hdrs.CACHE_CONTROL: "no-store"})


async def answer_record(request: web.Request, user: str, record: Message) -> web.StreamResponse:
    """`answer`, but a long list, such as a plan's tasks, is encoded as it is sent."""
    if not any(_is_long(record, field) for field in record.DESCRIPTOR.fields):
        return answer(record)
    kind = {hdrs.CONTENT_TYPE: "application/json; charset=utf-8", hdrs.CACHE_CONTROL: "no-store"}
    response, pieces = web.StreamResponse(headers=kind), _pieces(record)
    await response.prepare(request)
    while True:
        async with one_slice(user):
            piece = next(pieces, "")
        if not piece:
            return response
        await response.write(piece.encode())


def _is_long(record: Message, field: Any) -> bool:
    is_list = field.is_repeated and field.message_type and not field.message_type.GetOptions().map_entry
    return bool(is_list) and len(getattr(record, field.name)) > _ENCODED_AT_ONCE


def _pieces(record: Message) -> Iterator[str]:
    text = "{"
    field: Any
    for number, field in enumerate(record.DESCRIPTOR.fields):
        text, value = f"{text}{', ' * bool(number)}{json.dumps(field.name)}: ", getattr(record, field.name)
        if _is_long(record, field):
            for at in range(0, len(value), _ENCODED_AT_ONCE):
                yield text + (", " if at else "[") + json.dumps(plain(value[at : at + _ENCODED_AT_ONCE]))[1:-1]
                text = ""
            text = "]"
        else:
            text += json.dumps(plain(value))
    yield text + "}\n"


def refusal_json(error: CoveyError) -> dict[str, Any]:
    return refusal_data(error) | {"message": error.to_refusal().message}


def refusal(error: CoveyError) -> web.Response:
    response = answer(refusal_json(error), error.http_status)
    if isinstance(error, Unauthenticated):
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    if retry_after_s := error.details.get("retry_after_s"):
        response.headers[hdrs.RETRY_AFTER] = retry_after_s
    return response
