"""The HTTP port, which follows `listen.http` while the node runs.

The port is bound at once, but aiohttp is loaded at the first connection: it takes longer to import than the
rest of the node takes to start.
"""

import asyncio
import functools
import importlib
import logging
import socket
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from covey_node.api.http.tls import Tls, is_on
from covey_node.home import Home
from covey_node.membership.crowd import MAX_STRANGERS
from covey_node.membership.identity import Identity
from covey_node.membership.listener import cannot_listen
from covey_node.membership.reach import Reach
from covey_node.membership.settings import OFF, ListenSettings, is_loopback, local_address, split_address
from covey_node.users.tokens import Tokens

if TYPE_CHECKING:
    from aiohttp import web

    from covey_node.api.http.server import Server

log = logging.getLogger(__name__)

_MOVE_GRACE_S = 1.0
_LAST_WORDS_S = 0.2
_BACKLOG = 1024


class HttpListener:
    def __init__(self, home: Home, identity: Identity, reach: Reach, tokens: Tokens) -> None:
        self._reach, self._tokens = reach, tokens
        self._tls = Tls(home, identity)
        self._wanted = (OFF, False)
        self._settings = ListenSettings()
        self._socket: socket.socket | None = None
        self._starting: asyncio.Task[Server] | None = None
        self._leaving: set[asyncio.Task[None]] = set()
        # Each is called once, at the first connection, so it may import aiohttp. A handler needs a bearer token
        # unless it is `access.public`, may raise a `CoveyError`, and is cancelled when its client goes away.
        self.routes: list[Callable[[], Iterable[web.AbstractRouteDef]]] = []

    @property
    def url(self) -> str:
        """Where this machine reaches the listener, such as `http://127.0.0.1:18800`. Empty while it is off."""
        bound = self._reach.others.get("http")
        return f"{'https' if self._wanted[1] else 'http'}://{local_address(bound)}" if bound else ""

    async def apply(self, settings: ListenSettings) -> None:
        """Requests in progress get a moment to finish. After a failure to bind it is off."""
        secure = is_on(settings)
        if secure:
            self._tls.load(settings)
        if settings.http != OFF:
            self._settings = settings
        if (settings.http, secure) == self._wanted:
            return
        await self._close(_MOVE_GRACE_S)
        if settings.http == OFF:
            return
        host, _ = split_address(settings.http)
        self._socket = bound = bind("listen.http", settings.http)
        self._wanted = (settings.http, secure)
        self._reach.others["http"] = f"{host}:{bound.getsockname()[1]}"
        self._reach.crowd.ports[bound.getsockname()[1]] = MAX_STRANGERS
        asyncio.get_running_loop().add_reader(bound, self._first_connection, bound, secure)
        if not secure and not is_loopback(host):
            log.warning(
                "listen.http is %s, beyond loopback and without TLS, so tokens cross the network as plain text. "
                "Run `covey config set listen.http_tls true`, unless a proxy in front of it has TLS",
                settings.http,
            )

    async def stop(self) -> None:
        await self._close(_LAST_WORDS_S)
        await asyncio.gather(*self._leaving)

    @functools.cached_property
    def _all_routes(self) -> "list[web.AbstractRouteDef]":
        return [route for make in self.routes for route in make()]

    def _first_connection(self, bound: socket.socket, secure: bool) -> None:
        asyncio.get_running_loop().remove_reader(bound)
        self._starting = asyncio.create_task(self._start(bound, secure))

    async def _start(self, bound: socket.socket, secure: bool) -> "Server":
        await asyncio.to_thread(importlib.import_module, "aiohttp.web")
        from covey_node.api.http.server import Server

        try:
            server = Server(self._all_routes, self._tokens, self._reach.crowd, lambda: self._settings)
            await server.start(bound, self._tls.context() if secure else None, _BACKLOG)
        except Exception:
            log.exception("The HTTP listener could not start")
            bound.close()
            raise
        return server

    async def _close(self, grace_s: float) -> None:
        bound, starting = self._socket, self._starting
        self._socket, self._starting, self._wanted = None, None, (OFF, False)
        if address := self._reach.others.pop("http", None):
            self._reach.crowd.ports.pop(split_address(address)[1] or 0, None)
        if bound and not starting:
            asyncio.get_running_loop().remove_reader(bound)
            bound.close()
        elif starting and not isinstance((await asyncio.gather(starting, return_exceptions=True))[0], BaseException):
            starting.result().stop_listening()
            # Not awaited, since the request that moves the listener may be one of those in progress.
            leaving = asyncio.create_task(starting.result().finish(grace_s))
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)


def bind(key: str, address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server(
            (host.strip("[]"), port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "[::]"
        )
    except (OSError, ValueError) as error:
        why = (getattr(error, "strerror", "") or str(error)).partition(" (while")[0]
        raise cannot_listen(key, address, why) from None
