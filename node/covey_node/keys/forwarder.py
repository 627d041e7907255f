"""One turn's forwarder: it takes model calls that carry a stand-in, and makes them with the real key.

The turn chooses the path, the headers and the body of a call. It never chooses the host, and never sees the key.
"""

import asyncio
import contextlib
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from covey_node.keys.loans import Route
from covey_node.keys.providers import BEARER, KEY_HEADERS
from covey_node.keys.secrets import Scrubber
from covey_node.workspaces.network.dialing import proxy_for, trust_of
from covey_node.workspaces.network.rules import host_of
from covey_node.workspaces.network.variables import proxies_in

MAX_CONNECTIONS = 64
_CONNECT_TIMEOUT_S = 30
_PIECE_BYTES = 64 * 1024

# Only calls of models. With others a key reads the account's files, or makes a new key that outlives the turn.
_VERSION, _MORE, _QUERY = r"(?:/v\d\w*)?", r"(?:/\w[\w.:@-]*)*", r"(?:\?[^#\s]*)?"
_CALLS = {
    "GET": re.compile(rf"{_VERSION}/models{_MORE}{_QUERY}", re.ASCII),
    "POST": re.compile(
        rf"{_VERSION}/(?:messages(?:/count_tokens)?|(?:chat/)?completions|responses(?:/compact|/input_tokens)?"
        rf"|embeddings|moderations|(?:models|images|memories){_MORE}|alpha/search|audio/(?:speech|transcriptions))"
        rf"{_QUERY}",
        re.ASCII,
    ),
}
_HOP = "connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade"
# Some would have a gateway take the call for another. With a range or a packing, a key could slip past the scrubber.
_NOT_SENT = re.compile(
    rf"{_HOP}|host|expect|forwarded|x-(?:forwarded|original|rewrite|http-method|method).*|range|accept-encoding"
    rf"|{'|'.join(KEY_HEADERS)}"
)
_NOT_RETURNED = re.compile(rf"{_HOP}|content-length|content-encoding|set-cookie|alt-svc")
_UNPACKED = ("identity", "gzip", "deflate")

# What aiohttp would log is the turn's own bad input, at a rate that the turn chooses.
_quiet = logging.Logger("forwarder", logging.CRITICAL)


class Forwarder:
    def __init__(self, session: aiohttp.ClientSession, proxies: Mapping[str, str]) -> None:
        self._session, self._proxies = session, proxies
        self.url = ""
        # By stand-in.
        self.routes: Mapping[str, Route] = {}

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (found := self._route_of(request)):
            return _refusal(401, "this call carries no stand-in key of this turn in its provider's header")
        if "upgrade" in request.headers.get("connection", "").lower():
            # Codex tries a WebSocket first, and takes plain HTTP at once for this status.
            return _refusal(426, "a stand-in key is good for plain HTTP only")
        if not ((calls := _CALLS.get(request.method)) and calls.fullmatch(request.raw_path)):
            return _refusal(403, 'a stand-in key is good for model calls only; others need keys = "inside"')
        header, route = found
        url, scrubber = route.bases[header] + request.raw_path, _scrubber(route.key)
        headers = [(name, value) for name, value in request.headers.items() if not _NOT_SENT.fullmatch(name.lower())]
        headers += [(header, f"Bearer {route.key}" if header == BEARER else route.key), ("accept-encoding", "identity")]
        host = urlsplit(url).hostname
        try:
            answer = await self._session.request(
                request.method,
                URL(url, encoded=True),
                headers=headers,
                data=request.content.iter_chunked(_PIECE_BYTES) if request.body_exists else None,
                allow_redirects=False,
                proxy=self._proxy_for(url),
            )
        except aiohttp.ClientConnectorCertificateError:
            return _refusal(400, f"the certificate of {host} is not trusted; name its authority in SSL_CERT_FILE")
        except ValueError:
            return _refusal(400, f"the key, the base URL or the proxy for {host} is malformed")
        except (aiohttp.ClientError, OSError) as error:
            # Not the error's own words, which may quote a header or the proxy's password.
            return _refusal(502, f"connection error on the way to {host} ({type(error).__name__})")
        async with answer:
            if answer.headers.get("content-encoding", "identity").lower() not in _UNPACKED:
                return _refusal(502, f"{host} packed its answer in a way that was not asked for")
            return await _pass_on(answer, request, scrubber)

    def _route_of(self, request: web.BaseRequest) -> tuple[str, Route] | None:
        for header in KEY_HEADERS:
            route = self.routes.get(request.headers.get(header, "").removeprefix("Bearer "))
            if route and header in route.bases:
                return header, route
        return None

    def _proxy_for(self, url: str) -> str | None:
        parts = urlsplit(url)
        host, port = host_of(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)
        is_own = host == "localhost" if isinstance(host, str) else host.is_loopback
        return None if is_own or not (proxy := proxy_for(self._proxies, parts.scheme, host, port)) else proxy.geturl()


@contextlib.asynccontextmanager
async def serving(own: Mapping[str, str]) -> AsyncIterator[Forwarder]:
    """After the block no call is open. `own` are the worker's variables, whose proxy wins over the node's."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=await trust_of({**os.environ, **own}), limit=MAX_CONNECTIONS),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("user-agent", "content-type", "accept"),
    ) as session:
        forwarder = Forwarder(session, proxies_in(os.environ, own))
        server = web.Server(
            forwarder.answer, handler_cancellation=True, auto_decompress=False, access_log=None, logger=_quiet
        )
        listener = await asyncio.get_running_loop().create_server(
            lambda: server() if len(server.connections) < MAX_CONNECTIONS else _TurnedAway(), "127.0.0.1", 0
        )
        forwarder.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield forwarder
        finally:
            forwarder.routes = {}
            listener.close()
            for connection in server.connections:
                if connection.transport:
                    connection.transport.abort()


class _TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _pass_on(answer: aiohttp.ClientResponse, request: web.BaseRequest, scrubber: Scrubber) -> web.StreamResponse:
    headers = [
        (name, scrubber.clean(value))
        for name, value in answer.headers.items()
        if not _NOT_RETURNED.fullmatch(name.lower()) and scrubber.clean(name) == name
    ]
    response = web.StreamResponse(status=answer.status, headers=headers)
    try:
        await response.prepare(request)
        async for piece in answer.content.iter_chunked(_PIECE_BYTES):
            # Latin-1 gives every byte back as it was.
            await response.write(scrubber.feed(piece.decode("latin-1")).encode("latin-1"))
        await response.write_eof(scrubber.flush().encode("latin-1"))
    except (aiohttp.ClientError, OSError):
        # An answer that broke off must not look whole.
        if request.transport:
            request.transport.close()
    return response


def _scrubber(key: str) -> Scrubber:
    """Also for the key as JSON and URLs spell it."""
    in_json = json.dumps(key)[1:-1]
    return Scrubber([key, in_json, in_json.replace("/", r"\/"), quote(key, safe="", errors="replace")])


def _refusal(status: int, why: str) -> web.Response:
    """In a form that the libraries of all providers show."""
    error = {"type": "api_error", "code": status, "message": f"Covey: {why}"}
    return web.json_response({"type": "error", "error": error}, status=status)
