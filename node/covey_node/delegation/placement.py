"""Chooses the worker and the node for a task, once, when it is accepted."""

import asyncio
import contextlib
import difflib
from collections.abc import Iterable, Mapping
from itertools import cycle, islice

from covey.errors import CoveyError, Draining, UnknownWorker, WrongState
from covey.v1.mesh_pb2 import SessionQuery
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import TaskSpec
from covey_node.delegation.vouching import Vouching
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.kinds import SIDE_KINDS
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller, acting_user, may_use, require_use, user_name

_SESSION_QUERY_TIMEOUT_S = 2


class Placement:
    def __init__(
        self, node: str, store: Store, lifecycle: Lifecycle, workers: MeshWorkers, links: Links, vouching: Vouching
    ) -> None:
        self._node, self._store, self._lifecycle = node, store, lifecycle
        self._workers, self._links, self._vouching = workers, links, vouching
        links.answer("FindSessions", SessionQuery, self._find_sessions)

    async def prepare(self, caller: Caller, targets: Iterable[str]) -> None:
        """Asks peers what `place` may need and this node does not know. Mostly that is nothing."""
        for target in targets:
            word, at, node = target.partition("@")
            if at and self._workers.get(node, word):
                continue
            matches = [] if at else self._workers.known_as(word)
            if not matches:
                await (self._workers.refresh(node) if at else self._workers.refresh_all())
            elif len(matches) > 1:
                persistent = [worker for worker in matches if worker.persistent]
                if persistent and not self._with_session(self._store.reader, caller.scope, persistent):
                    await asyncio.gather(*(self._learn_sessions(caller, worker) for worker in persistent))

    def place(self, tx: Tx, caller: Caller, spec: TaskSpec, followed: Row | None) -> Place:
        if followed:
            return self.place_again(caller, followed)
        if spec.best_of:
            return self._place_contest(caller, spec)
        word, at, node = spec.worker.partition("@")
        if at and not spec.labels and (self._workers.get(node, word) or not self._workers.is_reachable(node)):
            return self._place_at(caller, node, word)
        matches = self._workers.known_as(word)
        if at or spec.labels:
            matches = [worker for worker in matches if (not at or worker.node == node) and _has(worker, spec.labels)]
        if not matches:
            raise self._unknown(spec)
        chosen = matches[0] if len(matches) == 1 else self._choose(tx, caller, matches)
        return self._place_at(caller, chosen.node, chosen.name)

    def spread(self, caller: Caller, spec: TaskSpec, count: int) -> list[Place]:
        """For tasks that need sessions of their own. Workers take turns, the least busy first."""
        word, at, node = spec.worker.partition("@")
        named = self._workers.get(node, word) if at else None
        known = [named] if named else self._workers.known_as(word)
        matches = [w for w in known if (not at or w.node == node) and _has(w, spec.labels)]
        if not matches:
            raise self._unknown(spec)
        user = user_name(caller.scope, self._node)
        if not (usable := [w for w in matches if may_use(w, user, via_peer=caller.via_peer or w.node != self._node)]):
            require_use(matches[0], user, via_peer=caller.via_peer or matches[0].node != self._node)
        if not (fit := [worker for worker in usable if not self._vouching.versions.knows_no_grants(worker.node)]):
            raise WrongState(
                f"the Covey on {usable[0].node} is too old to run a review or a candidate",
                "Upgrade it, or name a worker on another node.",
            )
        fit = [worker for worker in fit if not worker.draining] or fit
        fit = [worker for worker in fit if not worker.paused] or fit
        fit = [worker for worker in fit if self._workers.is_reachable(worker.node)] or fit
        chosen = islice(cycle(sorted(fit, key=self._busyness)), count)
        return [self._place_at(caller, worker.node, worker.name) for worker in chosen]

    def place_again(self, caller: Caller, row: Row) -> Place:
        """For a retry or a follow-up, which must be allowed as a new task would be."""
        if self._has_candidates(self._store.reader, row):
            return self._place_contest(caller, row.assignment(self._store.reader).spec)
        return self._place_at(caller, row.executor or self._node, row.task.worker)

    def _place_contest(self, caller: Caller, spec: TaskSpec) -> Place:
        """It stays here, and is no worker's until one has won. Its candidates are placed when it is ready to run."""
        self.spread(caller, spec, 1)
        return Place("", f"best-of-{spec.best_of}", persistent=False)

    def require_reviews_at(self, origin: str) -> None:
        if self._vouching.versions.knows_no_grants(origin):
            raise WrongState(f"the Covey on {origin}, which sent that task, is too old for a review", "Upgrade it.")

    @staticmethod
    def _has_candidates(db: Reader, row: Row) -> bool:
        return not row.plain and bool(row.assignment(db).spec.best_of)

    def forget(self, tx: Tx, peer: str) -> None:
        tx.run("DELETE FROM sessions WHERE executor = ?", peer)

    def _place_at(self, caller: Caller, node: str, name: str) -> Place:
        worker = self._workers.get(node, name)
        # A draining node's own tasks may still use its workers, or they could not finish.
        own_work = node == self._node and caller.turn_of is not None
        if worker and worker.draining and self._workers.is_reachable(node) and not own_work:
            raise Draining(f"{node} is draining, and takes no new work", retry_after_s=30)
        if node == self._node:
            if not worker:
                raise self._unknown(TaskSpec(worker=f"{name}@{node}"))
            require_use(worker, user_name(caller.scope, node), via_peer=caller.via_peer)
            return Place("", name, worker.persistent)
        if not self._workers.is_reachable(node):
            if node not in self._links.peers():
                raise UnknownWorker(f"the mesh has no node {node!r}", "`covey peer list` shows the nodes.")
            self._links.require_route(node)
        # Whether this user may use it is the executor's decision.
        return Place(node, name, bool(worker and worker.persistent))

    def _choose(self, db: Reader, caller: Caller, matches: list[Worker]) -> Worker:
        user = user_name(caller.scope, self._node)
        usable = [w for w in matches if may_use(w, user, via_peer=caller.via_peer or w.node != self._node)]
        if not usable:
            require_use(matches[0], user, via_peer=caller.via_peer or matches[0].node != self._node)
        usable = [worker for worker in usable if not worker.draining] or usable
        usable = [worker for worker in usable if not worker.paused] or usable
        candidates = self._with_session(db, caller.scope, usable) or usable
        reachable = [worker for worker in candidates if self._workers.is_reachable(worker.node)]
        routable = reachable or [worker for worker in candidates if self._links.has_route(worker.node)]
        return min(routable or candidates, key=self._busyness)

    def _busyness(self, worker: Worker) -> float:
        # A peer's word on its load comes late, so a burst is spread by what this node has sent it.
        sent = self._lifecycle.open_counts.get((self._executor(worker), worker.name), 0)
        return max(sent, self._workers.reported_tasks(worker)) / max(worker.concurrency, 1)

    def _executor(self, worker: Worker) -> str:
        return "" if worker.node == self._node else worker.node

    def _with_session(self, db: Reader, scope: str, workers: list[Worker]) -> list[Worker]:
        sql = "SELECT 1 FROM sessions WHERE scope = ? AND worker = ? AND executor = ?"
        return [w for w in workers if w.persistent and db.one(sql, scope, w.name, self._executor(w))]

    async def _learn_sessions(self, caller: Caller, worker: Worker) -> None:
        """The user may have begun a session there through another node."""
        scope = caller.scope
        query = SessionQuery(acting_user=acting_user(scope, self._node), workers=[worker.name], grant=caller.grant)
        query.acting_user_id = self._vouching.holders.id_of(scope)
        with contextlib.suppress(CoveyError):
            found = await self._links.call(worker.node, "FindSessions", query, SessionQuery, _SESSION_QUERY_TIMEOUT_S)
            if found.workers:
                await self._store.write(lambda tx: _note_session(tx, scope, worker.name, worker.node))

    async def _find_sessions(self, peer: str, query: SessionQuery) -> SessionQuery:
        scope = (await self._vouching.settle(peer, query)).scope
        asked = [worker for name in query.workers if (worker := self._workers.local.get(name))]
        return SessionQuery(workers=[worker.name for worker in self._with_session(self._store.reader, scope, asked)])

    def accepted(self, tx: Tx, row: Row) -> None:
        worker = self._workers.get(row.task.node, row.task.worker)
        if worker and worker.persistent and row.task.kind not in SIDE_KINDS and not self._has_candidates(tx, row):
            _note_session(tx, row.scope, worker.name, row.executor)

    def _unknown(self, spec: TaskSpec) -> UnknownWorker:
        labels = ", ".join(f"{key}={value}" for key, value in sorted(spec.labels.items()))
        asked = " with ".join(filter(None, [spec.worker and repr(spec.worker), labels and f"the labels {labels}"]))
        words = {word for w in self._workers.known_as("")[:1000] for word in (w.handle, w.name, w.role)}
        near = difflib.get_close_matches(spec.worker, words - {spec.worker, ""}, 1)
        return UnknownWorker(f"no worker matches {asked}" + (f"; did you mean {near[0]}?" if near else ""))


def _has(worker: Worker, labels: Mapping[str, str]) -> bool:
    return all(worker.labels.get(key) == value for key, value in labels.items())


def _note_session(tx: Tx, scope: str, worker: str, executor: str) -> None:
    tx.defer("INSERT OR IGNORE INTO sessions VALUES (?, ?, ?)", scope, worker, executor)
