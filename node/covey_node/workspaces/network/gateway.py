"""The one way out of a sandbox, for as long as its command runs."""

import asyncio
import base64
import contextlib
import errno
import functools
import marshal
import os
import secrets
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from covey.shortage import raise_if_shortage
from covey_node import open_files
from covey_node.workspaces.forking import ForkServer
from covey_node.workspaces.network import misses
from covey_node.workspaces.network.rules import Network, Service
from covey_node.workspaces.network.variables import leading_to

if TYPE_CHECKING:
    from covey_node.workspaces.network.proxy import Proxy

# Above those that the kernel hands out, and none that a project would choose.
PROXY_PORT = 61_873
MOST_CONNECTIONS = 256
_MOST_NOTICES = 5
_AFTER_A_SHORTAGE_S = 1
_LAST_UPLOADS_S = 10

_porters = ForkServer(Path(__file__).with_name("porter.py"))


def _refusal(network: Network, what: str) -> str:
    setting = network.setting + ', with network = "listed",' * (network.mode == "none")
    if not what:
        return f"the sandbox refused a connection that went past its proxy: {setting} would allow it with ADDRESS:PORT"
    return f'the sandbox refused a connection: {setting} would allow it with "{what}"'


class Gateway:
    def __init__(self, network: Network) -> None:
        self._network, self._loop = network, asyncio.get_running_loop()
        # The command ended with a status other than 0.
        self.has_failed = False
        self._held = contextlib.ExitStack()
        self._listeners: dict[socket.socket, Service | None] = {}
        self._connections: set[asyncio.Task[None]] = set()
        # Each takes two of the node's descriptors. More wait until one has ended.
        self._most = min(MOST_CONNECTIONS, open_files.limit() // 32)
        self._told: set[str] = set()
        self._secret, self._port = "", PROXY_PORT
        self._watchers: tuple[misses.Handshakes, int] | None = None

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        login = f"covey:{self._secret}@" if self._secret else ""
        return leading_to(f"http://{login}127.0.0.1:{self._port}", env, behind_another=bool(self._network.proxies))

    def open_on_the_machine(self) -> set[tuple[str, int]]:
        """For a sandbox that shares the machine's network. Returns each address and port that it may dial."""
        listener = self._held.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._secret, self._port = secrets.token_hex(16), listener.getsockname()[1]
        self._listeners[listener] = None
        self._listen()
        return {("127.0.0.1", self._port), *((str(address), port) for address, port in self._network.services())}

    def note(self, refused: Iterable[str]) -> None:
        """What such a sandbox was refused with no word of why. "" is a name that it tried to look up."""
        for what in refused:
            if what or self.has_failed:
                self._refused(what)

    async def open_inside(self, pid: int) -> None:
        """In the network namespace of that process."""
        places: dict[tuple[str, int], Service | None] = {
            (str(address), port): (host, port) for (address, port), host in self._network.services().items()
        }
        places["127.0.0.1", PROXY_PORT] = None
        with contextlib.ExitStack() as asking:
            ours, theirs = map(asking.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
            network = asking.enter_context(open(f"/proc/{pid}/ns/net", "rb", buffering=0))
            ours.send(marshal.dumps(list(places)))
            _porters.fork([theirs.fileno(), network.fileno()])
            theirs.close()
            handshakes = misses.Handshakes(socket.socket(fileno=await self._receive(ours)))
            self._held.callback(handshakes.close)
            self._held.callback(os.close, counters_fd := await self._receive(ours))
            self._watchers = handshakes, counters_fd
            for service in places.values():
                try:
                    self._listeners[self._held.enter_context(socket.socket(fileno=await self._receive(ours)))] = service
                except OSError as error:
                    # An address that loopback cannot have is still reached through the proxy.
                    if not service:
                        raise
                    raise_if_shortage(error)
        self._listen()

    async def finish_uploads(self) -> None:
        """A command may exit as soon as the kernel has taken its last bytes."""
        if self._connections:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._proxy.until_uploaded(), _LAST_UPLOADS_S)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """Once every process is gone."""
        self._stop_listening()
        self._listeners.clear()
        for connection in self._connections:
            connection.cancel()
        with self._held, contextlib.suppress(OSError):
            if self._watchers:
                for port in self._watchers[0].ports_of_the_machine():
                    self._refused(f"127.0.0.1:{port}")
                if self.has_failed and misses.lacked_a_route(self._watchers[1]):
                    self._refused("")

    async def _receive(self, porter: socket.socket) -> int:
        self._loop.add_reader(porter, (answered := asyncio.Event()).set)
        try:
            await answered.wait()
        finally:
            self._loop.remove_reader(porter)
        answer, fds, _, _ = socket.recv_fds(porter, 16, 1)
        if fds:
            os.set_inheritable(fds[0], False)
            return fds[0]
        # The kernel drops a descriptor for which there is no room.
        number = int(answer or errno.ECANCELED) or errno.EMFILE
        raise OSError(number, f"{os.strerror(number)}, while the sandbox's network was made")

    def _listen(self) -> None:
        for listener in self._listeners:
            listener.setblocking(False)
            self._loop.add_reader(listener, self._accept, listener)

    def _stop_listening(self) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            proxy, (accepted, _) = self._proxy, listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except (OSError, ImportError, MemoryError):
            self._stop_listening()
            self._loop.call_later(_AFTER_A_SHORTAGE_S, self._listen)
            return
        connection = asyncio.create_task(proxy.serve(accepted, self._listeners[listener]))
        self._connections.add(connection)
        connection.add_done_callback(functools.partial(self._ended, accepted))
        if len(self._connections) >= self._most:
            self._stop_listening()

    def _ended(self, accepted: socket.socket, connection: asyncio.Task[None]) -> None:
        accepted.close()
        if len(self._connections) >= self._most:
            self._listen()
        self._connections.remove(connection)

    @functools.cached_property
    def _proxy(self) -> "Proxy":
        # Most commands open no connection, and an idle node is smaller without these.
        from covey_node.workspaces.network.dialing import Dialer
        from covey_node.workspaces.network.proxy import Proxy

        login = b"Basic " + base64.b64encode(f"covey:{self._secret}".encode()) if self._secret else b""
        return Proxy(Dialer(self._network), self._refused, login)

    def _refused(self, what: str) -> str:
        notice = _refusal(self._network, what)
        if what not in self._told and len(self._told) < _MOST_NOTICES and self._network.on_refused:
            self._told.add(what)
            self._network.on_refused(notice)
        return notice
