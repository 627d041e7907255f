"""What a parent shows of its descendants, so that the user sees it where they sent the work."""

from collections.abc import Callable

from covey.limits import MAX_ATTENTION
from covey.v1.task_pb2 import Attention
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row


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
            if row.task.attention or parent.task.attention:
                self._gather_attention(tx, parent)
            self._lifecycle.save(tx, parent, moved=True)
