"""The workers of the whole mesh: this node's own, and what each peer last said of its."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, Load
from covey.v1.node_pb2 import Worker, WorkerList
from covey_node.clock import Alarm, Clock
from covey_node.membership.links import Links
from covey_node.store import aside
from covey_node.store.database import Store
from covey_node.store.transaction import Tx

_LOAD_EVERY_S = 0.25
# Every busy node tells every other, so in a large mesh each must do so less often.
_MOST_LOADS_PER_S = 80
_REFRESH_TIMEOUT_S = 2


@dataclass(frozen=True, slots=True)
class LocalWorkers:
    get: Callable[[str], Worker | None]
    all: Callable[[], list[Worker]]
    load: Callable[[], Load]
    tasks_held_by: Callable[[str], int]


class MeshWorkers:
    def __init__(self, node: str, local: LocalWorkers, links: Links, store: Store, clock: Clock) -> None:
        self.local = local
        self.on_changed: list[Callable[[], None]] = []
        self.on_catalog_changed: list[Callable[[], None]] = []
        self._node, self._links, self._store, self._clock = node, links, store, clock
        self._catalogs = {
            peer: _by_name(peer, aside.parsed(store.reader, WorkerList, stored, f"workers of {peer}") or WorkerList())
            for peer, stored in store.reader.all("SELECT peer, workers FROM catalogs")
        }
        self._loads: dict[str, Load] = {}
        self._shortened_at: dict[str, dict[str, float]] = {}
        self._known_as: dict[str, list[Worker]] = {}
        self._load_alarm = Alarm(clock, self._tell_load)
        links.on_switched.append(self._switched)
        links.on_frame.append(self._received)
        links.answer("Describe", Empty, self._describe)

    def get(self, node: str, name: str) -> Worker | None:
        return self.local.get(name) if node == self._node else self._catalogs.get(node, {}).get(name)

    def known_as(self, name_or_role: str) -> list[Worker]:
        """The workers of that name or, if there are none, of that role. All of them for an empty word."""
        if known := self._known_as.get(name_or_role):
            return known
        # A name needs no look at the others, which would describe each of thousands of sleeping workers.
        nodes = (self._node, *self._catalogs)
        if not (known := [worker for node in nodes if (worker := self.get(node, name_or_role))]):
            everyone = [*self.local.all(), *(w for catalog in self._catalogs.values() for w in catalog.values())]
            known = [worker for worker in everyone if name_or_role in ("", worker.role)]
        if known:
            self._known_as[name_or_role] = known
        return known

    def lapsed(self, own: Iterable[str]) -> list[Worker]:
        """Those that cannot work, given the names of this node's."""
        far = (worker for catalog in self._catalogs.values() for worker in catalog.values())
        return [worker for worker in (*filter(None, map(self.local.get, list(own))), *far) if worker.HasField("lapse")]

    def is_reachable(self, node: str) -> bool:
        return node == self._node or self._links.get(node) is not None

    def reported_tasks(self, worker: Worker) -> int:
        if worker.node == self._node:
            return self.local.tasks_held_by(worker.name)
        load = self._loads.get(worker.node)
        return load.running.get(worker.name, 0) + load.queued.get(worker.name, 0) if load else 0

    def queue_shortened_at(self, peer: str, worker: str) -> float:
        """When the peer last told of a shorter queue, which may be all of other origins' tasks. 0 if it has not."""
        return self._shortened_at.get(peer, {}).get(worker, 0)

    def listing(self) -> list[Worker]:
        self.local.all()  # It tells of a login that has come or gone.
        loads, listed = self._loads | {self._node: self.local.load()}, []
        for worker in sorted(self.known_as(""), key=lambda w: (w.node != self._node, w.node, w.name)):
            listed.append(shown := Worker())
            shown.CopyFrom(worker)
            shown.ClearField("occupants")  # No peer has a say in these.
            load = loads.get(worker.node, Load())
            shown.running, shown.queued = load.running.get(worker.name, 0), load.queued.get(worker.name, 0)
            shown.state = ("busy" if shown.running else "asleep") if self.is_reachable(worker.node) else "unreachable"
        return listed

    async def refresh(self, peer: str) -> None:
        """Asks now, for an answer that must not miss what was changed a moment ago."""
        with contextlib.suppress(CoveyError):
            self._learn(peer, await self._links.call(peer, "Describe", Empty(), Frame, _REFRESH_TIMEOUT_S))

    async def refresh_all(self) -> None:
        await asyncio.gather(*map(self.refresh, self._links.connected()))

    def settings_changed(self) -> None:
        self._links.broadcast(self._description)
        self._changed(catalog=True)

    def load_changed(self) -> None:
        pause_s = max(_LOAD_EVERY_S, len(self._catalogs) / _MOST_LOADS_PER_S)
        self._load_alarm.set(self._clock.now() + pause_s)

    def forget(self, tx: Tx, peer: str) -> None:
        tx.run("DELETE FROM catalogs WHERE peer = ?", peer)
        self._catalogs.pop(peer, None)
        self._shortened_at.pop(peer, None)
        self._known_as.clear()
        for listener in self.on_catalog_changed:
            tx.after_commit(listener)

    def _description(self) -> Frame:
        return Frame(catalog=WorkerList(workers=self.local.all()), load=self.local.load())

    async def _describe(self, peer: str, request: Empty) -> Frame:
        return self._description()

    def _tell_load(self) -> None:
        self._links.broadcast(lambda: Frame(load=self.local.load()))
        self._changed()

    def _switched(self, peer: str) -> None:
        if link := self._links.get(peer):
            link.send(self._description())
        else:
            self._loads.pop(peer, None)
        self._changed()

    def _received(self, link: Link, frame: Frame) -> None:
        self._learn(link.peer, frame)

    def _learn(self, peer: str, frame: Frame) -> None:
        if frame.HasField("catalog") and (catalog := _by_name(peer, frame.catalog)) != self._catalogs.get(peer):
            self._catalogs[peer] = catalog
            stored = frame.catalog.SerializeToString()
            self._store.post(lambda tx: tx.run("REPLACE INTO catalogs VALUES (?, ?)", peer, stored))
            self._changed(catalog=True)
        if frame.HasField("load") and frame.load != self._loads.get(peer):
            for name, queued in self._loads.get(peer, frame.load).queued.items():
                if frame.load.queued.get(name, 0) < queued and self.get(peer, name):
                    self._shortened_at.setdefault(peer, {})[name] = self._clock.now()
            self._loads[peer] = frame.load
            self._changed()

    def _changed(self, *, catalog: bool = False) -> None:
        if catalog:
            self._known_as.clear()
            for listener in self.on_catalog_changed:
                listener()
        for listener in self.on_changed:
            listener()


def _by_name(peer: str, catalog: WorkerList) -> dict[str, Worker]:
    return {worker.name: worker for worker in catalog.workers if worker.node == peer}
