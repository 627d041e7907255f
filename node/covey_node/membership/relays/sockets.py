"""The two ends of a circuit. gRPC speaks only to sockets, so each end copies between a circuit and a Unix socket.

The sockets lie in the node's home, which no sandbox shows. They are named through a descriptor of their folder, since
the path of a socket may have only 107 bytes. What travels through them is the members' own mutual TLS.
"""

import asyncio
import contextlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import cast

import grpc

from covey.errors import Unavailable
from covey.v1.relay_pb2 import CircuitOpening
from covey_node import open_files
from covey_node.membership.listener import Listener
from covey_node.membership.relays.circuits import Circuit, Circuits, End

log = logging.getLogger(__name__)

MAX_FROM_ONE_PEER = 32
# Each takes two descriptors, of the quarter that crowd.py leaves to the node itself.
_OPEN_FILES_FOR_EACH = 16


class _SocketEnd(asyncio.Protocol):
    """It holds at most a window of what has come, and reads from its socket only while the circuit takes more."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._transport: asyncio.Transport | None = None
        self._early = bytearray()
        self._held_bytes, self._is_stalled = 0, False
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._circuit.is_over:
            transport.close()
            return
        self._transport = cast(asyncio.Transport, transport)
        self.received(bytes(self._early))
        self._early.clear()

    def data_received(self, data: bytes) -> None:
        self._circuit.write(data)
        if self._transport and self._circuit.unsent_bytes >= self._circuit.window_bytes:
            self._transport.pause_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._circuit.close()

    def pause_writing(self) -> None:
        self._is_stalled = True

    def resume_writing(self) -> None:
        self._is_stalled = False
        self._give_credit()

    def received(self, data: bytes) -> None:
        if not self._transport:
            self._early += data
        elif not self._transport.is_closing():
            self._held_bytes += len(data)
            self._transport.write(data)
            self._give_credit()

    def sent(self, size_bytes: int) -> None:
        if self._transport and self._circuit.unsent_bytes < self._circuit.window_bytes:
            self._transport.resume_reading()

    def ended(self, reason: str) -> None:
        self.over.set_result(None)
        if self._transport:
            self._transport.close()

    def _give_credit(self) -> None:
        if not self._is_stalled:
            held_bytes, self._held_bytes = self._held_bytes, 0
            self._circuit.passed_on(held_bytes)


class CircuitSockets:
    """A node that is never the end of a circuit makes no folder and no socket."""

    def __init__(self, node: str, folder: Path, circuits: Circuits, listener: Listener) -> None:
        self._node, self._folder, self._circuits, self._listener = node, folder, circuits, listener
        self._folder_fd: int | None = None
        self._numbers = itertools.count()
        self._server: grpc.aio.Server | None = None
        self._starting = asyncio.Lock()
        self._serving: set[asyncio.Task[None]] = set()
        self._taken: Counter[tuple[str, str]] = Counter()
        self._dialed = 0

    def start(self) -> None:
        self._circuits.takers["source"] = self._take

    async def stop(self) -> None:
        self._circuits.takers.pop("source", None)
        for serving in self._serving:
            serving.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        if self._server:
            await self._server.stop(0)
        if self._folder_fd is not None:
            self._sweep()
            os.close(self._folder_fd)
            self._folder_fd = None

    @contextlib.asynccontextmanager
    async def way_to(self, peer: str, relay: str, *, bulk: bool) -> AsyncIterator[str]:
        """Yields the path of a socket that leads to a peer's mesh services, for one connection."""
        self._require_room()
        circuit = self._circuits.open(relay, CircuitOpening(target=peer, bulk=bulk))
        circuit.end = end = _SocketEnd(circuit)
        ends = iter([end])
        with contextlib.ExitStack() as stack:
            self._dialed += 1
            stack.callback(self._hang_up, circuit)
            try:
                path = self._path(name := f"to-{next(self._numbers)}")
                server = await asyncio.get_running_loop().create_unix_server(lambda: next(ends, _Refusing()), path)
            except OSError as error:
                raise Unavailable(self._no_socket(error)) from None
            stack.callback((self._folder / name).unlink, missing_ok=True)
            stack.callback(server.close)
            try:
                yield path
            except (Unavailable, grpc.aio.AioRpcError):
                if circuit.reason:
                    raise Unavailable(circuit.reason) from None
                raise

    def _hang_up(self, circuit: Circuit) -> None:
        self._dialed -= 1
        circuit.abort("")

    def _require_room(self) -> None:
        if self._dialed + len(self._serving) >= (most := open_files.limit() // _OPEN_FILES_FOR_EACH):
            raise Unavailable(f"the limit on open files of {self._node} allows it only {most:,} relayed connections")

    def _take(self, circuit: Circuit, source: str) -> End:
        self._require_room()
        # The source is the relay's word, so one relay cannot use up what a peer may have through another.
        if self._taken[way := (circuit.link.peer, source)] >= MAX_FROM_ONE_PEER:
            raise Unavailable(f"{self._node} takes only {MAX_FROM_ONE_PEER} relayed connections from one peer")
        end = _SocketEnd(circuit)
        self._taken[way] += 1
        self._serving.add(serving := asyncio.create_task(self._serve(circuit, end, way)))
        serving.add_done_callback(self._serving.discard)
        return end

    async def _serve(self, circuit: Circuit, end: _SocketEnd, way: tuple[str, str]) -> None:
        try:
            async with self._starting:
                self._server = self._server or await self._listener.serve_also_at(self._path("mesh"))
            await asyncio.get_running_loop().create_unix_connection(lambda: end, self._path("mesh"))
            await asyncio.shield(end.over)
        except (OSError, RuntimeError) as error:
            log.warning("A relayed connection from %s is turned away: %s", way[1], self._no_socket(error))
            circuit.abort(f"{self._node} cannot make a socket in its home")
        finally:
            self._taken[way] -= 1
            if not self._taken[way]:
                del self._taken[way]

    def _no_socket(self, error: Exception) -> str:
        return f"no socket can be made in {self._folder}: {getattr(error, 'strerror', None) or error}"

    def _path(self, name: str) -> str:
        if self._folder_fd is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._sweep()
            self._folder_fd = os.open(self._folder, os.O_PATH | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._folder_fd}/{name}"

    def _sweep(self) -> None:
        """Also of what a killed node has left."""
        for left in self._folder.glob("*"):
            left.unlink(missing_ok=True)


class _Refusing(asyncio.Protocol):
    """gRPC tries to connect again, but a circuit carries one connection."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
