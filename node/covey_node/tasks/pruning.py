"""Forgets ended tasks once they are old and nothing open refers to them."""

from collections.abc import Callable

from covey_node.clock import Alarm, Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.hooks import Listener
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.tasks.settings import TaskSettings

_BATCH = 200
_DAY_S = 86_400


class Pruning:
    def __init__(self, store: Store, clock: Clock, settings: Callable[[], TaskSettings]) -> None:
        self._store = store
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

    def _keep_s(self) -> float:
        return self._settings().keep_days * _DAY_S

    def _prune(self, tx: Tx) -> None:
        due = rows.select(tx, "WHERE settled_at <= ? ORDER BY settled_at LIMIT ?", tx.now - self._keep_s(), _BATCH)
        for row in due:
            if any(keeps(tx, row) for keeps in self.keepers):
                tx.run("UPDATE tasks SET settled_at = ? WHERE seq = ?", tx.now, row.seq)
            else:
                for listener in self.on_pruned:
                    listener(tx, row)
                tx.run("DELETE FROM tasks WHERE seq = ?", row.seq)
        # A delete changes the children's rows too.
        tx.rows.clear()
        if oldest := tx.one("SELECT settled_at FROM tasks WHERE settled_at IS NOT NULL ORDER BY 1 LIMIT 1"):
            self._alarm.set(oldest[0] + self._keep_s())


def _family_is_open(db: Reader, row: Row) -> bool:
    if row.parent is not None and not rows.get(db, row.parent).ended:
        return True
    # A plan is remembered whole: sending it again must not run a forgotten part of it.
    in_plan = f"SELECT 1 FROM tasks INDEXED BY tasks_by_plan WHERE scope = ? AND plan_id = ? AND {OPEN_SQL}"
    if row.task.plan_id and db.one(in_plan, row.scope, row.task.plan_id):
        return True
    return bool(row.task.children and db.one(f"SELECT 1 FROM tasks WHERE parent = ? AND {OPEN_SQL}", row.seq))
