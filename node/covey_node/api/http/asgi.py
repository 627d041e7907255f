"""Serves an ASGI application, such as an SDK's, from an aiohttp handler."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from aiohttp import web

from covey.limits import MAX_PROMPT_BYTES
from covey_node.api.http.inputs import json_text

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Application = Callable[[Event, Receive, Send], Awaitable[None]]

# An SDK parses each value on the event loop. The most that a tool takes is evidence of 64 KiB, with 16,384.
_MAX_VALUES = 20_000
# And some bodies three times over. The longest prompt fits even if all but its ASCII is escaped.
_MAX_BYTES = 4 * MAX_PROMPT_BYTES


async def serve_asgi(application: Application, request: web.Request, **more_scope: object) -> web.StreamResponse:
    """The answer is streamed. A client that goes away cancels the handler, and so the application."""
    async with json_text(request, _MAX_VALUES, _MAX_BYTES) as body:
        unread: list[Event] = [{"type": "http.request", "body": bytes(body), "more_body": False}]
        body.clear()
    response, answered = web.StreamResponse(), asyncio.Event()

    async def receive() -> Event:
        if unread:
            return unread.pop()
        await answered.wait()
        return {"type": "http.disconnect"}

    async def send(event: Event) -> None:
        if event["type"] == "http.response.start":
            response.set_status(event["status"])
            for name, value in event.get("headers", ()):
                response.headers.add(name.decode("latin-1"), value.decode("latin-1"))
            await response.prepare(request)
        elif event["type"] == "http.response.body":
            await response.write(event.get("body", b""))
            if not event.get("more_body"):
                answered.set()

    scope = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": f"{request.version.major}.{request.version.minor}",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": "",
        "path": request.path,
        "query_string": request.rel_url.raw_query_string.encode(errors="surrogateescape"),
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
    }
    await application(scope | more_scope, receive, send)
    if not response.prepared:
        raise RuntimeError("the application gave no answer")
    return response
