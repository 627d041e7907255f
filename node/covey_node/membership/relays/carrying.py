"""This node as a relay: it joins a circuit from one member to a circuit to another. It does no I/O.

Credit goes back to a sender only when the next link has taken the bytes, so a relay holds at most one window for each
direction, whatever the ends do.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

from covey.errors import Unavailable
from covey.v1.mesh_pb2 import Frame
from covey.v1.relay_pb2 import CircuitOpening, RelayOffer, RelayQuery
from covey_node.membership.links import Links
from covey_node.membership.relays.circuits import SINCE_PROTOCOL, Circuit, Circuits, End

# For links and for bundles: in all, and begun by one member.
MAX_CARRIED = {False: (2048, 512), True: (64, 16)}


class _Passage:
    """Behind each of the two circuits: it hands all on to the other."""

    def __init__(self, onward: Circuit, over: Callable[[], None]) -> None:
        self._onward, self._over = onward, over

    def received(self, data: bytes) -> None:
        self._onward.write(data)

    def sent(self, size_bytes: int) -> None:
        self._onward.passed_on(size_bytes)

    def ended(self, reason: str) -> None:
        self._onward.close(reason)
        self._over()


class Relay:
    def __init__(self, node: str, links: Links, circuits: Circuits, is_released: Callable[[str], bool]) -> None:
        self._node, self._links, self._circuits, self._is_released = node, links, circuits, is_released
        # The circuit that goes on, by the one that came in.
        self.carried: dict[Circuit, Circuit] = {}
        # By whether they are for bundles, and by who began them. All count under "" too.
        self._counts: Counter[tuple[bool, str]] = Counter()
        self.is_on: Callable[[], bool] = lambda: True
        self.is_short_of_memory: Callable[[], bool] = lambda: False
        circuits.takers["target"] = self._take
        links.on_switched.append(self._switched)
        links.answer("FindRelay", RelayQuery, self._offer)

    def settings_changed(self) -> None:
        for pair in [] if self.is_on() else list(self.carried.items()):
            for circuit in pair:
                circuit.abort(f"{self._node} has stopped relaying")

    def _objection(self, source: str, *, bulk: bool) -> str:
        if not self.is_on():
            return "its `mesh.relay` is off"
        if self.is_short_of_memory():
            return "it is short of memory"
        for member, most in zip(("", source), MAX_CARRIED[bulk], strict=True):
            if self._counts[bulk, member] >= most:
                return f"it carries {most:,} {'bundles' if bulk else 'links'} for {member or 'the mesh'} already"
        return ""

    async def _offer(self, asker: str, query: RelayQuery) -> RelayOffer:
        offer = RelayOffer(declines=bool(self._objection(asker, bulk=False)))
        for peer in query.peers:
            if self._circuits.link_to(peer):
                offer.peers.append(peer)
            elif self._links.is_peer(peer) and self._is_released(peer):
                offer.too_old.append(peer)
        return offer

    def _switched(self, peer: str) -> None:
        """So that those who cannot dial it refuse work for it, which could never get there."""
        if (link := self._links.get(peer)) and link.protocol < SINCE_PROTOCOL and not self._links.address_of(peer):
            self._links.broadcast(lambda: Frame(offer=RelayOffer(too_old=[peer])))

    def _take(self, inward: Circuit, target: str) -> End:
        """Only members have links, and a removal closes them, so only members are relayed for."""
        source = inward.link.peer
        if objection := self._objection(source, bulk=inward.bulk):
            raise Unavailable(f"{self._node} declines to relay: {objection}")
        self.carried[inward] = onward = self._circuits.open(target, CircuitOpening(source=source, bulk=inward.bulk))
        self._count(inward, 1)
        over = partial(self._release, inward, onward)
        onward.end = _Passage(inward, over)
        return _Passage(onward, over)

    def _release(self, inward: Circuit, onward: Circuit) -> None:
        """Until both are over, one may still hold bytes."""
        if inward.is_over and onward.is_over and inward in self.carried:
            del self.carried[inward]
            self._count(inward, -1)

    def _count(self, inward: Circuit, change: int) -> None:
        for member in ("", inward.link.peer):
            self._counts[inward.bulk, member] += change
