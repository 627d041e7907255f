"""Forgets ended tasks once they are old and nothing open refers to them."""

from collections.abc import Callable

from covey_node.clock import Alarm, Clock, Stint
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import dependencies, rows
from covey_node.tasks.hooks import Listener
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.tasks.settings import TaskSettings

_MOST_TIES = 1000
_UNTIE = (
    "UPDATE tasks SET parent = NULL WHERE seq IN (SELECT seq FROM tasks WHERE parent = ? LIMIT ?)",
    "DELETE FROM inbox WHERE seq IN (SELECT seq FROM inbox WHERE reader = ? LIMIT ?)",
    "DELETE FROM waits WHERE rowid IN (SELECT rowid FROM waits WHERE waiter = ? LIMIT ?)",
    "DELETE FROM waits WHERE rowid IN (SELECT rowid FROM waits WHERE task = ? LIMIT ?)",
)
_DAY_S = 86_400


class Pruning:
    def __init__(self, store: Store, clock: Clock, settings: Callable[[], TaskSettings]) -> None:
        self._store, self._clock = store, clock
        self._settings = settings
        self._alarm = Alarm(clock, self.run)
        # Each says whether something of its own still needs the task.
        self.keepers: list[Callable[[Reader, Row], bool]] = [_family_is_open]
        self.on_pruned: list[Listener] = []

    def run(self) -> None:
        """Prunes what is due, and sets the alarm for the next. Call it at start and when settings change."""
        self._store.post(self._prune)

    def ended(self, tx: Tx, row: Row) -> None:
        self._alarm.set(tx.now + self._keep_s())

    def forget(self, tx: Tx, row: Row) -> None:
        for listener in self.on_pruned:
            listener(tx, row)
        tx.run("DELETE FROM tasks WHERE seq = ?", row.seq)
        # A delete changes the children's rows too.
        tx.rows.clear()

    def _keep_s(self) -> float:
        return self._settings().keep_days * _DAY_S

    def _prune(self, tx: Tx) -> None:
        stint, first_due = Stint(self._clock), "WHERE settled_at <= ? ORDER BY settled_at LIMIT 1"
        while not stint.is_over and (due := rows.select(tx, first_due, tx.now - self._keep_s())):
            if any(keeps(tx, due[0]) for keeps in self.keepers):
                tx.run("UPDATE tasks SET settled_at = ? WHERE seq = ?", tx.now, due[0].seq)
            elif not _loosen(tx, due[0]):
                self.forget(tx, due[0])
            stint.count_step()
        if oldest := tx.one("SELECT settled_at FROM tasks WHERE settled_at IS NOT NULL ORDER BY 1 LIMIT 1"):
            self._alarm.set(oldest[0] + self._keep_s())


def _loosen(tx: Tx, row: Row) -> bool:
    """Does a part of what the task's delete would do to any number of rows. Returns whether more may be left."""
    if row.plain:
        return False
    changed = [dependencies.outlive(tx, row, _MOST_TIES)]
    changed += [tx.run(sql, row.seq, _MOST_TIES).rowcount for sql in _UNTIE]
    tx.rows.clear()
    return _MOST_TIES in changed


def _family_is_open(db: Reader, row: Row) -> bool:
    if row.parent is not None and not rows.get(db, row.parent).ended:
        return True
    # A plan is remembered whole: sending it again must not run a forgotten part of it.
    in_plan = "SELECT 1 FROM tasks INDEXED BY tasks_open_in_plan WHERE scope = ? AND plan_id = ? AND settled_at IS NULL"
    if row.task.plan_id and db.one(in_plan, row.scope, row.task.plan_id):
        return True
    open_child = f"SELECT 1 FROM tasks INDEXED BY tasks_by_parent WHERE parent = ? AND {OPEN_SQL}"
    return bool(row.task.children and db.one(open_child, row.seq))
