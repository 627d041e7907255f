"""Tells a user once that their plan has ended, with its table in short.

What is still to be told is in the plan's record, and is marked as told in the commit that stores the notification.
The table is read between the two, off the event loop, and again after a restart.
"""

import heapq
import shlex
from functools import partial

from covey import endings
from covey.v1.plan_pb2 import Plan, PlanRow
from covey.v1.watcher_pb2 import Notification
from covey.words import Outcome
from covey_node.store.database import Store
from covey_node.store.lines import serving
from covey_node.store.transaction import Tx
from covey_node.tasks import plan_records, rows
from covey_node.tasks.arrears import Arrears
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.plan_records import StoredPlan
from covey_node.tasks.plan_table import PlanTable
from covey_node.tasks.rows import Row
from covey_node.watchers.notifications import Notifications

_MOST_ROWS = 12


class PlanEndings:
    def __init__(self, store: Store, arrears: Arrears, table: PlanTable, notifications: Notifications) -> None:
        self._store, self._arrears, self._table, self._notifications = store, arrears, table, notifications
        self._jobs = Jobs()
        self._maybe_ended: set[tuple[str, str]] = set()
        self._started = False
        store.after_commit.append(lambda _: self._look())

    async def start(self) -> None:
        self._maybe_ended.update(plan_records.untold(self._store.reader))
        self._started = True
        self._look()

    async def stop(self) -> None:
        self._started = False
        await self._jobs.stop()

    def task_ended(self, tx: Tx, row: Row) -> None:
        if plan_id := row.task.plan_id:
            self.may_have_ended(row.scope, plan_id)

    def may_have_ended(self, scope: str, plan_id: str) -> None:
        """For whatever can make `plan_records.has_ended` true."""
        if plan_id:
            self._maybe_ended.add((scope, plan_id))

    def _look(self) -> None:
        db = self._store.reader
        while self._started and self._maybe_ended:
            plan = plan_records.find(db, *self._maybe_ended.pop())
            if plan and plan.is_untold and plan_records.has_ended(db, plan.scope, plan.plan_id):
                self._jobs.start(plan.seq, self._tell(plan))

    async def _tell(self, plan: StoredPlan) -> None:
        serving.set(plan.scope)
        # A retry that is under way may yet reach it.
        await self._arrears.paid(plan.scope, self._arrears.last_seq)
        notification = await self._store.scan(lambda db: _in_short(self._table.read(db, plan)))
        await self._store.write_until_stored(partial(self._store_if_unchanged, plan, notification))

    def _store_if_unchanged(self, plan: StoredPlan, notification: Notification, tx: Tx) -> None:
        if plan_records.has_ended(tx, plan.scope, plan.plan_id) and plan_records.mark_told(tx, plan):
            # What needs the user stays before them by its own task, so this one has nothing to resolve.
            self._notifications.add(tx, plan.scope, None, notification)
            for first in rows.select(tx, f"{plan_records.IN_PLAN} LIMIT 1", plan.scope, plan.plan_id):
                self._notifications.send_to_root(tx, first, notification)


def _in_short(plan: Plan) -> Notification:
    """What needs the user comes first, and then what else did not complete."""
    shown = heapq.nsmallest(
        _MOST_ROWS, plan.rows, key=lambda row: (not row.HasField("needs"), row.state == Outcome.COMPLETED)
    )
    more = sum(plan.counts.values()) - len(shown)
    total = " · ".join(filter(None, [endings.plan_tally(plan), endings.cost_of(plan.usage)]))
    ending = ("landed" if plan.landings else "completed") if plan.succeeded else "ended unfinished"
    return Notification(
        title=f"Plan {plan.plan_id} has {ending}",
        text="\n".join([total, *map(_line, shown), *[f"and {more:,} more"] * bool(more)]),
        action=f"covey plan show {shlex.quote(plan.plan_id)}",
        plan_id=plan.plan_id,
    )


def _line(row: PlanRow) -> str:
    facts = [endings.word_of_row(row), row.label, row.commit[:12], endings.rounds_of(row), endings.cost_of(row.usage)]
    return f"{row.task_id}: {', '.join(filter(None, facts))}" + (row.needs.action and f". Next: {row.needs.action}")
