"""Serves one connection from a sandbox: as a proxy for HTTP and CONNECT, or as a pipe to one service."""

import asyncio
import contextlib
import hmac
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

import h11

from covey.shortage import shortage_in
from covey_node.workspaces.network.dialing import PIECE_BYTES, Dialer, Headers, Refused, Route, Streams, opened
from covey_node.workspaces.network.rules import Service, host_of, written

T = TypeVar("T")

_DIAL_TIMEOUT_S, _AFTER_A_SHORTAGE_S = 60, 1
_USUAL_PORTS = {"http": 80, "https": 443}
# They speak of one hop. h11 frames each body anew.
_OF_ONE_HOP = {b"connection", b"proxy-connection", b"keep-alive", b"proxy-authorization", b"te", b"upgrade"}


class _Side:
    """One HTTP connection."""

    def __init__(self, role: Any, streams: Streams) -> None:
        self.http = h11.Connection(role)
        self.reader, self.writer = self.streams = streams

    async def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(PIECE_BYTES))
        # What is already buffered would otherwise be served without a pause, however many small parts it has.
        await asyncio.sleep(0)
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()


class Proxy:
    def __init__(self, dialer: Dialer, refused: Callable[[str], str], login: bytes) -> None:
        """`refused` returns what the program is told. A `login` must come with each request."""
        self._dialer, self._refused, self._login = dialer, refused, login
        # One for each pipe, set once all that the program has sent there is passed on.
        self._uploads: set[asyncio.Event] = set()

    async def serve(self, accepted: socket.socket, service: Service | None) -> None:
        with contextlib.suppress(OSError, h11.ProtocolError), contextlib.ExitStack() as held:
            uploaded = held.enter_context(self._uploading()) if service else None
            streams = held.enter_context(_closing(await opened(sock=accepted)))
            _end_with(streams[1], reset=True)
            if service and uploaded:
                other = await _dialed(partial(self._dialer.dial_service, *service))
                await _join(streams, held.enter_context(_closing(other)), uploaded)
            else:
                await self._serve_requests(_Side(h11.SERVER, streams))
                _end_with(streams[1], reset=False)

    async def until_uploaded(self) -> None:
        while waiting := [uploaded for uploaded in self._uploads if not uploaded.is_set()]:
            await waiting[0].wait()

    @contextlib.contextmanager
    def _uploading(self) -> Iterator[asyncio.Event]:
        self._uploads.add(uploaded := asyncio.Event())
        try:
            yield uploaded
        finally:
            self._uploads.remove(uploaded)
            uploaded.set()

    async def _serve_requests(self, client: _Side) -> None:
        """Raises if an answer had begun when something failed."""
        try:
            while isinstance(request := await client.next(), h11.Request):
                await self._answer(client, request)
                if client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    break
                client.http.start_next_cycle()
        except Refused as refusal:
            await _turn_down(client, HTTPStatus.FORBIDDEN, self._refused(str(refusal)))
        except (OSError, h11.ProtocolError) as error:
            await _turn_down(client, HTTPStatus.BAD_GATEWAY, f"no answer: {str(error) or 'timed out'}")
        except ValueError:
            await _turn_down(client, HTTPStatus.BAD_REQUEST, "this proxy takes CONNECT host:port, or a whole URL")

    async def _answer(self, client: _Side, request: h11.Request) -> None:
        if self._login and not hmac.compare_digest(dict(request.headers).get(b"proxy-authorization", b""), self._login):
            asking = ("proxy-authenticate", 'Basic realm="covey"')
            await _turn_down(client, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "see HTTP_PROXY", asking)
            return
        is_tunnel, target = request.method == b"CONNECT", request.target.decode()
        url = urlsplit(f"https://{target}" if is_tunnel else target)
        if url.scheme not in _USUAL_PORTS or url.port == 0 or (is_tunnel and not url.port):
            raise ValueError
        host, port = host_of(url.hostname or ""), url.port or _USUAL_PORTS[url.scheme]
        # axios, for one, asks for an https URL where others ask for a tunnel.
        with_tls = url.scheme == "https" and not is_tunnel
        route = await _dialed(partial(self._dialer.dial, url.scheme, host, port, with_tls=with_tls))
        # The next proxy is told the host as it was judged, not as it was spelt.
        where = written(host, port)
        with _closing(route.streams):
            if is_tunnel:
                await _open_tunnel(client, route, where)
                with self._uploading() as uploaded:
                    await _join(client.streams, route.streams, uploaded)
                return
            where = where.removesuffix(f":{_USUAL_PORTS[url.scheme]}")
            path = (url.path or "/") + "?" * ("?" in target) + url.query
            headers = [(b"Host", where.encode()), *_passed_on(request, b"host"), (b"Connection", b"close")]
            if route.proxy_headers is not None:
                path, headers = f"{url.scheme}://{where}{path}", headers + route.proxy_headers
            server = _Side(h11.CLIENT, route.streams)
            await server.send(h11.Request(method=request.method, target=path, headers=headers))
            await _exchange(client, server)


