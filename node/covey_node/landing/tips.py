"""What a queue knows of its branch. Only a report that the branch has an entry's commit makes that entry landed."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from covey.git import Repository
from covey.moving import held_at
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import BranchReport, LandingQueue
from covey.words import LandingState as State
from covey_node.landing import records
from covey_node.landing.records import Queue, Records
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.worktrees.stores import Stores

_MAX_OBSTACLE_CHARS = 2000


class Sighting(NamedTuple):
    tip: Base
    # By entry, the commit as which the tip has it, of those that are not known to have landed.
    arrived: dict[int, str]
    # Entries that have landed, and whose commit it no longer has.
    gone: set[int]


class Tips:
    def __init__(self, store: Store, stores: Stores, kept: Records) -> None:
        self._store, self._stores, self._records = store, stores, kept

    @staticmethod
    async def is_here(tip: Base) -> bool:
        """An owner may call from another machine. The branch may have moved on since they read it."""
        asked = ("merge-base", "--is-ancestor", tip.commit, f"refs/heads/{tip.branch}")
        return tip.deliver and await Repository(Path(tip.path)).ask(*asked) is not None

    async def sighting(self, scope: str, tip: Base, asked_for: Sequence[int] = ()) -> Sighting:
        """Of the entries that have landed, it looks only for those that are asked for."""

        def read(db: Reader) -> tuple[dict[int, list[str]], dict[int, str]]:
            if not (queue := records.queue_for(db, scope, tip)):
                return {}, {}
            others = records.in_states(db, queue.record.id, *(state for state in State if state != State.LANDED))
            where = "seq IN (SELECT value FROM json_each(?)) AND +queue = ? AND +state = 'landed'"
            landed = records.select(db, where, str(list(asked_for)), queue.record.id)
            return (
                {entry.id: list(entry.passed_as) for entry in others if entry.passed_as},
                {entry.id: entry.landed_as for entry in landed},
            )

        passed, landed = await self._store.scan(read)
        commits = {*landed.values(), *(commit for each in passed.values() for commit in each)}
        held = await held_at(await self._stores.open(scope, tip), tip.commit, commits)
        arrived = {number: commit for number, each in passed.items() for commit in each if commit in held}
        return Sighting(tip, arrived, {number for number, commit in landed.items() if commit not in held})

    def open(self, tx: Tx, scope: str, seen: Sighting, mover: str = "") -> Queue:
        """A queue that is at work does not start over for a tip that may be older than its own."""
        queue = records.queue_for(tx, scope, seen.tip) or Queue(scope, LandingQueue())
        is_at_work = records.has_any(tx, queue.record.id, State.PASSED, State.TESTING)
        if not is_at_work:
            queue.record.tip.deliver, queue.record.mover = seen.tip.deliver, mover
        self._take(tx, queue, seen, is_newest=not is_at_work)
        return queue

    async def report(self, scope: str, report: BranchReport, tip: Base | None) -> LandingQueue:
        seen = await self.sighting(scope, tip) if tip else None

        def take(tx: Tx) -> LandingQueue:
            record = (queue := records.queue(tx, report.queue_id, scope)).record
            obstacle, is_newest = report.obstacle[:_MAX_OBSTACLE_CHARS], record.version == report.version
            if seen:
                self._take(tx, queue, seen, is_newest)
            elif is_newest and report.is_gone:
                self._give_up(tx, queue)
            elif is_newest and obstacle != record.obstacle:
                record.obstacle = obstacle
                self._records.put_queue(tx, scope, record)
            return record

        return await self._store.write(take)

    def _take(self, tx: Tx, queue: Queue, seen: Sighting, is_newest: bool) -> None:
        """What the branch has is landed, also if it was taken out, or tested anew, while a mover was at work."""
        record, where = queue.record, "seq = ? AND state != 'landed'"
        arrived = [entry for number in seen.arrived for entry in records.select(tx, where, number)]
        if not (is_newest or arrived):
            return
        expected = {record.tip.commit, *(entry.landed_as for entry in arrived)}
        is_as_expected = seen.tip.commit in expected and all(e.landed_as == seen.arrived[e.id] for e in arrived)
        seen.tip.deliver = record.tip.deliver
        record.tip.CopyFrom(seen.tip)
        record.obstacle, record.version = "", record.version + 1
        for entry in arrived:
            entry.landed_as, entry.caused_by = seen.arrived[entry.id], 0
            self._records.put(tx, queue.scope, entry, State.LANDED, entry.reason * (entry.state == State.PASSED))
        if is_as_expected and records.has_any(tx, record.id, State.PASSED):
            self._records.put_queue(tx, queue.scope, record)
        else:
            self._records.start_over(tx, queue)

    def _give_up(self, tx: Tx, queue: Queue) -> None:
        queue.record.obstacle, why = "", f"{queue.record.tip.path} has no branch {queue.branch} any more"
        self._records.start_over(tx, queue)
        for entry in records.in_states(tx, queue.record.id, State.QUEUED, State.TESTING):
            self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, records.land_again(queue, entry))
