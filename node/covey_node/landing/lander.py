"""Works through each queue: moves the branch, makes a batch, tests it, and deals with what may not land.

A batch is built on the last commit that passed, whether or not the branch has got there. Nothing of a step is stored
until its tests have ended, so after a kill it is simply made again.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from covey import moving
from covey.errors import CoveyError, ShuttingDown
from covey.parts import Caller
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing
from covey.words import LandingState as State
from covey_node.checks.decisions import Finding, Status
from covey_node.landing import batches, records
from covey_node.landing.batches import Batch
from covey_node.landing.needs import Needs
from covey_node.landing.records import Queue, Records, land_again
from covey_node.landing.repairs import Repairs
from covey_node.landing.search import longest_good
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.jobs import Jobs
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import Stores

log = logging.getLogger(__name__)

# Given the user, the branch's tip and a commit on top of it: what the checks have against that commit, if anything.
Test = Callable[[str, Base, str], Awaitable[Finding | None]]

_DUE = (State.QUEUED, State.TESTING)
_MOST_PASSES_KEPT = 8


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
        # By queue. It is held while this node moves the branch, and while entries join or are taken out.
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

    @contextlib.asynccontextmanager
    async def stopped(self, queue_id: int) -> AsyncIterator[None]:
        """Meanwhile this node does not move the branch. What it moved there before a kill is known to have landed."""
        async with self.moving(queue_id):
            record = records.queue(self._store.reader, queue_id).record
            if record.tip.deliver and record.passed != record.tip.commit:
                await moving.catch_up(self._call_as_owner, queue_id, move=False)
            yield

    async def _work(self, queue_id: int) -> None:
        stirred, pauses = self._stirred[queue_id], moving.WHILE_OBSTRUCTED.pauses()
        try:
            while stirred.is_set():
                stirred.clear()
                if await self._is_held_up_after_a_step(queue_id):
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(stirred.wait(), pauses.next_s())
                    stirred.set()
        finally:
            del self._stirred[queue_id]
            # What failed may have done so by chance.
            if self._known.get(queue_id, ("", None))[1]:
                del self._known[queue_id]

    async def _is_held_up_after_a_step(self, queue_id: int) -> bool:
        try:
            await self._shortages.outlasted(partial(self._step, queue_id), lambda _: None)
        except ShuttingDown:
            raise
        except CoveyError as error:
            log.warning("A landing queue will try again: %s", error.message)
            return True
        record = records.queue(db := self._store.reader, queue_id).record
        return bool(record.tip.deliver and record.obstacle and records.has_any(db, queue_id, State.PASSED))

    async def _step(self, queue_id: int) -> None:
        db = self._store.reader
        if not records.has_any(db, queue_id, *_DUE, State.PASSED):
            return
        queue = records.queue(db, queue_id)
        if not self._is_current(queue.scope):
            await self._store.write_until_stored(lambda tx: self._records.start_over(tx, records.queue(tx, queue_id)))
            await self._leave_out(queue, records.in_states(db, queue_id, *_DUE), "its user was removed")
            return
        async with self.moving(queue_id):
            if queue.record.tip.deliver:
                await moving.catch_up(self._call_as_owner, queue_id)
            await self._needs.settle(queue_id)
            queue, due, unlanded = records.queue(db, queue_id), _due(db, queue_id), records.unlanded(db, queue_id)
        try:
            await self._take(queue, due, unlanded)
        except ShuttingDown:
            raise
        except Exception as error:
            # Anything else would leave the queue standing, with nobody told.
            raise_if_shortage(error)
            if not isinstance(error, CoveyError | OSError):
                log.exception("A landing failed")
            await self._leave_out(queue, due[: batches.MAX_ENTRIES], f"it could not be put on {queue.branch}: {error}")

    async def _take(self, queue: Queue, due: Sequence[Landing], unlanded: set[int]) -> None:
        if not due:
            return
        record = queue.record
        store = await self._stores.open(queue.scope, record.tip)
        known, fault = self._known.get(record.id, ("", None))
        # On a branch that fails by itself, a search would find the first entry each time.
        most = 1 if fault and known == record.passed else batches.MAX_ENTRIES
        batch = await batches.build(self._store.reader, store, record, due, unlanded, most)
        for entry, why in batch.broken:
            await self._leave_out(queue, [entry], why)
        if batch.steps:
            # Any of them may turn out to be the last that passes.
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
        faults.setdefault(*self._known.get(queue.record.id, ("", None)))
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
            step.entry.passed_as[:] = [*step.entry.passed_as, step.commit][-_MOST_PASSES_KEPT:]
            why = f"it changes nothing on {queue.branch}" if step.commit == batch.commit_at(at) else ""
            self._records.put(tx, queue.scope, step.entry, State.PASSED, why)
        self._records.put_queue(tx, queue.scope, record)
        return holds

    def _still_holds(self, tx: Tx, queue: Queue, batch: Batch) -> bool:
        """Meanwhile the user may have committed to the branch, or taken an entry out."""
        tx.after_commit(partial(self.stir, queue.record.id))
        is_on_it = records.queue(tx, queue.record.id).record.passed == batch.start
        return is_on_it and all(records.is_due(tx, step.entry) for step in batch.steps)

    async def _leave_out(self, queue: Queue, entries: Sequence[Landing], why: str) -> None:
        def leave_out(tx: Tx) -> None:
            for entry in entries:
                if records.is_due(tx, entry):
                    self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))

        await self._store.write_until_stored(leave_out)


def _due(db: Reader, queue_id: int) -> list[Landing]:
    """Not one that has been found to conflict in a file which another is being repaired for."""
    disputed = {path for entry in records.in_states(db, queue_id, State.SENT_BACK) for path in entry.conflicts}
    due = (entry for entry in records.in_states(db, queue_id, *_DUE) if entry.is_placed)
    return [entry for entry in due if not entry.reason or disputed.isdisjoint(entry.conflicts)]
