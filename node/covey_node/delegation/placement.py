"""Binds a task that names its worker when it is accepted. Any other is left to wait for one: see placing/."""

import asyncio
import contextlib
import difflib
from collections.abc import Callable, Iterable, Mapping

from covey.errors import CoveyError, Draining, UnknownWorker, WrongState
from covey.v1.mesh_pb2 import SessionQuery, Wish
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import TaskSpec
from covey_node.delegation.vouching import Vouching
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import provisional
from covey_node.tasks.kinds import SIDE_KINDS
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller, acting_user, may_use, require_use, user_name

_SESSION_QUERY_TIMEOUT_S = 2


class Placement:
    # Whether a user has tasks waiting that are to continue a session with a worker of that name.
    is_in_line: Callable[[str, str], bool]

    def __init__(self, node: str, store: Store, workers: MeshWorkers, links: Links, vouching: Vouching) -> None:
        self._node, self._store = node, store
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
                persistent = [worker for worker in matches if worker.persistent and worker.name == word]
                if persistent and not self.with_session(self._store.reader, caller.scope, persistent):
                    await asyncio.gather(*(self._learn_sessions(caller, worker) for worker in persistent))

    def place(self, tx: Tx, caller: Caller, spec: TaskSpec, followed: Row | None) -> Place:
        if followed and (followed.is_unplaced or (not followed.sender and provisional.has(tx, followed))):
            # It learns its place when that of the other is certain.
            return self._place_late(caller, followed.assignment(tx).wish)
        if followed:
            return self._place_with(caller, followed)
        if spec.best_of:
            return self._place_contest(caller, spec)
        word, at, node = spec.worker.partition("@")
        if at and not spec.labels and (self._workers.get(node, word) or not self._workers.is_reachable(node)):
            return self._place_at(caller, node, word)
        matches = self._workers.known_as(word)
        if at or spec.labels:
            matches = self.matches(spec.worker, spec.labels)
        if not matches:
            raise self._unknown(spec)
        if self._is_one_name(word, matches):
            return self._place_at(caller, matches[0].node, word)
        usable = self._require_usable(caller, matches)
        continues = not spec.worktree and matches[0].name == word and any(worker.persistent for worker in usable)
        if continues and not self.is_in_line(caller.scope, spec.worker):
            known = self.with_session(tx, caller.scope, usable)
            if len(known) == 1 and not known[0].draining:
                return self._place_at(caller, known[0].node, word)
        return Place.waiting_for(Wish(worker=spec.worker, labels=spec.labels, continues=continues))

    def spread(self, caller: Caller, spec: TaskSpec, count: int) -> list[Place]:
        """For reviews and candidates, which need sessions of their own."""
        if not (matches := self.matches(spec.worker, spec.labels)):
            raise self._unknown(spec)
        usable = self._require_usable(caller, matches)
        if all(self._vouching.versions.knows_no_grants(worker.node) for worker in usable):
            raise WrongState(
                f"the Covey on {usable[0].node} is too old to run a review or a candidate",
                "Upgrade it, or name a worker on another node.",
            )
        if spec.worker == matches[0].handle or self._is_one_name(spec.worker, matches):
            return [self._place_at(caller, matches[0].node, matches[0].name)] * count
        return [Place.waiting_for(Wish(worker=spec.worker, labels=spec.labels))] * count

    def usable(self, scope: str, target: str, labels: Mapping[str, str], *, via_peer: bool) -> list[Worker]:
        return self._for_user(scope, self.matches(target, labels), via_peer=via_peer)

    def place_again(self, caller: Caller, row: Row) -> Place:
        """For a retry, which must be allowed as a new task would be."""
        if provisional.may_be_placed_anew(self._store.reader, row):
            return self._place_late(caller, row.assignment(self._store.reader).wish)
        return self._place_with(caller, row)

    def _place_with(self, caller: Caller, row: Row) -> Place:
        if self._has_candidates(self._store.reader, row):
            return self._place_contest(caller, row.assignment(self._store.reader).spec)
        return self._place_at(caller, row.executor or self._node, row.task.worker)

    def _place_late(self, caller: Caller, wish: Wish) -> Place:
        if not (matches := self.matches(wish.worker, wish.labels)):
            raise self._unknown(TaskSpec(worker=wish.worker, labels=wish.labels))
        self._require_usable(caller, matches)
        return Place.waiting_for(wish)

    def matches(self, target: str, labels: Mapping[str, str]) -> list[Worker]:
        word, at, node = target.partition("@")
        known = [named] if at and (named := self._workers.get(node, word)) else self._workers.known_as(word)
        return [worker for worker in known if (not at or worker.node == node) and _has(worker, labels)]

    @staticmethod
    def _is_one_name(word: str, matches: list[Worker]) -> bool:
        return len(matches) == 1 and matches[0].name == word

    def _for_user(self, scope: str, workers: list[Worker], *, via_peer: bool) -> list[Worker]:
        user = user_name(scope, self._node)
        return [worker for worker in workers if may_use(worker, user, via_peer=via_peer or worker.node != self._node)]

    def _require_usable(self, caller: Caller, matches: list[Worker]) -> list[Worker]:
        if not (usable := self._for_user(caller.scope, matches, via_peer=caller.via_peer)):
            via_peer = caller.via_peer or matches[0].node != self._node
            require_use(matches[0], user_name(caller.scope, self._node), via_peer=via_peer)
        return usable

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

    def _executor(self, worker: Worker) -> str:
        return "" if worker.node == self._node else worker.node

    def with_session(self, db: Reader, scope: str, workers: list[Worker]) -> list[Worker]:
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
        return SessionQuery(workers=[worker.name for worker in self.with_session(self._store.reader, scope, asked)])

    def accepted(self, tx: Tx, row: Row) -> None:
        # A plain task has a session of its own, but its origin cannot tell what it is on a peer.
        if row.executor if row.plain else not row.assignment(tx).HasField("wish"):
            self._note_session(tx, row)

    def moved(self, tx: Tx, row: Row) -> None:
        """A task that was placed late begins no session for as long as it may be handed back."""
        if row.task.turns and not provisional.is_before_first_answer(row) and row.assignment(tx).HasField("wish"):
            self._note_session(tx, row)

    def _note_session(self, tx: Tx, row: Row) -> None:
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
