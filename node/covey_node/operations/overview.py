"""Looking at the node and its mesh."""

import importlib.metadata
import json
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable

from google.protobuf.empty_pb2 import Empty

from covey.limits import MAX_ATTENTION, MAX_WAIT_S
from covey.v1.node_pb2 import Peer, PeerList, Revision, Status, WorkerList
from covey.v1.task_pb2 import Attention
from covey.v1.task_service_pb2 import ListTasksRequest
from covey.words import CancelCause, ReviewStatus, State
from covey_node.delegation import moves
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.membership.reach import Reach
from covey_node.membership.versions import Versions
from covey_node.operations.finding import Finder
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.tasks import blocked, kinds, listing, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER_AT, Caller, user_name
from covey_node.users.roster import Directory
from covey_node.watchers import records
from covey_node.workers.occupancy import Occupancy

# Read once, since a status must be had without a free descriptor.
_VERSION = importlib.metadata.version("covey")
_RECENT = 10
_MOST_SHOWN = 100
_INTERRUPTED_SHOWN = 5
_INTERRUPTED_READ = 200


class Overview:
    # What a user is to know of the workers that cannot work.
    lapses: Callable[[Caller], Awaitable[list[Attention]]]
    # And of their tasks that wait for a role which has no worker within reach.
    stranded: Callable[[Reader, str], list[Attention]]

    def __init__(
        self,
        store: Store,
        finder: Finder,
        changes: Changes,
        directory: Directory,
        links: Links,
        reach: Reach,
        outbox: Outbox,
        workers: MeshWorkers,
        occupancy: Occupancy,
        versions: Versions,
    ) -> None:
        self._store, self._finder, self._changes, self._directory = store, finder, changes, directory
        self._links, self._reach, self._outbox, self._workers = links, reach, outbox, workers
        self._occupancy, self._versions = occupancy, versions
        # Each adds its feature's part to a status. They run through `Store.scan`.
        self.status_parts: list[Callable[[Reader, Caller, Status], None]] = []

    @operation("GetStatus")
    async def status(self, caller: Caller, request: Empty) -> Status:
        node, workers = self._finder.node, self._workers.listing()
        status = Status(
            node=node,
            user=user_name(caller.scope, node),
            version=_VERSION,
            founder=self._directory.founder,
            standby=self._directory.standby,
            listeners=self._reach.listeners(),
            workers=Counter(worker.state for worker in workers),
            paused_workers=[worker.handle for worker in workers if worker.paused][:_MOST_SHOWN],
            peers=self.peers(),
            short_of=self._finder.shortages.survey(),
        )

        if caller.families:
            return status

        away = [peer.name for peer in status.peers if not self._workers.is_reachable(peer.name)]

        def read(db: Reader) -> list[Row]:
            status.open_tasks.update(listing.open_counts(db, caller.scope))
            status.attention.extend(_attention(db, caller.scope, node, away))
            for add_part in self.status_parts:
                add_part(db, caller, status)
            return listing.page(db, caller.scope, node, ListTasksRequest(page_size=_RECENT))[0]

        recent = await self._store.scan(read)
        more = [*await self.lapses(caller), *self.stranded(self._store.reader, caller.scope)]
        status.attention.extend(more[: max(MAX_ATTENTION - len(status.attention), 0)])
        status.recent.extend(rows.listed(self._finder.shown(row)) for row in recent)
        if caller.is_owner:
            occupants = await self._occupancy.occupants()
            status.occupants.extend(occupants[:_MOST_SHOWN])
            status.occupant_count = len(occupants)
        return status

    @operation("WaitForChange")
    async def wait_for_change(self, caller: Caller, request: Revision) -> Revision:
        return Revision(revision=await self._changes.next_revision(caller.scope, request.revision, MAX_WAIT_S))

    @operation("ListWorkers")
    async def list_workers(self, caller: Caller, request: Empty) -> WorkerList:
        await self._workers.refresh_all()
        occupants = await self._occupancy.occupants() if caller.is_owner else []
        workers = {worker.handle: worker for worker in self._workers.listing()}
        for occupant in occupants:
            if worker := workers.get(occupant.worker):
                worker.occupants.append(occupant)
        return WorkerList(workers=workers.values())

    @operation("ListPeers", at=Where.HERE)
    async def list_peers(self, caller: Caller, request: Empty) -> PeerList:
        return PeerList(peers=self.peers())

    def peers(self) -> list[Peer]:
        return [self._peer(name) for name in sorted(self._directory.members) if name != self._finder.node]

    def _peer(self, name: str) -> Peer:
        link = self._links.get(name)
        peer = Peer(
            name=name,
            id=self._directory.holders.ids[OWNER_AT + name],
            connected=link is not None,
            relay=link.relay if link else "",
            address=self._links.address_of(name),
            founder=name == self._directory.founder,
            standby=name == self._directory.standby,
            external=self._directory.members[name].external,
            acts_for=self._directory.members[name].acts_for,
            knows_no_grants=self._versions.knows_no_grants(name),
            outbox=self._outbox.depth(self._store.reader, name),
            clock_offset_s=self._links.clock_offsets_s.get(name, 0),
        )
        if not (peer.connected or peer.external):
            peer.reason = self._why_no_link(name)
        return peer

    def _why_no_link(self, name: str) -> str:
        links, relayed = self._links, self._links.relay_faults.get(name, "")
        if links.address_of(name):
            direct = links.faults.get(name, "dialling")
        elif links.address:
            direct = "it only dials out, and has not"
        elif links.has_route(name):
            direct, relayed = "neither node listens for peers", relayed or "no relay is linked to it"
        else:
            direct = "no_route: neither node listens for peers, and no relay can join them"
        return f"{direct}, and {relayed}" if relayed else direct


