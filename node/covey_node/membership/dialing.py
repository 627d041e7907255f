"""Dials peers, directly or through a relay, and carries links over gRPC streams."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import grpc

from covey.backoff import Backoff
from covey.errors import CoveyError, PermissionDenied, Unavailable
from covey.mesh.certificates import pin, server_name
from covey.mesh.joining import mutual_tls
from covey.mesh.link import Link
from covey.transport import open_channel, refusal_of
from covey.v1.mesh_pb2 import Frame
from covey_node.membership.identity import Identity
from covey_node.membership.links import Links
from covey_node.membership.relays.linking import RelayedLinks
from covey_node.membership.relays.sockets import CircuitSockets
from covey_node.users.roster import Directory

log = logging.getLogger(__name__)

GREETING_TIMEOUT_S = 10
_BACKOFF = Backoff.doubling(0.05, 5.0, spread=0.5)
_YIELD_S = 0.2


async def carry(
    links: Links, link: Link, read: Callable[[], Awaitable[object]], write: Callable[[Frame], Awaitable[None]]
) -> None:
    """Returns when the stream has broken or the link was closed."""

    async def reading() -> None:
        while isinstance(frame := await read(), Frame):
            link.receive(frame)

    async def writing() -> None:
        while True:
            for frame in await link.next_frames():
                await write(frame)

    parts = [asyncio.create_task(part) for part in (reading(), writing(), link.closed.wait())]
    try:
        await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
    finally:
        links.close(link)
        for part in parts:
            if not part.cancel() and not part.cancelled() and (error := part.exception()):
                expected = isinstance(error, grpc.aio.BaseError | grpc.RpcError | asyncio.InvalidStateError)
                log.log(logging.DEBUG if expected else logging.ERROR, "Link to %s", link.peer, exc_info=error)


class Dialer:
    def __init__(
        self, identity: Identity, directory: Directory, links: Links, relayed: RelayedLinks, sockets: CircuitSockets
    ) -> None:
        self._identity, self._directory, self._links = identity, directory, links
        self._relayed, self._sockets = relayed, sockets
        self._dialing: dict[str, asyncio.Task[None]] = {}
        self._started = False
        directory.on_changed.append(self._review_all)
        links.on_switched.append(self._review)
        links.on_greeted.append(self._review)

    def start(self) -> None:
        self._started = True
        self._review_all()
        self._sockets.start()
        self._relayed.start(self._dial)

    async def stop(self) -> None:
        self._started = False
        await self._relayed.stop()
        for dialing in self._dialing.values():
            dialing.cancel()
        await asyncio.gather(*self._dialing.values(), return_exceptions=True)
        await self._sockets.stop()

    def channel(self, peer: str) -> contextlib.AbstractAsyncContextManager[grpc.aio.Channel]:
        """A connection of its own to a peer's mesh services, which goes the same way as the link."""
        link = self._links.get(peer)
        return self._connected(peer, link.relay if link else "", bulk=True)

    @contextlib.asynccontextmanager
    async def _connected(self, peer: str, relay: str, *, bulk: bool) -> AsyncIterator[grpc.aio.Channel]:
        if not (relay or self._links.address_of(peer)):
            raise Unavailable(f"{peer} does not listen for peers")
        own, member = self._identity, self._directory.members[peer]
        root, name = own.ca_certificate, server_name(member.key_id)
        if self._directory.has_other_authorities and member.public_key:
            # A standby or an earlier founder can have any name certified.
            root, name = pin(member.public_key)
        credentials = mutual_tls(root, own.certificate, own.key)
        direct = contextlib.nullcontext(self._links.address_of(peer))
        way = self._sockets.way_to(peer, relay, bulk=bulk) if relay else direct
        async with way as address, open_channel(address, credentials, name) as channel:
            yield channel

    def _is_wanted(self, peer: str) -> bool:
        """Also while there is a link through a relay."""
        link = self._links.get(peer)
        return self._started and bool(self._links.address_of(peer)) and (not link or bool(link.relay))

    def _review_all(self) -> None:
        for peer in self._links.peers():
            self._review(peer)

    def _review(self, peer: str) -> None:
        is_idle = peer not in self._dialing or self._dialing[peer].done()
        if is_idle and self._is_wanted(peer) and self._links.is_peer(peer):
            self._dialing[peer] = asyncio.create_task(self._keep_dialing(peer))

    async def _keep_dialing(self, peer: str) -> None:
        pauses = _BACKOFF.pauses()
        # Where both could dial, one gives way for a moment, so that there is mostly one link.
        await asyncio.sleep(_YIELD_S if self._links.address and peer < self._identity.name else 0)
        while self._is_wanted(peer):
            try:
                await self._dial(peer)
                pauses.reset()
            except CoveyError as error:
                if not self._links.get(peer):
                    self._relayed.direct_failed(peer)
                    if self._links.faults.get(peer) != error.message:
                        self._links.faults[peer] = error.message
                        log.warning("No link to %s: %s", peer, error.message)
            await pauses.wait()

    async def _dial(self, peer: str, relay: str = "") -> None:
        try:
            await self._greet(peer, relay, with_list=False)
            return
        except PermissionDenied as refusal:
            self._links.refused(refusal)
            if peer not in self._directory.members:
                raise
        # It may not have heard that this node has joined.
        await self._greet(peer, relay, with_list=True)

    async def _greet(self, peer: str, relay: str, *, with_list: bool) -> None:
        # Only the words: an error kept in a local would keep this frame and its stream, and gRPC goes on
        # reconnecting a closed channel for as long as one of its calls exists.
        silent = f"it does not answer {f'through {relay}' if relay else f'at {self._links.address_of(peer)}'}"
        key_id = self._directory.members[peer].key_id
        async with self._connected(peer, relay, bulk=False) as channel:
            connect: grpc.aio.StreamStreamMultiCallable[Frame, Frame] = channel.stream_stream(
                "/covey.v1.MeshService/Link", Frame.SerializeToString, Frame.FromString
            )
            stream, own = connect(), self._links.greeting(peer, with_list=with_list)
            own.hello.relay = relay
            try:
                async with asyncio.timeout(GREETING_TIMEOUT_S):
                    with contextlib.suppress(asyncio.InvalidStateError):
                        await stream.write(own)
                    greeting = await stream.read()
            except grpc.aio.AioRpcError as error:
                raise refusal_of(error) or Unavailable(silent) from None
            except TimeoutError:
                raise Unavailable(silent) from None
            if not isinstance(greeting, Frame):
                raise Unavailable(silent)
            link = self._links.open(key_id, greeting, dialed_here=True, relay=relay)
            await carry(self._links, link, stream.read, stream.write)
