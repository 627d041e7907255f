"""The origin's side: tells each node which of its workers there is work for, and holds what it offers in return."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, SlotOffer, Wants
from covey.v1.node_pb2 import Worker
from covey.words import State
from covey_node.clock import Clock
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.placing.offering import Offering
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.jobs import Jobs

# How long a node's answer is waited for, where it might be better than what is at hand.
ANSWER_S = 1.0
_OFFERS_SINCE_PROTOCOL = 2
_LATELY_S = 5
_STILL_AT = "SELECT 1 FROM tasks WHERE seq = ? AND executor = ? AND state IN (?, ?)"

# By node and worker: how many tasks could go there.
Wanted = Mapping[str, Mapping[str, int]]


@dataclass(slots=True)
class _Executor:
    told: Wants = field(default_factory=Wants)
    # Since when it has owed an answer.
    asked_at: float | None = None
    # The serial of its last offer, and whether that waits for this node's answer.
    heard: int = 0
    is_open: bool = False
    slots: Counter[str] = field(default_factory=Counter)
    busy: Counter[str] = field(default_factory=Counter)
    # Of a node of the first release: its last sign of life, and by worker the tasks that were placed there.
    heard_at: float = float("-inf")
    placed: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))


class Offers:
    # Told when a node has answered, or its link has changed.
    on_news: Callable[[], None]

    def __init__(
        self, node: str, store: Store, clock: Clock, links: Links, workers: MeshWorkers, offering: Offering
    ) -> None:
        self._node, self._clock, self._links, self._workers, self._offering = node, clock, links, workers, offering
        self._executors = defaultdict[str, _Executor](_Executor)
        self._serials = itertools.count(1)
        self._wanted: Wanted = {}
        self._unsent: set[str] = set()
        self.jobs = Jobs()
        offering.to_self = lambda offer: self._hear(node, offer)
        links.on_frame.append(self._received)
        links.on_switched.append(self._switched)
        store.after_commit.append(self._send)

    def want(self, db: Reader, wanted: Wanted) -> None:
        """Ahead of placing. Peers are told only afterwards, of what is left."""
        self._wanted = wanted
        self._tell(self._node, answers=False)
        for node in filter(self._makes_no_offers, wanted):
            self._infer(db, node)

    def answer(self, wanted: Wanted, still_weighed: Callable[[str], bool]) -> None:
        """After placing: gives back what is left of each offer, unless that is `still_weighed`."""
        self._wanted = wanted
        for node in dict.fromkeys([*self._executors, *wanted]):
            if not self._makes_no_offers(node):
                self._tell(node, answers=not (self._executors[node].slots.total() and still_weighed(node)))

    def free(self, worker: Worker) -> int:
        return self._executors[worker.node].slots[worker.name]

    def busyness(self, worker: Worker) -> float:
        return self._executors[worker.node].busy[worker.name] / max(worker.concurrency, 1)

    def use(self, worker: Worker, seq: int) -> None:
        executor = self._executors[worker.node]
        executor.slots[worker.name] -= 1
        executor.busy[worker.name] += 1
        if self._makes_no_offers(worker.node):
            executor.placed[worker.name].add(seq)

    def may_yet_offer(self, worker: Worker) -> bool:
        """Whether its node has just been asked, or is about to be."""
        executor = self._executors[worker.node]
        if executor.is_open:
            return False
        if executor.asked_at is not None:
            return self._clock.now() < executor.asked_at + ANSWER_S
        is_news = self._wanted.get(worker.node, {}).get(worker.name, 0) > executor.told.slots.get(worker.name, 0)
        return is_news and not self._makes_no_offers(worker.node)

    def is_silent(self, node: str) -> bool:
        asked_at = self._executors[node].asked_at if node in self._executors else None
        return asked_at is not None and self._clock.now() > asked_at + ANSWER_S

    def _tell(self, node: str, *, answers: bool) -> None:
        executor, slots = self._executors[node], self._wanted.get(node, {})
        answers &= executor.is_open
        if not answers and slots == dict(executor.told.slots):
            return
        if answers:
            executor.is_open, executor.slots = False, Counter()
        answered = executor.told.answers if executor.is_open else executor.heard
        executor.told = Wants(serial=next(self._serials), answers=answered, slots=slots)
        if executor.asked_at is None:
            executor.asked_at = self._clock.now()
        if node == self._node:
            self._offering.hear(node, executor.told)
        else:
            self._unsent.add(node)

    def _hear(self, node: str, offer: SlotOffer) -> None:
        executor = self._executors[node]
        if offer.serial <= executor.heard:
            return
        executor.heard, executor.is_open = offer.serial, bool(offer.slots)
        executor.slots, executor.busy = Counter(dict(offer.slots)), Counter(dict(offer.busy))
        executor.asked_at = None if offer.answers >= executor.told.serial else self._clock.now()
        self.on_news()

    def _makes_no_offers(self, node: str) -> bool:
        return bool((link := self._links.get(node)) and link.protocol < _OFFERS_SINCE_PROTOCOL)

    def _infer(self, db: Reader, node: str) -> None:
        """What it would offer, by its reports of load and by what it has been sent. It must have been heard lately."""
        executor, now = self._executors[node], self._clock.now()
        executor.slots, executor.busy = Counter(), Counter()
        if now - executor.heard_at > _LATELY_S:
            if executor.asked_at is None:
                executor.asked_at = now
                self.jobs.start(next(self._serials), self._workers.refresh(node))
            return
        for name in self._wanted[node]:
            if worker := self._workers.get(node, name):
                placed = executor.placed[name]
                placed -= {seq for seq in placed if not db.one(_STILL_AT, seq, node, State.QUEUED, State.RUNNING)}
                executor.busy[name] = max(len(placed), self._workers.reported_tasks(worker))
                executor.slots[name] = max(worker.concurrency - executor.busy[name], 0)

    def _received(self, link: Link, frame: Frame) -> None:
        if link.protocol < _OFFERS_SINCE_PROTOCOL:
            executor = self._executors[link.peer]
            executor.heard_at, executor.asked_at = self._clock.now(), None
            if link.peer in self._wanted:
                self.on_news()
        elif frame.HasField("slot_offer"):
            self._hear(link.peer, frame.slot_offer)

    def _switched(self, peer: str) -> None:
        if not (executor := self._executors.get(peer)):
            return
        if not self._links.get(peer):
            del self._executors[peer]
        elif executor.told.serial:
            self._unsent.add(peer)
        self.on_news()

    def _send(self, tx: Tx) -> None:
        """Behind the assignments of the same commit."""
        while self._unsent:
            if (link := self._links.get(peer := self._unsent.pop())) and peer in self._executors:
                link.send(Frame(wants=self._executors[peer].told))
