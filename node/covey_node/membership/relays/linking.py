"""Keeps a link through a relay to every peer that has no other, and ends it once a direct one has taken over."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable

from google.protobuf.empty_pb2 import Empty

from covey.backoff import Backoff
from covey.errors import CoveyError
from covey.mesh.link import Link
from covey_node.membership.links import CALL_TIMEOUT_S, Links
from covey_node.membership.relays.search import RelaySearch
from covey_node.membership.versions import Versions
from covey_node.users.roster import Directory

log = logging.getLogger(__name__)

# Is given a peer and a relay. It returns when the link has ended, and refuses if it never opened.
Dial = Callable[[str, str], Awaitable[None]]

# For a direct link that has neither come nor failed: the peer is to dial, or its address is a black hole.
DIRECT_FIRST_S = 3.0
_YIELD_S = 0.3
_BACKOFF = Backoff.doubling(0.1, 30.0)


class RelayedLinks:
    def __init__(self, node: str, directory: Directory, links: Links, search: RelaySearch, versions: Versions) -> None:
        self._node, self._directory, self._links, self._search, self._versions = (
            node,
            directory,
            links,
            search,
            versions,
        )
        self._dial: Dial | None = None
        self._keeping: dict[str, asyncio.Task[None]] = {}
        self._retiring: dict[Link, asyncio.Task[None]] = {}
        # Set once it is no use to wait for a direct link.
        self._no_direct = defaultdict[str, asyncio.Event](asyncio.Event)
        links.may_be_relayed = self._is_possible
        links.on_switched.append(self._switched)
        links.on_overtaken.append(self._overtaken)
        directory.on_changed.append(self._review_all)

    def start(self, dial: Dial) -> None:
        self._dial = dial
        self._review_all()

    async def stop(self) -> None:
        self._dial, jobs = None, [*self._keeping.values(), *self._retiring.values()]
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, self._search.stop(), return_exceptions=True)

    def direct_failed(self, peer: str) -> None:
        self._no_direct[peer].set()

    def _is_possible(self, peer: str) -> bool:
        """For two that do not listen. Their relay must, and all three must know of relays."""
        is_released = self._versions.knows_no_grants
        if peer in self._search.too_old or is_released(peer):
            return False
        others = filter(self._links.is_peer, self._directory.members)
        return any(self._links.address_of(other) and not is_released(other) for other in others)

    def _is_wanted(self, peer: str) -> bool:
        return bool(self._dial) and self._links.is_peer(peer) and not self._links.get(peer)

    def _review_all(self) -> None:
        for peer in [peer for peer in self._keeping if not self._links.is_peer(peer)]:
            self._keeping.pop(peer).cancel()
            self._no_direct.pop(peer, None)
            self._links.relay_faults.pop(peer, None)
            self._search.forget(peer)
        for peer in self._links.peers():
            self._review(peer)

    def _review(self, peer: str) -> None:
        if self._is_wanted(peer) and (peer not in self._keeping or self._keeping[peer].done()):
            self._keeping[peer] = asyncio.create_task(self._keep_linked(peer))

    def _switched(self, peer: str) -> None:
        self._review(peer)
        if not (link := self._links.get(peer)):
            return
        self._links.relay_faults.pop(peer, None)
        # Whoever waits for a direct link is done, and the next to wait begins anew.
        self._no_direct[peer].set()
        if not link.relay:
            del self._no_direct[peer]

    async def _keep_linked(self, peer: str) -> None:
        pauses, pause_s, said = _BACKOFF.pauses(), 0.0, set[str]()
        while self._is_wanted(peer) and (dial := self._dial):
            if (self._links.address or self._links.address_of(peer)) and not self._no_direct[peer].is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._no_direct[peer].wait(), DIRECT_FIRST_S)
                if self._is_wanted(peer):
                    self.direct_failed(peer)
            if not (self._is_wanted(peer) and (relay := await self._search.next_relay(peer, pause_s))):
                pause_s = 0
                continue
            # Both may have found one, so one gives way for a moment.
            await asyncio.sleep(_YIELD_S if peer < self._node else 0)
            try:
                if self._is_wanted(peer):
                    await dial(peer, relay)
                    pauses.reset()
                    said.clear()
            except CoveyError as error:
                if error.message not in said and not self._links.get(peer):
                    said.add(error.message)
                    self._links.relay_faults[peer] = error.message
                    log.info("No link to %s through %s: %s", peer, relay, error.message)
                    self._search.faults_changed()
            pause_s = pauses.next_s()

    def _overtaken(self, link: Link) -> None:
        """The side that dialed it ends it. The other may have a direct link only because that has not timed out yet."""
        if self._dial and link.dialed_here and link not in self._retiring:
            self._retiring[link] = asyncio.create_task(self._retire(link))

    async def _retire(self, link: Link) -> None:
        """The outbox has moved already. Calls cannot, so those that are under way get their answers first."""
        try:
            with contextlib.suppress(CoveyError):
                # Once the peer answers on the direct link it calls only there, and its last calls come before the pong.
                await self._links.call(link.peer, "Ping", Empty(), Empty)
                await link.call("Ping", b"", CALL_TIMEOUT_S)
                await link.finish_calls()
                await link.call("Ping", b"", CALL_TIMEOUT_S)
            if self._links.get(link.peer) is not link:
                self._links.close(link)
        finally:
            del self._retiring[link]
