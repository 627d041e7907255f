"""The executor's side: offers each free slot to those who want it, in turn, and keeps it for them until they answer.

Nothing here is stored. An origin has one open offer at most, so one that falls silent gets no more.
"""

import asyncio
import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, SlotOffer, Wants
from covey_node.clock import Clock, Timer
from covey_node.membership.links import Links
from covey_node.placing.room import Room
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher

MOST_WANTED = 256
_KEPT_FOR_S = 3
# The tasks that named the worker take their turn as one origin does.
_OWN_QUEUE = ""


@dataclass(slots=True)
class _Origin:
    wants: Wants = field(default_factory=Wants)
    is_owed_answer: bool = False
    open_offer: SlotOffer | None = None


@dataclass(slots=True)
class _Kept:
    slots: Counter[str]
    # Those of the workers that need a process for each.
    with_process: set[str]
    timer: Timer


class Offering:
    # Gives an offer to this node as an origin.
    to_self: Callable[[SlotOffer], None]

    def __init__(
        self, store: Store, clock: Clock, links: Links, catalog: Catalog, dispatcher: Dispatcher, room: Room
    ) -> None:
        self._store, self._clock, self._links = store, clock, links
        self._catalog, self._dispatcher, self._room, self._node = catalog, dispatcher, room, catalog.node
        # Told when slots were kept in vain.
        self.on_unused: list[Callable[[], None]] = []
        self._origins: dict[str, _Origin] = {}
        # For each worker that is wanted: whose turn it is.
        self._turns = OrderedDict[str, OrderedDict[str, None]]()
        self._kept: dict[Hashable, _Kept] = {}
        self._serials = itertools.count(1)
        self._unsent: dict[str, SlotOffer] = {}
        self._has_news = self._took_last_process = False
        links.on_frame.append(self._received)
        links.on_switched.append(self._switched)
        store.after_commit.append(self._send)

    def hear(self, node: str, wants: Wants) -> None:
        origin = self._origins.setdefault(node, _Origin())
        if wants.serial <= origin.wants.serial:
            return
        self._take_turns(node, origin.wants, wants)
        origin.wants, origin.is_owed_answer, self._has_news = wants, True, True
        if origin.open_offer and wants.answers >= origin.open_offer.serial:
            origin.open_offer = None
            self.release(node)
        self._store.stir()

    def share(self, tx: Tx) -> None:
        """Before each commit, ahead of the start of turns."""
        if not (self._turns or self._has_news):
            return
        self._has_news, given = False, self._give_out()
        for node, origin in self._origins.items():
            if (slots := given.get(node)) or (origin.is_owed_answer and not origin.open_offer):
                origin.is_owed_answer = False
                offer = SlotOffer(serial=next(self._serials), answers=origin.wants.serial, slots=slots)
                if slots:
                    offer.busy.update({name: self._dispatcher.tasks_held_by(name) for name in slots})
                    origin.open_offer = offer
                    self.keep(node, slots, _KEPT_FOR_S)
                if node == self._node:
                    self.to_self(offer)
                else:
                    self._unsent[node] = offer

    def keep(self, key: Hashable, slots: Counter[str], for_s: float) -> None:
        """Nothing else starts in them, and they are offered to no one."""
        self.release(key)
        timer = self._clock.call_later(for_s, partial(self.release, key))
        kept = self._kept[key] = _Kept(slots, set(filter(self._room.uses_process, slots)), timer)
        for name, count in slots.items():
            self._dispatcher.reserve(name, count, uses_process=name in kept.with_process)

    def use(self, key: Hashable, name: str) -> None:
        """The task for which a slot was kept has come."""
        if (kept := self._kept.get(key)) and kept.slots[name]:
            kept.slots[name] -= 1
            self._dispatcher.reserve(name, -1, uses_process=name in kept.with_process)

    def release(self, key: Hashable) -> None:
        if not (kept := self._kept.pop(key, None)):
            return
        kept.timer.cancel()
        for name, count in (+kept.slots).items():
            self._dispatcher.reserve(name, -count, uses_process=name in kept.with_process)
        if kept.slots.total():
            self._store.stir()
            for listener in self.on_unused:
                listener()

    def _give_out(self) -> dict[str, Counter[str]]:
        room, reserved = self._room, self._dispatcher.reserved
        with_room = [name for name in self._turns if room.free_slots(name) > reserved.get(name, 0)]
        if not with_room or room.is_shut():
            return {}
        processes, given = room.free_processes() - self._dispatcher.reserved_processes, dict[str, Counter[str]]()
        if processes > 0 and self._took_last_process and self._dispatcher.is_starved():
            # The queues that wait for a process have their turn too.
            processes, self._took_last_process = processes - 1, False
            self._store.stir()
        for name in with_room:
            free, uses_process = room.free_slots(name) - reserved.get(name, 0), room.uses_process(name)
            takers = self._deal(name, min(free, processes) if uses_process else free)
            processes -= uses_process * takers.total()
            if takers.pop(_OWN_QUEUE, 0):
                self._store.stir()  # In case it cannot start after all.
            for node, count in takers.items():
                given.setdefault(node, Counter())[name] = count
                self._took_last_process |= uses_process
                self._turns.move_to_end(name)
        return given

    def _deal(self, name: str, slots: int) -> Counter[str]:
        turns, dealt = self._turns[name], Counter[str]()
        wanted = {node: count for node in turns if node != _OWN_QUEUE and (count := self._wanted_by(node, name))}
        left = sum(wanted.values())
        wanted[_OWN_QUEUE] = self._dispatcher.ready_for(name)
        for _ in range(slots):
            if not left:
                break
            node = next(node for node in turns if dealt[node] < wanted.get(node, 0))
            dealt[node] += 1
            left -= node != _OWN_QUEUE
            turns.move_to_end(node)
        return dealt

    def _wanted_by(self, node: str, name: str) -> int:
        origin = self._origins[node]
        is_barred = node != self._node and (self._catalog.draining or not self._catalog.worker_settings()[name].peers)
        return 0 if origin.open_offer or is_barred else min(origin.wants.slots[name], MOST_WANTED)

    def _take_turns(self, node: str, was: Wants, wants: Wants) -> None:
        for name in was.slots.keys() - wants.slots.keys():
            del self._turns[name][node]
            if len(self._turns[name]) == 1:
                del self._turns[name]
        for name in sorted(wants.slots):
            self._turns.setdefault(name, OrderedDict({_OWN_QUEUE: None})).setdefault(node)

    def _received(self, link: Link, frame: Frame) -> None:
        if frame.HasField("wants"):
            (wants := Wants()).CopyFrom(frame.wants)
            # In line behind the assignments that it follows, for which the slots are still kept.
            heard = self._store.write(partial(self._hear_on, link, wants), f"@{link.peer}")
            heard.add_done_callback(asyncio.Future.exception)

    def _hear_on(self, link: Link, wants: Wants, tx: Tx) -> None:
        if not link.closed.is_set():
            self.hear(link.peer, wants)

    def _switched(self, peer: str) -> None:
        if not (origin := self._origins.get(peer)):
            return
        if not self._links.get(peer):
            self._take_turns(peer, self._origins.pop(peer).wants, Wants())
            self._unsent.pop(peer, None)
            self.release(peer)
        elif origin.open_offer:
            self._unsent[peer] = origin.open_offer
        else:
            origin.is_owed_answer = self._has_news = True
        self._store.stir()

    def _send(self, tx: Tx) -> None:
        while self._unsent:
            peer, offer = self._unsent.popitem()
            if link := self._links.get(peer):
                link.send(Frame(slot_offer=offer))
