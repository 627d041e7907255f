"""Passes the list of members and users on: each node announces its rank, and one that is behind asks one peer.

Work must not overtake the list that it rests on, such as the first task of a new user. So a peer that is behind is also
sent what it lacks ahead of the next delivery, call or answer.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, RosterNews, RosterPatch, SignedRoster
from covey_node.clock import Clock, Timer
from covey_node.membership import patches
from covey_node.membership.identity import Identity
from covey_node.users.lineage import Rank
from covey_node.users.roster import Directory

_FETCH_TIMEOUT_S = 2
_KEPT_PATCHES = 64
# A patch is made for the list that this node last announced, and it may have moved on since.
_KEPT_LISTS = 4


class Spreading:
    def __init__(
        self,
        identity: Identity,
        directory: Directory,
        clock: Clock,
        link_to: Callable[[str], Link | None],
        connected: Callable[[], list[str]],
    ) -> None:
        self._identity, self._directory, self._clock = identity, directory, clock
        self._link_to, self._connected = link_to, connected
        self._lists = deque([(directory.version, directory.signed.roster)], _KEPT_LISTS)
        self._patches = deque[RosterPatch](maxlen=_KEPT_PATCHES)
        # What each linked peer has announced. A released one announces nothing.
        self._announced: dict[str, Rank] = {}
        # What each was last sent on the link in use, and whether whole.
        self._sent: dict[str, tuple[Rank, bool]] = {}
        # Whom to ask, in turn, and whether for the whole list.
        self._ahead: dict[str, bool] = {}
        self._asked: tuple[str, Timer] | None = None
        # Set while no peer is being asked.
        self.settled = asyncio.Event()
        self.settled.set()

    def greeting(self, peer: str, *, with_list: bool) -> Frame:
        """A founder gets the list at once: if it was restored or replaced, it must not write before it knows."""
        is_whole = with_list or peer in self._directory.founders
        return Frame(news=self._news(), roster=self._directory.signed if is_whole else None)

    def note_rank(self, peer: str, frame: Frame) -> None:
        if frame.HasField("news"):
            rank = Rank(tuple(frame.news.path), -frame.news.begun_at, frame.news.version)
            self._announced[peer] = max(rank, self._announced.get(peer, rank))

    def switched(self, peer: str) -> None:
        self._sent.pop(peer, None)
        if link := self._link_to(peer):
            self._announce(link)
            self._ahead.setdefault(peer, False)
        else:
            self._announced.pop(peer, None)
        self._fetch(done_with=peer)

    def changed(self) -> None:
        self._keep_patch()
        for peer in self._connected():
            if link := self._link_to(peer):
                self._announce(link)
        if self._asked and not self._is_ahead(self._asked[0]):
            self._fetch(done_with=self._asked[0])

    def received(self, peer: str, frame: Frame) -> None:
        news, is_answer = frame.news, frame.HasField("roster") or bool(frame.news.patches)
        self.note_rank(peer, frame)
        if frame.HasField("roster"):
            self._directory.learn(frame.roster, self._identity.ca_certificate)
        elif news.patches and self._is_ahead(peer):
            self._directory.learn(self._patched(news), self._identity.ca_certificate)
        if not (link := self._link_to(peer)):
            return
        if news.wants:
            self._give(link, whole=news.wants == RosterNews.WANTS_WHOLE)
        if self._is_ahead(peer) and not frame.HasField("roster"):
            self._ahead[peer] = is_answer or self._ahead.get(peer, False)
        self._fetch(done_with=peer if is_answer else "")

    def _keep_patch(self) -> None:
        (version, old), new = self._lists[-1], self._directory.signed.roster
        if new != old:
            self._patches.append(patches.between(old, new, version))
            self._lists.append((self._directory.version, new))

    def _news(self) -> RosterNews:
        path, seniority, version = self._directory.rank
        return RosterNews(path=path, begun_at=-seniority, version=version)

    def _is_ahead(self, peer: str) -> bool:
        return peer in self._announced and self._announced[peer] > self._directory.rank

    def _announce(self, link: Link) -> None:
        if link.peer in self._announced:
            link.send(Frame(news=self._news()))
            link.before_work = partial(self._give, link, whole=False)
        else:
            link.send(Frame(roster=self._directory.signed))

    def _give(self, link: Link, *, whole: bool) -> None:
        rank, signed = self._directory.rank, self._directory.signed
        announced = self._announced.get(link.peer, rank)
        sent, was_whole = self._sent.get(link.peer, (announced, False))
        if announced >= rank or (sent == rank and (was_whole or not whole)):
            return
        self._keep_patch()
        news, bases = self._news(), [patch.base_version for patch in self._patches]
        if not whole and (base := max(announced, sent).version) in bases:
            news.patches.extend(list(self._patches)[bases.index(base) :])
            news.signature = signed.signature
        if whole := not news.patches or news.ByteSize() > signed.ByteSize():
            news = self._news()
        self._sent[link.peer] = rank, whole
        link.send(Frame(news=news, roster=signed if whole else None))

    def _patched(self, news: RosterNews) -> SignedRoster:
        data = dict(self._lists).get(news.patches[0].base_version, b"")
        for patch in news.patches[:_KEPT_PATCHES]:
            data = patches.apply(data, patch)
        return SignedRoster(roster=data, signature=news.signature)

    def _fetch(self, done_with: str) -> None:
        """One that fails to give what it announced goes to the end of the line, so the others get asked."""
        if self._asked and self._asked[0] == done_with:
            self._asked[1].cancel()
            self._asked = None
        while self._ahead and not self._asked:
            whole = self._ahead.pop(peer := next(iter(self._ahead)))
            if self._is_ahead(peer) and (link := self._link_to(peer)):
                news = self._news()
                news.wants = RosterNews.WANTS_WHOLE if whole else RosterNews.WANTS_PATCHES
                link.send(Frame(news=news))
                self._asked = peer, self._clock.call_later(_FETCH_TIMEOUT_S, partial(self._fetch, peer))
        if self._asked:
            self.settled.clear()
        else:
            self.settled.set()
