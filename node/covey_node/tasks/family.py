"""What a parent shows of its descendants, so that the user sees it where they sent the work."""

from collections.abc import Callable

from covey.limits import MAX_ATTENTION
from covey.v1.task_pb2 import Attention
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Hold, Row

# Each hold is named, so that the index skips the children that have ended.
_OPEN_DESCENDANT = f"""
SELECT 1 FROM tasks INDEXED BY tasks_by_parent
WHERE parent = ?1 AND hold IN {tuple(map(str, Hold))} AND {rows.OPEN_SQL}
UNION ALL SELECT 1 FROM outlived WHERE parent = ?1 LIMIT 1"""


class Family:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        # Each says what an open task that runs here needs from its user, of itself.
        self.attention_sources: list[Callable[[Tx, Row], list[Attention]]] = []

    def refresh_attention(self, tx: Tx, row: Row) -> None:
        if self._gather_attention(tx, row):
            self._lifecycle.save(tx, row, moved=True)

    def _gather_attention(self, tx: Tx, row: Row) -> bool:
        attention = [] if row.ended else [item for source in self.attention_sources for item in source(tx, row)]
        where = "INDEXED BY tasks_with_attention WHERE scope = ? AND parent = ? AND has_attention LIMIT ?"
        for child in rows.select(tx, where, row.scope, row.seq, MAX_ATTENTION):
            attention.extend(child.task.attention)
        if attention[:MAX_ATTENTION] == list(row.task.attention):
            return False
        row.task.ClearField("attention")
        row.task.attention.extend(attention[:MAX_ATTENTION])
        return True

    def accepted(self, tx: Tx, row: Row) -> None:
        if row.parent is not None:
            rows.tie(tx, parent := rows.get(tx, row.parent))
            parent.task.children += 1
            self.moved(tx, row)

    def attempt_changed(self, tx: Tx, row: Row) -> None:
        """Children outlive an attempt, and what they need has no other way to the user."""
        if row.task.children and not row.executor:
            self.refresh_attention(tx, row)

    def moved(self, tx: Tx, row: Row) -> None:
        if row.parent is not None:
            parent = rows.get(tx, row.parent)
            parent.task.family_revision += 1
            if row.task.children:
                _note_if_outlived(tx, row)
            parent.task.open_descendants = row.is_at_work or _has_open_descendants(tx, parent)
            if row.task.attention or parent.task.attention:
                self._gather_attention(tx, parent)
            self._lifecycle.save(tx, parent, moved=True)

    def ending(self, tx: Tx, row: Row) -> None:
        """From here on its grant lasts only for its descendants, of which some may have been discarded unannounced."""
        if row.task.children and not row.executor:
            row.task.open_descendants = _has_open_descendants(tx, row)


def _note_if_outlived(tx: Tx, child: Row) -> None:
    if child.ended and child.task.open_descendants:
        tx.run("INSERT OR IGNORE INTO outlived VALUES (?, ?)", child.seq, child.parent)
    else:
        tx.run("DELETE FROM outlived WHERE task = ?", child.seq)


def _has_open_descendants(tx: Tx, row: Row) -> bool:
    return bool(tx.one(_OPEN_DESCENDANT, row.seq))
