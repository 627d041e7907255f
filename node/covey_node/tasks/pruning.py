"""Forgets old records: ended tasks that nothing open refers to, and the rows of each `Expiry` that a feature adds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from covey_node.clock import Alarm, Clock, Stint
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.rests import Rests
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import dependencies, plan_records, rows
from covey_node.tasks.dependencies import MOST_TIES
from covey_node.tasks.hooks import Listener
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.tasks.settings import TaskSettings

_UNTIE = (
    "UPDATE tasks SET parent = NULL WHERE seq IN (SELECT seq FROM tasks WHERE parent = ? LIMIT ?)",
    "DELETE FROM inbox WHERE seq IN (SELECT seq FROM inbox WHERE reader = ? LIMIT ?)",
    "DELETE FROM waits WHERE rowid IN (SELECT rowid FROM waits WHERE waiter = ? LIMIT ?)",
    "DELETE FROM waits WHERE rowid IN (SELECT rowid FROM waits WHERE task = ? LIMIT ?)",
)
_DAY_S = 86_400
# It is no user's, so it rests for all of them.
_LINE = "(pruning)"


@dataclass(frozen=True, slots=True)
class Expiry:
    """One table's rows, each of which is due some days after the time in its indexed `column`."""

    table: str
    column: str
    keep_days: Callable[[], float]
    # Given a due row's seq, it deletes the row, moves its time on, or does a part of the work and is called again.
    take: Callable[[int, Tx], None]

    @property
    def keep_s(self) -> float:
        return self.keep_days() * _DAY_S

    def first(self, db: Reader) -> tuple[float, int] | None:
        """When the oldest row is due, and its seq."""
        found = db.one(f"SELECT {self.column}, seq FROM {self.table} WHERE {self.column} NOT NULL ORDER BY 1 LIMIT 1")
        return (found[0] + self.keep_s, found[1]) if found else None

    def postpone(self, tx: Tx, seq: int) -> None:
        tx.run(f"UPDATE {self.table} SET {self.column} = ? WHERE seq = ?", tx.now, seq)


class Pruning:
    def __init__(self, store: Store, clock: Clock, settings: Callable[[], TaskSettings]) -> None:
        self._store, self._clock = store, clock
        self._alarm = Alarm(clock, self.run)
        self._tasks = Expiry("tasks", "settled_at", lambda: settings().keep_days, self._take_task)
        self.expiries = [self._tasks]
        # Each says whether something of its own still needs the task.
        self.keepers: list[Callable[[Reader, Row], bool]] = [_family_is_open]
        self._rests = Rests(store, lambda _: self.run())
        self._expected_in: Tx | None = None
        self.on_pruned: list[Listener] = [plan_records.task_pruned]

    def run(self) -> None:
        """Prunes what is due, and sets the alarm for the next. Call it at start and when settings change."""
        self._store.post(self._prune)

    def expect(self, expiry: Expiry, tx: Tx) -> None:
        """A row's time has just begun."""
        self._alarm.set(tx.now + expiry.keep_s)

    def ended(self, tx: Tx, row: Row) -> None:
        if tx is not self._expected_in:
            self._expected_in = tx
            self.expect(self._tasks, tx)

    def forget(self, tx: Tx, row: Row) -> None:
        for listener in self.on_pruned:
            listener(tx, row)
        tx.run("DELETE FROM tasks WHERE seq = ?", row.seq)
        # A delete changes the children's rows too.
        tx.rows.clear()

    def _prune(self, tx: Tx) -> None:
        if self._rests.resting:
            return
        for expiry in self.expiries:
            stint = Stint(self._clock)
            while (first := expiry.first(tx)) and first[0] <= tx.now and not stint.is_over:
                if not culprits.as_step(tx, partial(expiry.take, first[1])):
                    expiry.postpone(tx, first[1])
                stint.count_step()
            if stint.is_over:
                tx.after_commit(partial(self._rests.take, _LINE, _LINE))
            if first:
                self._alarm.set(first[0])

    def _take_task(self, seq: int, tx: Tx) -> None:
        row = rows.get(tx, seq)
        if any(keeps(tx, row) for keeps in self.keepers):
            self._tasks.postpone(tx, seq)
        elif not _loosen(tx, row):
            self.forget(tx, row)
            self._hasten_followed(tx, row)

    def _hasten_followed(self, tx: Tx, row: Row) -> None:
        """It was kept for this follow-up. Otherwise a conversation would lose only one task in each period."""
        followed = rows.find(tx, row.scope, row.task.follows) if row.task.follows else None
        if followed and followed.ended and followed.task.ended_at <= tx.now - self._tasks.keep_s:
            # Ahead of the rest of the conversation, which would otherwise be looked at again for each task.
            tx.run("UPDATE tasks SET settled_at = 0 WHERE seq = ?", followed.seq)


def _loosen(tx: Tx, row: Row) -> bool:
    """Does a part of what the task's delete would do to any number of rows. Returns whether more may be left."""
    if row.plain:
        return False
    changed = [dependencies.outlive(tx, row)]
    changed += [tx.run(sql, row.seq, MOST_TIES).rowcount for sql in _UNTIE]
    tx.rows.clear()
    return MOST_TIES in changed


def _family_is_open(db: Reader, row: Row) -> bool:
    if row.parent is not None and not rows.get(db, row.parent).ended:
        return True
    # A plan is remembered whole: sending it again must not run a forgotten part of it.
    if row.task.plan_id and not plan_records.has_ended(db, row.scope, row.task.plan_id):
        return True
    open_child = f"SELECT 1 FROM tasks INDEXED BY tasks_by_parent WHERE parent = ? AND {OPEN_SQL}"
    return bool(row.task.children and db.one(open_child, row.seq))
