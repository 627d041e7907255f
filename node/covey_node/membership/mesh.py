"""This node as a member: its parts together, and its move into another mesh."""

import asyncio
import contextlib
from collections.abc import Callable, Container
from dataclasses import replace

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, InvalidInvite, WrongState
from covey.mesh import certificates
from covey.mesh.joining import ask_to_join
from covey.v1.mesh_pb2 import Invite, JoinRequest
from covey_node.clock import Clock
from covey_node.home import Home
from covey_node.membership.cluster import Cluster
from covey_node.membership.dialing import Dialer
from covey_node.membership.founder import Founder
from covey_node.membership.identity import Identity
from covey_node.membership.links import Links
from covey_node.membership.promotion import Promotion
from covey_node.membership.reach import Reach
from covey_node.membership.relays.carrying import Relay
from covey_node.membership.relays.circuits import Circuits
from covey_node.membership.relays.linking import RelayedLinks
from covey_node.membership.relays.search import RelaySearch
from covey_node.membership.relays.sockets import CircuitSockets
from covey_node.membership.stepping_down import SteppingDown
from covey_node.membership.versions import Versions
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.roster import Directory

_FIRST_LINKS_S = 5
_SPREAD_S = 1


class Mesh:
    def __init__(
        self, home: Home, store: Store, clock: Clock, identity: Identity, directory: Directory, cluster: Cluster | None
    ) -> None:
        self._store = store
        self._joining = asyncio.Lock()
        self.identity, self.directory = identity, directory
        directory.holders.node = identity.name
        self.on_joined: list[Callable[[Tx], None]] = []
        self.founder = Founder(identity, directory, cluster)
        self.links = Links(identity, directory, self.founder, store, clock)
        self.versions = Versions(store, self.links, directory.holders)
        self.reach = Reach(home, identity, directory, self.links)
        self.circuits = circuits = Circuits(identity.name, self.links)
        self.relay = Relay(identity.name, self.links, circuits, self.versions.knows_no_grants)
        self.relay_search = search = RelaySearch(identity.name, self.links, circuits)
        self.relayed = RelayedLinks(identity.name, directory, self.links, search, self.versions)
        sockets = CircuitSockets(identity.name, home.sockets, circuits, self.reach.mesh)
        self.dialer = Dialer(identity, directory, self.links, self.relayed, sockets)
        self.promotion = Promotion(identity, directory, self.founder, self.links, store, cluster)
        self.stepping_down = SteppingDown(identity, directory, store)
        directory.on_learned += [self.stepping_down.learned, self.promotion.learned]
        self.links.on_refused.append(self.stepping_down.refused)
        self.on_joined.append(self.stepping_down.joined)
        self.links.answer("Ping", Empty, self._pong)

    async def catch_up_peers(self, timeout_s: float = _SPREAD_S) -> set[str]:
        """Returns the linked peers that have read all that was sent to them, such as a new roster."""
        peers = self.links.connected()
        pings = [self.links.call(peer, "Ping", Empty(), Empty, timeout_s) for peer in peers]
        answers = await asyncio.gather(*pings, return_exceptions=True)
        return {peer for peer, answer in zip(peers, answers, strict=True) if isinstance(answer, Empty)}

    def relay_named(self, name: str) -> str:
        if not self.links.is_peer(name):
            raise InvalidArgument("a link through a relay opens with the name of that member")
        return name

    def require_free_to_join(self, invite: Invite) -> None:
        """A member may use a new invite of its own mesh, which is how a removed node comes back."""
        if invite.ca_certificate == self.identity.ca_certificate:
            if invite.server_name == certificates.server_name(self.identity.key_id):
                raise InvalidInvite("this node made that invite", "Use it on the node that is to join.")
        elif len(self.directory.members) > 1 or self.directory.accounts:
            raise WrongState(
                "this node has peers or users of another mesh",
                "Remove them first, or start a new node in another home and join that.",
            )

    async def join(self, invite: Invite) -> None:
        async with self._joining:
            self.require_free_to_join(invite)
            own = self.identity
            csr = certificates.signing_request(certificates.load_key(own.key), own.name)
            address = self.reach.advertised(invite.address)
            request = JoinRequest(name=own.name, csr=csr, address=address, public_key=own.public_key)
            response = await ask_to_join(invite, request)
            chain = x509.load_pem_x509_certificates(response.certificate.encode())
            certificate = b"".join(each.public_bytes(Encoding.DER) for each in chain)

            def adopt(tx: Tx) -> None:
                replace(own, certificate=certificate, ca_certificate=invite.ca_certificate, ca_key=None).store(tx)
                self.directory.store(tx, response.roster)
                for listener in self.on_joined:
                    listener(tx)

            await self._store.write(adopt)
            own.ca_certificate, own.ca_key, own.certificate = invite.ca_certificate, None, certificate
            self.directory.superseded_by, rank = "", self.directory.rank
            self.directory.show(response.roster)
            if self.directory.rank < rank:
                # It had a rival list. Peers go by the highest rank that a link has brought them.
                self.links.close_all()
            self.reach.publish()
        # So that the command after `peer join` finds the peers and their workers.
        await self._await_links(but=())
        await self.catch_up_peers()

    async def hear_all(self) -> None:
        """Returns with the newest list that any peer within reach has."""
        await self._await_links(but=self.links.faults)
        await self.catch_up_peers(_FIRST_LINKS_S)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.links.spreading.settled.wait(), _FIRST_LINKS_S)

    async def _await_links(self, but: Container[str]) -> None:
        links, switched = self.links, asyncio.Event()

        def wake(peer: str) -> None:
            switched.set()

        def is_awaited(peer: str) -> bool:
            return not links.get(peer) and links.has_route(peer) and peer not in but

        links.on_switched.append(wake)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LINKS_S):
                while any(map(is_awaited, links.peers())):
                    await switched.wait()
                    switched.clear()
        links.on_switched.remove(wake)

    async def _pong(self, peer: str, request: Empty) -> Empty:
        await self.directory.on_disk()
        return request
