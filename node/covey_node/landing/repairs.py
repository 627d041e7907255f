"""Sends an entry that conflicts or fails back to its author's session, on the new base, or leaves it out."""

from functools import partial

from covey.errors import CoveyError
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing
from covey.v1.task_pb2 import TaskSpec
from covey.words import LandingState as State
from covey_node.checks.decisions import MAX_REASON_CHARS, Finding, Status
from covey_node.delegation.grants import Seals
from covey_node.landing import records
from covey_node.landing.records import Queue, Records, land_again
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.intake import Intake
from covey_node.users.callers import Caller
from covey_node.worktrees import conflicts, merging
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.merging import Merged
from covey_node.worktrees.stores import Stores

MAX_ROUNDS = 3

_MOST_CONFLICTS = 20
_ID_CHARS = 160
_PROMPT = """Make your work land on {branch}.
Your checkout is now on the newest {branch}, with your change on top. Keep what both sides mean to do."""


def repair_id(entry: Landing, number: int) -> str:
    return f"{entry.name[:_ID_CHARS]}.landing-{entry.id}-{number}"


class Repairs:
    def __init__(self, store: Store, stores: Stores, bases: Bases, intake: Intake, kept: Records, seals: Seals) -> None:
        self._seals = seals
        self._store, self._stores, self._bases, self._intake, self._records = store, stores, bases, intake, kept

    async def of_conflict(self, queue: Queue, entry: Landing, onto: str, merged: Merged) -> None:
        """Of several in one file, one goes back at a time, or each would undo the repair of the others."""
        entry.conflicts[:] = [path.encode(errors="replace").decode() for path in merged.conflicts[:_MOST_CONFLICTS]]
        entry.handed = merged.tree
        why = f"it conflicts with {queue.branch} in {', '.join(entry.conflicts) or 'the names of its files'}"
        sent_back = records.in_states(self._store.reader, entry.queue_id, State.SENT_BACK) if entry.task_id else []
        if not (rival := next((other for other in sent_back if {*other.conflicts} & {*entry.conflicts}), None)):
            return await self._send_back(queue, entry, onto, merged, why)

        def wait(tx: Tx) -> None:
            for stored in records.select(tx, "seq = ? AND state IN ('queued', 'testing')", entry.id):
                stored.conflicts[:], stored.handed = entry.conflicts, ""
                self._records.put(
                    tx, queue.scope, stored, State.QUEUED, f"{why}, and waits for the repair of {rival.name}"
                )

        return await self._store.write_until_stored(wait)

    async def of_failure(self, queue: Queue, entry: Landing, onto: str, merged: Merged, fault: Finding) -> None:
        del entry.conflicts[:]
        quoted = "".join(f"\n> {line}" for line in fault.excerpt.splitlines())
        why = f"it fails the checks on top of {queue.branch}: {fault.reason}"
        rejected = fault.reason[:MAX_REASON_CHARS].encode(errors="replace").decode() * (fault.status == Status.REJECTED)
        await self._send_back(
            queue, entry, onto, merged, why, quoted and f"\nThe end of their output:{quoted}", rejected
        )

    async def _send_back(
        self, queue: Queue, entry: Landing, onto: str, merged: Merged, why: str, more: str = "", rejected: str = ""
    ) -> None:
        db, base = self._store.reader, None
        if entry.rounds < MAX_ROUNDS and (row := rows.find(db, queue.scope, entry.task_id)):
            old = row.assignment(db).base
            old.checks = queue.record.tip.checks
            try:
                store = await self._stores.open(queue.scope, old)
                start = await merging.commit(store, merged.tree, [onto], entry.message, old.habits)
                base = await self._bases.moved(
                    queue.scope, old, onto, start=start, replaces=entry.commit, conflicting=merged.conflicts
                )
                base.move.rejected = rejected
            except CoveyError as error:
                raise_if_shortage(error)
                why = f"{why}, and could not be sent back: {error.message}"
        await self._store.write_until_stored(partial(self._settle, queue, entry, base, why, more))

    def _settle(self, queue: Queue, given: Landing, base: Base | None, why: str, more: str, tx: Tx) -> None:
        if not records.is_due(tx, given):
            return
        entry = Landing.FromString(given.SerializeToString())
        if base:
            notes = [f"Your work could not land: {why}{more}", *[conflicts.note_on(base)] * bool(base.conflicts)]
            spec = TaskSpec(follows=entry.task_id, prompt=_PROMPT.format(branch=queue.branch))
            task_id = repair_id(entry, entry.rounds + 1)
            caller, home = Caller(queue.scope), queue.record.tip.node
            if grant := self._seals.of_queue(queue.scope, queue.record.tip):
                caller = Caller(queue.scope, via_peer=True, forwarded_by=home, grant=grant)
            try:
                tx.attempt(lambda tx: self._intake.accept(tx, caller, task_id, spec, base=base, notes=notes))
            except CoveyError as error:
                why = f"{why}, and could not be sent back: {error.message}"
            else:
                entry.task_id, entry.rounds = task_id, entry.rounds + 1
                self._records.put(tx, queue.scope, entry, State.SENT_BACK, why)
                return
        elif entry.rounds:
            why = f"after {entry.rounds} repairs, {why}"
        self._records.put(tx, queue.scope, entry, State.LEFT_OUT, why, land_again(queue, entry))
