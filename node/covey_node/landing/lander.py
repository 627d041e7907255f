"""Works through each queue: moves the branch, makes a batch, tests it, and deals with what may not land.

A batch is built on the last commit that passed, whether or not the branch has got there. Nothing of a step is stored
until its tests have ended, so after a kill it is simply made again.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from covey import moving
from covey.errors import CoveyError
from covey.parts import Caller
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing
from covey.words import LandingState as State
from covey_node.checks.decisions import Finding, Status
from covey_node.landing import batches, records
from covey_node.landing.batches import Batch
from covey_node.landing.entering import land_again
from covey_node.landing.needs import Needs
from covey_node.landing.records import Queue, Records
from covey_node.landing.repairs import Repairs
from covey_node.landing.search import longest_good
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.jobs import Jobs
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import Stores

# Given the user, the branch's tip and a commit on top of it: what the checks have against that commit, if anything.
Test = Callable[[str, Base, str], Awaitable[Finding | None]]

_DUE = (State.QUEUED, State.TESTING)


class Lander:
    def __init__(
        self,
        store: Store,
        stores: Stores,
        shortages: Shortages,
        kept: Records,
        needs: Needs,
        repairs: Repairs,
        test: Test,
        call_as_owner: Caller,
        is_current: Callable[[str], bool],
    ) -> None:
        self._store, self._stores, self._shortages = store, stores, shortages
        self._records, self._needs, self._repairs, self._test = kept, needs, repairs, test
        self._call_as_owner, self._is_current = call_as_owner, is_current
        # By queue. It is held while this node moves the branch.
        self.moving = Locks()
        self._stirred: dict[int, asyncio.Event] = {}
        # By queue: the last commit that a batch was built on, and what the checks had against it.
        self._known: dict[int, tuple[str, Finding | None]] = {}
        self._jobs, self._started = Jobs(), False

    async def start(self) -> None:
        self._started = True
        for number in self._store.reader.column("SELECT DISTINCT queue FROM landings WHERE ended_at IS NULL"):
            self.stir(number)

    async def stop(self) -> None:
        self._started = False
        await self._jobs.stop()

    def stir(self, queue_id: int) -> None:
        if self._started and queue_id not in self._stirred:
            self._stirred[queue_id] = asyncio.Event()
            self._jobs.start(queue_id, self._work(queue_id))
        if stirred := self._stirred.get(queue_id):
            stirred.set()

    async def _work(self, queue_id: int) -> None:
        stirred, pauses = self._stirred[queue_id], moving.WHILE_OBSTRUCTED.pauses()
        try:
            while stirred.is_set():
                stirred.clear()
                await self._shortages.outlasted(partial(self._step, queue_id), lambda _: None)
                record = records.queue(self._store.reader, queue_id).record
                if (
                    record.tip.deliver
                    and record.obstacle
                    and records.in_states(self._store.reader, queue_id, State.PASSED)
                ):
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(stirred.wait(), pauses.next_s())
                    stirred.set()
        finally:
            del self._stirred[queue_id]
            # What failed may have done so by chance.
            if self._known.get(queue_id, ("", None))[1]:
                del self._known[queue_id]

    async def _step(self, queue_id: int) -> None:
        db = self._store.reader
        queue = records.queue(db, queue_id)
        if not (at_work := records.in_states(db, queue_id, *_DUE, State.PASSED)):
            return
        if not self._is_current(queue.scope):
            await self._store.write_until_stored(lambda tx: self._records.start_over(tx, records.queue(tx, queue_id)))
            await self._leave_out(queue, at_work, "its user was removed")
            return
        if queue.record.tip.deliver:
            async with self.moving(queue_id):
                await moving.catch_up(self._call_as_owner, queue_id)
        while await self._store.write_until_stored(partial(self._needs.look, queue_id)):
            pass
        queue, still_open = records.queue(db, queue_id), records.open_in(db, queue_id)
        due = [entry for entry in still_open if entry.state in _DUE and entry.is_placed]
        try:
            await self._take(queue, due, {entry.id for entry in still_open if entry.state != State.PASSED})
        except (CoveyError, OSError) as error:
            raise_if_shortage(error)
            await self._leave_out(queue, due, f"it could not be put on {queue.branch}: {error}")

    async def _take(self, queue: Queue, due: Sequence[Landing], unlanded: set[int]) -> None:
        if not due:
            return
        record, db = queue.record, self._store.reader
        store = await self._stores.open(queue.scope, record.tip)
        known, fault = self._known.get(record.id, ("", None))
        # On a branch that fails by itself, a search would find the first entry each time.
        most = 1 if fault and known == record.passed else batches.MAX_ENTRIES
        landed_in = partial(records.landed_in, db, record.id)
        batch = await batches.build(store, record.passed, due, unlanded, landed_in, record.tip.habits, most)
        for entry, why in batch.broken:
            await self._leave_out(queue, [entry], why)
        if batch.steps:
            await store.keep(step.commit for step in batch.steps)
            await self._try(queue, batch)
        else:
            # Only now, so that each is mended on all that can land without it.
            for step in batch.conflicting:
                await self._repairs.of_conflict(queue, step.entry, batch.start, step.merged)

    async def _try(self, queue: Queue, batch: Batch) -> None:
        faults: dict[str, Finding | None] = {}

        async def fault_of(commit: str) -> Finding | None:
            if commit not in faults:
                faults[commit] = await self._test(queue.scope, queue.record.tip, commit)
                await self._store.write_until_stored(partial(self._count_run, queue.record.id))
            return faults[commit]

        async def passes(length: int) -> bool:
            return (commit := batch.commit_at(length)) == batch.start or not await fault_of(commit)

        if not await self._store.write_until_stored(partial(self._begin, queue, batch)):
            return
        good = await longest_good(len(batch.steps), passes)
        if not await self._store.write_until_stored(partial(self._pass, queue, batch, good)):
            return
        onto = batch.commit_at(good)
        if onto == batch.start and good == len(batch.steps):
            return
        faults.update([self._known.get(queue.record.id, ("", None))])
        self._known[queue.record.id] = onto, (fault_below := await fault_of(onto))
        if culprit := next(iter(batch.steps[good:]), None):
            fault = faults[culprit.commit]
            assert fault
            if fault.status == Status.INTERRUPTED:
                await self._leave_out(queue, [culprit.entry], fault.reason)
            elif fault_below:
                why = f"{queue.branch} fails its checks by itself, at {onto[:12]}: {fault_below.reason}"
                await self._leave_out(queue, [culprit.entry], why)
            else:
                await self._repairs.of_failure(queue, culprit.entry, onto, culprit.merged, fault)

    def _count_run(self, queue_id: int, tx: Tx) -> None:
        queue = records.queue(tx, queue_id)
        queue.record.test_runs += 1
        self._records.put_queue(tx, queue.scope, queue.record)

    def _begin(self, queue: Queue, batch: Batch, tx: Tx) -> bool:
        if holds := self._still_holds(tx, queue, batch):
            for step in batch.steps:
                self._records.put(tx, queue.scope, step.entry, State.TESTING)
        return holds

    def _pass(self, queue: Queue, batch: Batch, good: int, tx: Tx) -> bool:
        holds, record = self._still_holds(tx, queue, batch), records.queue(tx, queue.record.id).record
        for entry in records.in_states(tx, record.id, State.TESTING):
            self._records.put(tx, queue.scope, entry, State.QUEUED)
        for at, step in enumerate(batch.steps[:good] if holds else ()):
            step.entry.landed_as = record.passed = step.commit
            why = f"it changes nothing on {queue.branch}" if step.commit == batch.commit_at(at) else ""
            self._records.put(tx, queue.scope, step.entry, State.PASSED, why)
        self._records.put_queue(tx, queue.scope, record)
        return holds

    def _still_holds(self, tx: Tx, queue: Queue, batch: Batch) -> bool:
        """Meanwhile the user may have committed to the branch, or taken an entry out."""
        tx.after_commit(partial(self.stir, queue.record.id))
        due = {entry.id for entry in records.in_states(tx, queue.record.id, *_DUE)}
        is_on_it = records.queue(tx, queue.record.id).record.passed == batch.start
        return is_on_it and all(step.entry.id in due for step in batch.steps)

    async def _leave_out(self, queue: Queue, entries: Sequence[Landing], why: str) -> None:
        def leave_out(tx: Tx) -> None:
            for entry in entries:
                if records.is_due(tx, entry):
                    self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))

        await self._store.write_until_stored(leave_out)
