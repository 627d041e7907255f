"""What an owner does about the use of their machine: evicting turns and checks, and pausing workers."""

import asyncio
from collections import Counter

from covey.errors import InvalidArgument, UnknownWorker
from covey.v1.node_pb2 import Eviction, EvictWorkerRequest, NameRequest, Worker
from covey_node.audit.entries import Action, append
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.mesh import Mesh
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER, Caller, acting_user
from covey_node.workers.lapses import Lapses
from covey_node.workers.occupancy import Occupancy, Use
from covey_node.workers.pauses import Pauses

_STOP_PATIENCE_S = 15


class Owning:
    def __init__(
        self, store: Store, mesh: Mesh, workers: MeshWorkers, occupancy: Occupancy, pauses: Pauses, lapses: Lapses
    ) -> None:
        self._store, self._mesh, self._workers = store, mesh, workers
        self._occupancy, self._pauses, self._lapses = occupancy, pauses, lapses
        self._node = mesh.identity.name
        self._owner = acting_user(OWNER, self._node)

    @operation("EvictWorker", at=Where.HERE)
    async def evict(self, caller: Caller, request: EvictWorkerRequest) -> Eviction:
        caller.require_owner("evict a worker's turns")
        if not request.begun_by >= 0:
            raise InvalidArgument("begun_by must not be negative")
        handle = request.name if "@" in request.name else f"{request.name}@{self._node}"
        user = self._owner if request.user == OWNER else request.user
        # A check runs here for a peer's worker too, and a removed worker's turn goes on.
        if not (held := [use for use in self._occupancy.uses() if use.worker == handle]):
            self._own(request.name)
        chosen = [use for use in held if user in ("", _user_of(use)) and use.since <= (request.begun_by or use.since)]

        def note(tx: Tx) -> None:
            counts = Counter((_user_of(use), use.is_check) for use in chosen)
            for name in sorted({name for name, _ in counts}):
                turns, checks = (str(counts[name, is_check] or "") for is_check in (False, True))
                append(tx, self._owner, Action.WORKER_EVICTED, handle, user=name, turns=turns, checks=checks)

        await self._store.write(note)
        if ending := [task for use in chosen if (task := use.evict())]:
            await asyncio.wait(ending, timeout=_STOP_PATIENCE_S)
            await self._store.settled()
        checks = sum(use.is_check for use in chosen)
        users = sorted({*map(_user_of, chosen)})
        return Eviction(worker=handle, turns=len(chosen) - checks, checks=checks, users=users)

    @operation("PauseWorker", at=Where.HERE)
    async def pause(self, caller: Caller, request: NameRequest) -> Worker:
        caller.require_owner("pause a worker")
        return await self._set(self._own(request.name), Action.WORKER_PAUSED)

    @operation("ResumeWorker", at=Where.HERE)
    async def resume(self, caller: Caller, request: NameRequest) -> Worker:
        caller.require_owner("resume a worker")
        return await self._set(self._own(request.name), Action.WORKER_RESUMED)

    async def _set(self, worker: Worker, action: Action) -> Worker:
        def store(tx: Tx) -> None:
            paused = action == Action.WORKER_PAUSED
            had_lapse = not paused and self._lapses.end(tx, worker.name)
            if self._pauses.set(tx, worker.name, paused=paused) or had_lapse:
                append(tx, self._owner, action, worker.handle)

        await self._store.write(store)
        # So that the next task, wherever it is sent, is placed with this in mind.
        await self._mesh.catch_up_peers()
        return next((now for now in self._workers.listing() if now.handle == worker.handle), worker)

    def _own(self, given: str) -> Worker:
        if worker := self._workers.local.get(given.removesuffix(f"@{self._node}")):
            return worker
        raise UnknownWorker(
            f"{self._node} has no worker {given[:80]!r}", "A worker's owner does this, on the worker's own node."
        )


def _user_of(use: Use) -> str:
    return use.row.task.user or "nobody"
