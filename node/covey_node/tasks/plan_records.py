"""A plan as this node stores it beside its tasks, and whether it has ended."""

from collections.abc import Iterator
from typing import NamedTuple

from covey.errors import NotFound
from covey_node.store import pages
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import PAGE, NotYet
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller


class StoredPlan(NamedTuple):
    """The columns are described in store/migrations/002/plans.sql."""

    seq: int
    scope: str
    plan_id: str
    prefix: str
    attempt: int
    openings: int
    told: int | None

    @property
    def is_untold(self) -> bool:
        return self.told is not None and self.told < self.openings


_SELECT = f"SELECT {', '.join(StoredPlan._fields)} FROM plans"
IN_PLAN = "INDEXED BY tasks_by_plan WHERE scope = ? AND plan_id = ?"


def has_ended(db: Reader, scope: str, plan_id: str) -> bool:
    """The one answer, for the table, for waits and for the notification."""
    sql = "SELECT 1 FROM tasks INDEXED BY tasks_open_in_plan WHERE scope = ? AND plan_id = ? AND settled_at IS NULL"
    landing = """SELECT 1 FROM landings JOIN landing_queues AS queues ON queues.seq = queue
                 WHERE landings.scope = ? AND plan_id = ? AND ended_at IS NULL AND (state != 'passed' OR is_moving)"""
    return not (db.one(sql, scope, plan_id) or db.one(landing, scope, plan_id))


def find(db: Reader, scope: str, plan_id: str) -> StoredPlan | None:
    columns = db.one(f"{_SELECT} WHERE scope = ? AND plan_id = ?", scope, plan_id)
    return StoredPlan._make(columns) if columns else None


def require(db: Reader, scope: str, plan_id: str) -> StoredPlan:
    if plan := find(db, scope, plan_id):
        return plan
    raise NotFound(f"there is no plan {plan_id[:200]!r}", "`covey plan list` shows your plans.")


def is_arriving(db: Reader, scope: str, plan_id: str) -> bool:
    return bool(db.one("SELECT 1 FROM arriving_plans WHERE scope = ? AND plan_id = ?", scope, plan_id))


def require_not_arriving(db: Reader, scope: str, plan_id: str) -> None:
    if is_arriving(db, scope, plan_id):
        raise NotYet(f"plan {plan_id} is being accepted")


def page(db: Reader, scope: str, page_size: int, page_token: str) -> tuple[list[StoredPlan], str]:
    size, below = pages.size_of(page_size), pages.below(page_token)
    found = db.all(f"{_SELECT} WHERE scope = ? AND seq < ? ORDER BY seq DESC LIMIT ?", scope, below, size + 1)
    return list(map(StoredPlan._make, found[:size])), str(found[size - 1][0]) if len(found) > size else ""


def members(db: Reader, scope: str, plan_id: str, after_seq: int) -> list[Row]:
    """One page, in the order of acceptance."""
    return rows.select(db, f"{IN_PLAN} AND seq > ? ORDER BY seq LIMIT {PAGE}", scope, plan_id, after_seq)


def all_members(db: Reader, plan: StoredPlan) -> Iterator[Row]:
    """For `Store.scan`."""
    after_seq = 0
    while found := members(db, plan.scope, plan.plan_id, after_seq):
        yield from found
        after_seq = found[-1].seq


def grown(tx: Tx, caller: Caller, plan_id: str, prefix: str) -> None:
    """It has been accepted with new tasks."""
    sql = """INSERT INTO plans (scope, plan_id, prefix, told) VALUES (?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET openings = openings + 1"""
    tx.run(sql, caller.scope, plan_id, prefix, 0 if caller.turn_of is None else None)


def reopened(tx: Tx, row: Row) -> None:
    if row.task.plan_id:
        goes_on(tx, row.scope, row.task.plan_id)


def goes_on(tx: Tx, scope: str, plan_id: str) -> None:
    """Its next ending is news again."""
    tx.defer("UPDATE plans SET openings = openings + 1 WHERE scope = ? AND plan_id = ?", scope, plan_id)


def untold(db: Reader) -> list[tuple[str, str]]:
    return db.all("SELECT scope, plan_id FROM plans WHERE told < openings")


def mark_told(tx: Tx, plan: StoredPlan) -> bool:
    """Unless it has been told or reopened since it was read."""
    sql = "UPDATE plans SET told = openings WHERE scope = ? AND plan_id = ? AND openings = ? AND told < openings"
    return bool(tx.run(sql, plan.scope, plan.plan_id, plan.openings).rowcount)


def task_pruned(tx: Tx, row: Row) -> None:
    plan_id = row.task.plan_id
    if plan_id and not tx.one(f"SELECT 1 FROM tasks {IN_PLAN} AND seq != ?", row.scope, plan_id, row.seq):
        tx.run("DELETE FROM plans WHERE scope = ? AND plan_id = ?", row.scope, plan_id)
