"""The links that are open now, and the greeting that opens one. How frames travel is not its concern."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from covey.errors import CoveyError, InvalidArgument, NoRoute, PermissionDenied, Unavailable, WrongState
from covey.ids import new_id
from covey.mesh.link import OLDEST_PROTOCOL, PROTOCOL, Link
from covey.v1.batch_pb2 import Call
from covey.v1.mesh_pb2 import Frame, Hello, Member
from covey_node.clock import Clock
from covey_node.membership.founder import Founder
from covey_node.membership.identity import Identity
from covey_node.membership.spreading import Spreading
from covey_node.membership.stepping_down import proof_for
from covey_node.store.database import Store
from covey_node.users.roster import Directory

M = TypeVar("M", bound=Message)
R = TypeVar("R", bound=Message)
log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 15


class Links:
    """Both sides may dial at once. Then both links stay, and each side sends on its older one.

    A direct link goes before one through a relay, whatever their ages.
    """

    def __init__(self, identity: Identity, directory: Directory, founder: Founder, store: Store, clock: Clock) -> None:
        self._identity, self._directory, self._founder = identity, directory, founder
        self._store, self._clock = store, clock
        self._boot_id, self._public_key = new_id(), identity.public_key
        self.spreading = Spreading(identity, directory, clock, self.get, self.connected)
        self._open: dict[str, list[tuple[str, Link]]] = {}
        self._handlers: dict[str, Callable[[str, bytes], Awaitable[Message]]] = {}
        self._told_addresses: dict[str, str] = {}
        self._path = directory.rank.path
        # Where peers are told that this node listens. Empty if it only dials out.
        self.address = ""
        self.faults: dict[str, str] = {}
        self.relay_faults: dict[str, str] = {}
        self.may_be_relayed: Callable[[str], bool] = lambda peer: False
        self.clock_offsets_s: dict[str, float] = {}
        # Told a peer's name whenever the link to send on has changed, or is gone.
        self.on_switched: list[Callable[[str], None]] = [self.spreading.switched]
        self.on_refused: list[Callable[[CoveyError], None]] = []
        self.on_frame: list[Callable[[Link, Frame], None]] = []
        self.on_greeted: list[Callable[[str], None]] = []
        self.on_closed: list[Callable[[Link], None]] = []
        # Told of a link through a relay that has a direct one beside it.
        self.on_overtaken: list[Callable[[Link], None]] = []
        directory.on_changed.append(self._roster_changed)

    def get(self, peer: str) -> Link | None:
        return links[0][1] if (links := self._open.get(peer)) else None

    def connected(self) -> list[str]:
        return list(self._open)

    def peers(self) -> list[str]:
        """The other members that are Covey nodes."""
        members = self._directory.members.values()
        return [member.name for member in members if member.name != self._identity.name and not member.external]

    def is_peer(self, name: str) -> bool:
        return name != self._identity.name and bool(
            (member := self._directory.members.get(name)) and not member.external
        )

    def address_of(self, peer: str) -> str:
        member = self._directory.members.get(peer)
        return self._told_addresses.get(peer, member.address) if member else ""

    def has_route(self, peer: str) -> bool:
        return bool(peer in self._open or self.address or self.address_of(peer) or self.may_be_relayed(peer))

    def require_route(self, peer: str) -> None:
        if not self.has_route(peer):
            raise NoRoute(f"neither {self._identity.name} nor {peer} listens for peers, and no relay can join them")

    def broadcast(self, frame: Callable[[], Frame]) -> None:
        for links in self._open.values():
            links[0][1].send(frame())

    def advertise(self, address: str) -> None:
        if address != self.address:
            self.address = address
            self.broadcast(self.greeting)
        # A restored founder must hear from a peer before it writes of its own accord.
        if self._open or not self.peers():
            self._record(self._identity.name, self._public_key)

    def answer(self, method: str, request: type[R], handle: Callable[[str, R], Awaitable[Message]]) -> None:
        """Serves a direct call. The handler is given the calling peer's name."""
        self._handlers[method] = lambda peer, data: handle(peer, request.FromString(data))

    async def call(
        self, peer: str, method: str, request: Message, response: type[M], timeout_s: float = CALL_TIMEOUT_S
    ) -> M:
        if not (link := self.get(peer)):
            raise Unavailable(f"{peer} is not reachable from {self._identity.name}", node=peer)
        return response.FromString(await link.call(method, request.SerializeToString(), timeout_s))

    def member(self, key_id: str) -> Member:
        member = self._directory.member_by_key.get(key_id)
        if not member or member.name == self._identity.name:
            raise PermissionDenied(
                f"{self._identity.name} does not count this certificate as a member of its mesh",
                "It was removed or never joined. Join with a new invite.",
                **proof_for(self._directory, key_id),
            )
        return member

    def refused(self, error: CoveyError) -> None:
        """A peer that was dialed does not count this node as a member."""
        for listener in self.on_refused:
            listener(error)

    def greeting(self, peer: str = "", *, with_list: bool = False) -> Frame:
        hello = Hello(
            protocol=PROTOCOL,
            oldest_protocol=OLDEST_PROTOCOL,
            boot_id=self._boot_id,
            epoch=self._identity.epoch,
            address=self.address,
            time=self._clock.now(),
            public_key=self._public_key,
        )
        (frame := self.spreading.greeting(peer, with_list=with_list)).hello.CopyFrom(hello)
        return frame

    def open(self, key_id: str, greeting: Frame, *, dialed_here: bool, relay: str = "") -> Link:
        """Opens a link to the holder of a key, which has just greeted, or refuses."""
        # The roster first: it may be what makes the peer a member.
        self._directory.learn(greeting.roster, self._identity.ca_certificate)
        peer, hello = self.member(key_id).name, greeting.hello
        if hello.protocol < OLDEST_PROTOCOL or hello.oldest_protocol > PROTOCOL:
            raise WrongState(
                f"{peer} speaks protocol {hello.oldest_protocol} to {hello.protocol}, and "
                f"{self._identity.name} speaks {OLDEST_PROTOCOL} to {PROTOCOL}",
                "Upgrade the older node.",
            )
        if self._directory.roster.successions and not greeting.HasField("news") and not self.member(key_id).external:
            raise WrongState(
                f"the mesh has changed its founder, which the Covey of {peer} cannot follow", "Upgrade it."
            )
        link = Link(peer, hello, dialed_here=dialed_here, answer=self._answer, on_frame=self._received, relay=relay)
        if not dialed_here:
            link.send(self.greeting(peer))
        for _, old in list(self._open.get(peer, ())):
            if old.hello.boot_id != hello.boot_id or (old.dialed_here, bool(old.relay)) == (dialed_here, bool(relay)):
                self.close(old)
        self._open.setdefault(peer, []).append((self._directory.holders.peer(peer), link))
        self._open[peer].sort(key=lambda entry: bool(entry[1].relay))
        self.faults.pop(peer, None)
        self._greeted(peer, hello)
        self.spreading.note_rank(peer, greeting)
        if self.get(peer) is link:
            log.info("Linked to %s%s", peer, relay and f" through {relay}")
            self._switched(peer)
        self._tell_overtaken(peer)
        return link

    def close(self, link: Link) -> None:
        if link.closed.is_set():
            return
        link.close()
        was_in_use = self.get(link.peer) is link
        self._open[link.peer] = [entry for entry in self._open[link.peer] if entry[1] is not link]
        if not self._open[link.peer]:
            del self._open[link.peer]
            log.info("The link to %s is down", link.peer)
        for listener in self.on_closed:
            listener(link)
        if was_in_use:
            self._switched(link.peer)

    async def close_if_silent(self, peer: str, timeout_s: float) -> None:
        """A machine that has gone to sleep closes nothing, and the keepalive takes half a minute to tell."""

        async def ask(link: Link) -> None:
            try:
                await link.call("Describe", b"", timeout_s)
            except Unavailable:
                self.close(link)

        await asyncio.gather(*(ask(link) for _, link in self._open.get(peer, ())))

    def close_all(self) -> None:
        for _, link in [entry for links in self._open.values() for entry in reversed(links)]:
            self.close(link)

    def _switched(self, peer: str) -> None:
        for listener in self.on_switched:
            listener(peer)

    def _tell_overtaken(self, peer: str) -> None:
        first, *others = (link for _, link in self._open[peer])
        for link in others:
            for listener in self.on_overtaken if link.relay and not first.relay else ():
                listener(link)

    def _greeted(self, peer: str, hello: Hello) -> None:
        self._told_addresses[peer] = hello.address
        self.clock_offsets_s[peer] = hello.time - self._clock.now()
        if self._founder.is_restored_and_alone(self._store.reader):
            self._store.post(self._founder.heard_from_peer)
        self._record(peer, hello.public_key)
        self._record(self._identity.name, self._public_key)
        for listener in self.on_greeted:
            listener(peer)

    def _record(self, name: str, public_key: bytes = b"") -> None:
        def address() -> str:
            return self.address if name == self._identity.name else self.address_of(name)

        if self._founder.would_record(name, address(), public_key):
            self._store.post(lambda tx: self._founder.record(tx, name, address(), public_key))

    def _received(self, link: Link, frame: Frame) -> None:
        if frame.HasField("hello"):
            self._greeted(link.peer, frame.hello)
        if frame.HasField("roster") or frame.HasField("news"):
            self.spreading.received(link.peer, frame)
        for listener in self.on_frame:
            listener(link, frame)

    async def _answer(self, peer: str, call: Call) -> Message:
        if not (handler := self._handlers.get(call.method)):
            raise InvalidArgument(f"{self._identity.name} does not know the call {call.method}", "Upgrade it.")
        try:
            return await handler(peer, call.request)
        except DecodeError:
            raise InvalidArgument(f"the request of {call.method} cannot be decoded") from None

    def _roster_changed(self) -> None:
        for peer_key, link in [entry for links in self._open.values() for entry in links]:
            if not self._directory.holders.is_member(peer_key):
                self.close(link)
        self._told_addresses = {peer: at for peer, at in self._told_addresses.items() if peer in self._open}
        self.spreading.changed()
        if self._directory.rank.path != self._path:
            # A new founder knows where its peers are, which the one before may not have heard.
            self._path = self._directory.rank.path
            for name in (*self._open, self._identity.name):
                self._record(name)
