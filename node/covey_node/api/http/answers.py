"""Records and refusals as JSON answers."""

import json
from typing import Any

from aiohttp import hdrs, web
from google.protobuf.message import Message

from covey.errors import CoveyError, Unauthenticated
from covey.plain import plain, refusal_data


def answer(body: Message | dict[str, Any] | list[Any], status: int = 200) -> web.Response:
    text = json.dumps(body, default=plain)
    return web.json_response(text=text + "\n", status=status, headers={hdrs.CACHE_CONTROL: "no-store"})


def refusal_json(error: CoveyError) -> dict[str, Any]:
    return refusal_data(error) | {"message": error.to_refusal().message}


def refusal(error: CoveyError) -> web.Response:
    response = answer(refusal_json(error), error.http_status)
    if isinstance(error, Unauthenticated):
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    if retry_after_s := error.details.get("retry_after_s"):
        response.headers[hdrs.RETRY_AFTER] = retry_after_s
    return response
