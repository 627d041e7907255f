"""The aiohttp server behind the port: it checks the site and the token, and turns every refusal into JSON."""

import asyncio
import asyncio.sslproto
import logging
import socket
import ssl
from collections.abc import Callable, Iterable

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from covey.errors import CoveyError, LimitExceeded, MethodNotAllowed, NotFound
from covey.limits import KIB, MAX_REQUEST_BYTES
from covey_node.api.http.access import CROWD, TOKENS, admit, caller_of, is_public
from covey_node.api.http.answers import answer, refusal, refusal_json
from covey_node.api.http.inputs import MAX_BODY_S
from covey_node.api.http.sites import require_own_site
from covey_node.membership.crowd import Crowd
from covey_node.membership.settings import ListenSettings
from covey_node.users.tokens import Tokens

log = logging.getLogger(__name__)

_IDLE_CONNECTION_S = 75
_ACCEPTED_AT_ONCE = 8
_SETTINGS = web.AppKey[Callable[[], ListenSettings]]("settings")

# asyncio gives each TLS connection a buffer of this size before its handshake: by default, 256 MiB for a thousand.
asyncio.sslproto.SSLProtocol.max_size = 32 * KIB


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs what is not HTTP as an error, and quotes it, with any token in it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_our_fault)


class Server:
    def __init__(
        self,
        routes: Iterable[web.AbstractRouteDef],
        tokens: Tokens,
        crowd: Crowd,
        settings: Callable[[], ListenSettings],
    ) -> None:
        self._crowd = crowd
        app = web.Application(middlewares=[_guard], client_max_size=MAX_REQUEST_BYTES)
        app[TOKENS], app[CROWD], app[_SETTINGS] = tokens, crowd, settings
        app.add_routes(routes)
        app.on_response_prepare.append(_forbid_sniffing)
        # With handler_cancellation, a client that goes away frees whatever it was waiting for.
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, logger=log, keepalive_timeout=_IDLE_CONNECTION_S
        )

    async def start(self, bound: socket.socket, tls: ssl.SSLContext | None, backlog: int) -> None:
        await self._runner.setup()
        assert self._runner.server is not None
        self._connections = self._runner.server
        loop = asyncio.get_running_loop()
        # asyncio has one number for what it accepts in one go and for what may wait. A handshake takes milliseconds.
        at_once = 1 if tls else _ACCEPTED_AT_ONCE
        self._listening = await loop.create_server(self._accepted, sock=bound, ssl=tls, backlog=at_once)
        bound.listen(backlog)

    def _accepted(self) -> asyncio.Protocol:
        self._crowd.arrived()
        return self._connections()

    def stop_listening(self) -> None:
        self._listening.close()
        self._connections.pre_shutdown()

    async def finish(self, grace_s: float) -> None:
        # aiohttp waits this long twice: before it cancels a request's body, and before it cancels the handler.
        await self._connections.shutdown(grace_s / 2)
        await self._runner.cleanup()


async def _forbid_sniffing(_: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Content-Type-Options"] = "nosniff"


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    match = request.match_info
    try:
        require_own_site(request, request.app[_SETTINGS]())
        if isinstance(match.http_exception, web.HTTPMethodNotAllowed):
            return _wrong_method(request, sorted(match.http_exception.allowed_methods))
        if match.http_exception:
            raise NotFound(f"there is no route {request.path[:200]}", MethodNotAllowed.remedy)
        if not is_public(match.handler):
            try:
                admit(request, caller_of(request))
            except LimitExceeded as error:
                return _last_answer(error, 429)
        return await handler(request)
    except CoveyError as error:
        return refusal(error)
    except web.HTTPRequestEntityTooLarge:
        return refusal(LimitExceeded("a request may have 16 MiB", limit="max_request_bytes"))
    except web.HTTPRequestTimeout:
        return _too_slow()
    except web.HTTPException:
        raise
    except ConnectionError:
        # The client has gone, so no one reads this.
        return web.Response(status=400)
    except Exception:
        log.exception("%s %s failed", request.method, match.route.resource and match.route.resource.canonical)
        return refusal(CoveyError("the node met a fault of its own"))


def _too_slow() -> web.Response:
    message, remedy = f"the body did not arrive within {MAX_BODY_S} s", "Check Content-Length, and send it again."
    return _last_answer(LimitExceeded(message, remedy, limit="max_body_s"), 408)


def _last_answer(error: CoveyError, status: int) -> web.Response:
    response = answer(refusal_json(error), status)
    response.force_close()
    return response


def _wrong_method(request: web.Request, allowed: list[str]) -> web.Response:
    response = refusal(MethodNotAllowed(f"{request.path[:200]} takes {' or '.join(allowed)}"))
    response.headers[hdrs.ALLOW] = ", ".join(allowed)
    return response