async def _dialed(dial: Callable[[], Awaitable[T]]) -> T:
    """Waits out a shortage of the node's, which the program would take for the server's fault."""
    while True:
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                return await dial()
        except Exception as error:
            if not shortage_in(error):
                raise
        await asyncio.sleep(_AFTER_A_SHORTAGE_S)


def _passed_on(message: h11.Request | h11.Response | h11.InformationalResponse, *but: bytes) -> Headers:
    dropped = {*_OF_ONE_HOP, *but, *[b"content-length"] * (b"transfer-encoding" in dict(message.headers))}
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


async def _exchange(client: _Side, server: _Side) -> None:
    """Both ways at once, since a server may answer before it has the whole request."""

    async def ask() -> None:
        with contextlib.suppress(ConnectionError):
            while client.http.their_state is h11.SEND_BODY:
                await server.send(await client.next())
            # Whoever has hung up waits for no answer. What else is sent belongs to the next request.
            if not (data := await client.reader.read(PIECE_BYTES)):
                raise OSError("the program hung up")
            client.http.receive_data(data)
        await asyncio.Future()

    async def answer() -> None:
        while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            if isinstance(event := await server.next(), h11.Response | h11.InformationalResponse):
                event = type(event)(status_code=event.status_code, reason=event.reason, headers=_passed_on(event))
            await client.send(event)

    await _run(ask(), answer(), until=asyncio.FIRST_COMPLETED)


async def _open_tunnel(client: _Side, route: Route, where: str) -> None:
    await client.next()
    early = b""
    if route.proxy_headers is not None:
        proxy = _Side(h11.CLIENT, route.streams)
        await proxy.send(
            h11.Request(method="CONNECT", target=where, headers=[(b"Host", where.encode()), *route.proxy_headers])
        )
        await proxy.send(h11.EndOfMessage())
        if not 200 <= (status := (await proxy.next()).status_code) < 300:
            raise OSError(f"the machine's proxy answered {status}")
        early = proxy.http.trailing_data[0]
    await client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
    client.writer.write(early)
    route.streams[1].write(client.http.trailing_data[0])


async def _join(inside: Streams, outside: Streams, uploaded: asyncio.Event) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _end_with(writer, reset=True)
        while data := await reader.read(PIECE_BYTES):
            writer.write(data)
            await writer.drain()
        _end_with(writer, reset=False)
        (writer.write_eof if writer.can_write_eof() else writer.close)()

    async def upload() -> None:
        await copy(inside[0], outside[1])
        uploaded.set()

    await _run(upload(), copy(outside[0], inside[1]), until=asyncio.FIRST_EXCEPTION)


def _end_with(writer: asyncio.StreamWriter, *, reset: bool) -> None:
    """How its closing looks to the other side. What was cut off must not look whole."""
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


async def _run(*steps: Coroutine[Any, Any, None], until: str) -> None:
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        endings = await asyncio.gather(*tasks, return_exceptions=True)
    for error in endings:
        if isinstance(error, Exception):
            raise error


@contextlib.contextmanager
def _closing(streams: Streams) -> Iterator[Streams]:
    try:
        yield streams
    finally:
        streams[1].transport.abort()


async def _turn_down(client: _Side, status: HTTPStatus, why: str, *more: tuple[str, str]) -> None:
    body = f"Covey: {why}\n".encode()
    headers = [("content-type", "text/plain"), ("content-length", str(len(body))), ("connection", "close"), *more]
    # Of a tunnel's refusal most programs show only this line.
    reason = why.encode("ascii", "replace") if status == HTTPStatus.FORBIDDEN else status.phrase.encode()
    await client.send(h11.Response(status_code=status, reason=reason, headers=headers))
    await client.send(h11.Data(data=body))
    await client.send(h11.EndOfMessage())
