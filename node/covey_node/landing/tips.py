"""What a queue knows of its branch. Only a report that the branch has an entry's commit makes that entry landed."""

from pathlib import Path

from covey.git import Repository
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import BranchReport, LandingQueue
from covey.words import LandingState as State
from covey_node.landing import records
from covey_node.landing.records import Queue, Records
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.worktrees.stores import Stores

_MAX_OBSTACLE_CHARS = 2000


class Tips:
    def __init__(self, store: Store, stores: Stores, kept: Records) -> None:
        self._store, self._stores, self._records = store, stores, kept

    @staticmethod
    async def is_here(tip: Base) -> bool:
        """An owner may call from another machine."""
        return tip.deliver and await Repository(Path(tip.path)).commit_of(f"refs/heads/{tip.branch}") == tip.commit

    def open(self, tx: Tx, scope: str, tip: Base) -> Queue:
        """A queue that is at work learns of its branch by reports alone."""
        queue = records.queue_for(tx, scope, tip) or Queue(scope, LandingQueue())
        if not records.in_states(tx, queue.record.id, State.PASSED, State.TESTING):
            queue.record.tip.CopyFrom(tip)
            queue.record.obstacle = ""
            self._records.start_over(tx, queue)
        return queue

    async def report(self, scope: str, report: BranchReport, tip: Base | None) -> LandingQueue:
        known, held = records.queue(self._store.reader, report.queue_id, scope).record, set[str]()
        if tip:
            store = await self._stores.open(scope, tip)
            for entry in records.in_states(self._store.reader, known.id, State.PASSED):
                if await store.ask("merge-base", "--is-ancestor", entry.landed_as, tip.commit) is not None:
                    held.add(entry.landed_as)

        def take(tx: Tx) -> LandingQueue:
            record = (queue := records.queue(tx, known.id)).record
            obstacle = report.obstacle[:_MAX_OBSTACLE_CHARS]
            if record.version != report.version or not (tip or obstacle != record.obstacle):
                return record
            record.obstacle = obstacle
            if tip:
                self._moved(tx, queue, tip, held)
            self._records.put_queue(tx, scope, record)
            return record

        return await self._store.write(take)

    def _moved(self, tx: Tx, queue: Queue, tip: Base, held: set[str]) -> None:
        record = queue.record
        tip.deliver = record.tip.deliver
        is_as_expected = tip.commit in (record.tip.commit, *held)
        record.tip.CopyFrom(tip)
        record.version += 1
        for entry in records.in_states(tx, record.id, State.PASSED):
            if entry.landed_as in held:
                self._records.put(tx, queue.scope, entry, State.LANDED, entry.reason)
        if not is_as_expected:
            self._records.start_over(tx, queue)
