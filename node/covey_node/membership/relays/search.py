"""Finds the members that could relay to a peer, by asking. Nothing is said while nothing changes.

A way through a relay appears when one of its two links does, and the member at the end of that link asks then. A member
that has lost a link cannot tell whether the peer is down, and asks only as many neighbours as it lacks direct links.
That is enough: of two that are cut apart, the one that lacks more asks more neighbours than the other can be lacking.
So a member that is simply down costs each of the others a few questions, once, however large the mesh is.
"""

import asyncio
import zlib
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from covey.errors import CoveyError
from covey.limits import MAX_WAIT_S
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame
from covey.v1.relay_pb2 import RelayOffer, RelayQuery
from covey_node.membership.links import Links
from covey_node.membership.relays.circuits import Circuits

_SPARE_QUESTIONS = 4
_SILENT_AFTER_S = 3
# Links break in bunches, and one round of questions serves them all.
_GATHER_S = 0.05


@dataclass(slots=True)
class _Sought:
    # Those that have said that they reach it, and have not been tried since. The first to answer is first.
    offers: dict[str, None] = field(default_factory=dict)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class RelaySearch:
    def __init__(self, node: str, links: Links, circuits: Circuits) -> None:
        self._node, self._links, self._circuits = node, links, circuits
        self._sought: dict[str, _Sought] = {}
        self._asking: set[asyncio.Task[object]] = set()
        self._is_round_due = False
        # Peers of which a neighbour has said that they run a release without relays.
        self.too_old: set[str] = set()
        # Told when there is more to say on why a peer has no link.
        self.faults_changed: Callable[[], None] = lambda: None
        links.on_switched.append(self._switched)
        links.on_frame.append(self._received)

    async def next_relay(self, peer: str, ask_after_s: float) -> str | None:
        """Waits for an offer, and begins one round of questions if none has come in time. None after `forget`."""
        sought = self._sought.setdefault(peer, _Sought())
        if not sought.offers:
            timer = asyncio.get_running_loop().call_later(ask_after_s, self._begin_round)
            sought.changed.clear()
            try:
                await sought.changed.wait()
            finally:
                timer.cancel()
        relay = next(iter(sought.offers), None)
        sought.offers.pop(relay or "", None)
        return relay

    def forget(self, peer: str) -> None:
        self.too_old.discard(peer)
        if sought := self._sought.pop(peer, None):
            sought.offers.clear()
            sought.changed.set()

    async def stop(self) -> None:
        self._sought.clear()
        for asking in self._asking:
            asking.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)

    def _switched(self, peer: str) -> None:
        if self._links.get(peer):
            self.forget(peer)
        if self._sought and self._circuits.link_to(peer):
            self._spawn(self._ask_until_answered(iter([peer])))

    def _received(self, link: Link, frame: Frame) -> None:
        if frame.HasField("offer"):
            self._note(link.peer, frame.offer)

    def _begin_round(self) -> None:
        if not self._is_round_due:
            self._is_round_due = True
            self._spawn(self._round())

    async def _round(self) -> None:
        await asyncio.sleep(_GATHER_S)
        self._is_round_due, peers = False, self._links.peers()
        lacking = sum(not (link := self._links.get(peer)) or bool(link.relay) for peer in peers)
        # Each member has an order of its own, so that the questions and the work are spread.
        order = sorted(filter(self._circuits.link_to, peers), key=lambda n: zlib.crc32(f"{self._node} {n}".encode()))
        neighbours = iter(order)
        for _ in order[: lacking + _SPARE_QUESTIONS]:
            self._spawn(self._ask_until_answered(neighbours))

    async def _ask_until_answered(self, neighbours: Iterator[str]) -> None:
        """One that is silent, or would decline, does not count."""
        for neighbour in neighbours:
            if not self._sought:
                return
            await asyncio.wait([asking := self._spawn(self._ask(neighbour))], timeout=_SILENT_AFTER_S)
            if asking.done() and asking.result():
                return

    async def _ask(self, neighbour: str) -> bool:
        """Returns whether it would relay. A late answer counts too, since no event would bring the question again."""
        try:
            query = RelayQuery(peers=self._sought)
            offer = await self._links.call(neighbour, "FindRelay", query, RelayOffer, MAX_WAIT_S)
        except CoveyError:
            return False
        self._note(neighbour, offer)
        return not offer.declines

    def _note(self, neighbour: str, offer: RelayOffer) -> None:
        """One that would decline is tried all the same: it says why, and may have changed its mind."""
        if found := (self._sought.keys() & offer.too_old) - self.too_old:
            self.too_old |= found
            self.faults_changed()
        for peer in offer.peers:
            if sought := self._sought.get(peer):
                self.too_old.discard(peer)
                sought.offers[neighbour] = None
                sought.changed.set()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        self._asking.add(asking := asyncio.create_task(work))
        asking.add_done_callback(self._asking.discard)
        return asking