def _attention(db: Reader, scope: str, node: str, away: list[str]) -> list[Attention]:
    # A parent repeats what its descendants need.
    needs = {
        (a.kind, a.task_id, a.request_id): a
        for row in listing.with_attention(db, scope, MAX_ATTENTION)
        for a in row.task.attention
    }
    wanted = ListTasksRequest(states=[State.INTERRUPTED], page_size=_INTERRUPTED_READ)
    cut_off = [row for row in listing.page(db, scope, node, wanted)[0] if _is_left_to_the_user(db, row)]
    stuck = (blocked.attention(row.task) for row in blocked.newest(db, scope, MAX_ATTENTION))
    return [*needs.values(), *map(_interruption, cut_off[:_INTERRUPTED_SHOWN]), *stuck, *_stranded(db, scope, away)][
        :MAX_ATTENTION
    ]


def _stranded(db: Reader, scope: str, away: list[str]) -> list[Attention]:
    where = f"""INDEXED BY tasks_by_state WHERE {rows.OPEN_SQL} AND scope = ? AND hold = ''
                AND executor IN (SELECT value FROM json_each(?)) LIMIT {_INTERRUPTED_READ}"""
    found = rows.select(db, where, scope, json.dumps(away)) if away else []
    return [moves.attention(row.task) for row in found if moves.is_movable(row.task)][:_INTERRUPTED_SHOWN]


def _is_left_to_the_user(db: Reader, row: Row) -> bool:
    """A child is left to its parent. Cancelling a task, or marking it done, closes its watcher."""
    if row.task.parent_id or not kinds.has(row.task, Trait.ASKED_FOR):
        return False
    watch = records.latest(db, row)
    return not (watch and watch.done)


def _interruption(row: Row) -> Attention:
    task, quoted = row.task, shlex.quote(row.task.task_id)
    again = f"covey task retry {quoted}" if kinds.has(task, Trait.RETRYABLE) else "covey order start ID"
    says_why = task.reason_code in (CancelCause.EVICTED, ReviewStatus.NO_VERDICT)
    why = f": {task.reason}" if says_why else f" on {task.node or 'some node'}, and may have acted"
    return Attention(
        kind="interrupted",
        task_id=task.task_id,
        text=f"{task.task_id} was interrupted{why}",
        action=f"{again}, or covey task cancel {quoted}",
    )
