"""Serves one connection from a sandbox: as a proxy for HTTP and CONNECT, or as a pipe to one service."""

import asyncio
import contextlib
import hmac
import socket
from collections.abc import Callable, Coroutine, Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import h11

from covey_node.workspaces.network.dialing import PIECE_BYTES, Dialer, Headers, Refused, Route, Streams, opened
from covey_node.workspaces.network.rules import Service, host_of, written

_DIAL_TIMEOUT_S = 60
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

    async def serve(self, accepted: socket.socket, service: Service | None) -> None:
        with contextlib.suppress(OSError), _closing(await opened(sock=accepted)) as streams:
            if not service:
                await self._serve_requests(streams)
                return
            with _closing(await self._dialer.dial_service(*service)) as other:
                await _join(streams, other)

    async def _serve_requests(self, streams: Streams) -> None:
        client = _Side(h11.SERVER, streams)
        with contextlib.suppress(h11.ProtocolError):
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
                await _turn_down(client, HTTPStatus.BAD_REQUEST, "this proxy takes CONNECT host:port, or an http URL")

    async def _answer(self, client: _Side, request: h11.Request) -> None:
        if self._login and not hmac.compare_digest(dict(request.headers).get(b"proxy-authorization", b""), self._login):
            asking = ("proxy-authenticate", 'Basic realm="covey"')
            await _turn_down(client, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "see HTTP_PROXY", asking)
            return
        is_tunnel, target = request.method == b"CONNECT", request.target.decode()
        url = urlsplit(f"http://{target}" if is_tunnel else target)
        if url.scheme != "http" or url.port == 0 or (is_tunnel and not url.port):
            raise ValueError
        host, port = host_of(url.hostname or ""), url.port or 80
        async with asyncio.timeout(_DIAL_TIMEOUT_S):
            route = await self._dialer.dial("https" if is_tunnel else "http", host, port)
        # The next proxy is told the host as it was judged, not as it was spelt.
        where = written(host, port)
        with _closing(route.streams):
            if is_tunnel:
                await _tunnel(client, route, where)
                return
            where = where.removesuffix(":80")
            path = (url.path or "/") + "?" * ("?" in target) + url.query
            headers = [(b"Host", where.encode()), *_passed_on(request, b"host"), (b"Connection", b"close")]
            if route.proxy_headers is not None:
                path, headers = f"http://{where}{path}", headers + route.proxy_headers
            server = _Side(h11.CLIENT, route.streams)
            await server.send(h11.Request(method=request.method, target=path, headers=headers))
            await _exchange(client, server)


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
                return
            client.http.receive_data(data)
        await asyncio.Future()

    async def answer() -> None:
        while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            if isinstance(event := await server.next(), h11.Response | h11.InformationalResponse):
                event = type(event)(status_code=event.status_code, reason=event.reason, headers=_passed_on(event))
            await client.send(event)

    await _run(ask(), answer(), until=asyncio.FIRST_COMPLETED)


async def _tunnel(client: _Side, route: Route, where: str) -> None:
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
    await _join(client.streams, route.streams)


async def _join(one: Streams, other: Streams) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(PIECE_BYTES):
            writer.write(data)
            await writer.drain()
        (writer.write_eof if writer.can_write_eof() else writer.close)()

    await _run(copy(one[0], other[1]), copy(other[0], one[1]), until=asyncio.FIRST_EXCEPTION)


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
