"""A gRPC listener with this node's certificate, which can move to another address while the node runs."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import grpc

from covey.errors import InvalidSettings
from covey.transport import RELAYED_SERVER_OPTIONS, SERVER_OPTIONS, certificate_pem
from covey_node.membership.crowd import Crowd
from covey_node.membership.identity import Identity
from covey_node.membership.settings import OFF, local_address, split_address

_MOVE_GRACE_S = 1.0
_MAX_STRANGERS = 512


def cannot_listen(key: str, address: str, why: str) -> InvalidSettings:
    return InvalidSettings(
        f"{key}: cannot listen on {address}: {why}",
        f"If another node has the port, stop it, or choose another with `covey config set {key} HOST:PORT`.",
    )


class Listener:
    def __init__(self, key: str, identity: Identity, crowd: Crowd, *, mutual: bool) -> None:
        self._key, self._identity, self._crowd, self._mutual = key, identity, crowd, mutual
        self._port = 0
        # Where this machine reaches it. It is no name, since a sandbox cannot look one up.
        self.local = ""
        self._server: grpc.aio.Server | None = None
        self._leaving: set[asyncio.Task[None]] = set()
        self._wanted = OFF
        self.services: list[Callable[[grpc.aio.Server], None]] = []
        # With the port that it really has, or empty.
        self.bound = ""

    async def move_to(self, address: str) -> None:
        """Calls in progress get a moment to finish. After a failure it is off."""
        if address == self._wanted:
            return
        if self._server:
            leaving = asyncio.create_task(self._server.stop(_MOVE_GRACE_S))
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)
            # The old socket closes as the stop begins, on another thread.
            await asyncio.wait([leaving], timeout=_MOVE_GRACE_S / 5)
        self._server, self._wanted, self.bound = None, OFF, ""
        self._crowd.ports.pop(self._port, None)
        if address != OFF:
            await self._start(address)

    def admit(self, context: grpc.aio.ServicerContext[Any, Any], holder: str) -> None:
        """Says whose connection a call has come on."""
        host, _, port = unquote(context.peer()).partition(":")[2].rpartition(":")
        if port.isdecimal():
            self._crowd.admit(self._port, host.strip("[]"), int(port), holder, tls=True)

    async def serve_also_at(self, path: str) -> grpc.aio.Server:
        """The same services behind a Unix socket for circuits, also while the port is off. The caller stops it."""
        server = grpc.aio.server(options=RELAYED_SERVER_OPTIONS)
        for add_service in self.services:
            add_service(server)
        server.add_secure_port(f"unix:{path}", self._credentials())
        await server.start()
        return server

    async def stop(self, grace_s: float) -> None:
        await asyncio.gather(*self._leaving, *([self._server.stop(grace_s)] if self._server else []))

    async def _start(self, address: str) -> None:
        host, port = split_address(address)
        # Only for a burst that comes faster than the crowd can make room.
        most = ("grpc.max_allowed_incoming_connections", self._crowd.room * 13 // 12)
        server = grpc.aio.server(options=[*SERVER_OPTIONS, most])
        for add_service in self.services:
            add_service(server)
        try:
            # gRPC says that it could not bind, but not why.
            family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
            with socket.create_server((host.strip("[]"), port), family=family) as trial:
                found = trial.getsockname()[0]
            port = server.add_secure_port(address, self._credentials())
        except (OSError, RuntimeError) as error:
            why = (getattr(error, "strerror", "") or "the port is taken").partition(" (while")[0]
            raise cannot_listen(self._key, address, why) from None
        self._port = port
        # gRPC accepts all that waits before it tells of any, so most of the room stays free for a burst.
        self._crowd.ports[port] = min(self._crowd.room // 4, _MAX_STRANGERS)
        await server.start()
        self._server, self._wanted, self.bound = server, address, f"{host}:{port}"
        self.local = local_address(f"[{found}]:{port}" if ":" in found else f"{found}:{port}")

    def _credentials(self) -> grpc.ServerCredentials:
        """Asked at each handshake, so that the certificate of a mesh just joined needs no restart."""
        identity, shown, loop = self._identity, self._identity.certificate, asyncio.get_running_loop()

        def configuration() -> grpc.ServerCertificateConfiguration:
            roots = certificate_pem(identity.ca_certificate) if self._mutual else None
            pairs = identity.key_pairs_for_peers if self._mutual else [identity.key_pair_pem]
            return grpc.ssl_server_certificate_configuration(pairs, roots)

        def if_changed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal shown
            # gRPC asks, on a thread of its own, as soon as it has accepted. It gives no other sign of a connection.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self._crowd.arrived)
            if shown is identity.certificate:
                return None
            shown = identity.certificate
            return configuration()

        return grpc.dynamic_ssl_server_credentials(configuration(), if_changed, self._mutual)  # type: ignore[arg-type]
