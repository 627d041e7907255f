"""A task with its follow-ups. They share a session and a checkout, so they move as one."""

from collections.abc import Sequence

from covey.errors import LimitExceeded
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import OPEN_SQL, Row

MAX_MOVED = 100

_WITH_ALL = """
WITH RECURSIVE talk(member) AS (
    VALUES (?1)
    UNION SELECT needs FROM talk CROSS JOIN dependencies ON task = member WHERE kind = 'follows' AND needs NOT NULL
    UNION SELECT task FROM talk CROSS JOIN dependencies INDEXED BY follow_ups_by_need ON needs = member
          WHERE kind = 'follows'
)"""


def moving_with(db: Reader, row: Row) -> list[Row]:
    """The task itself and all that are open, oldest first."""
    sql = f"""{_WITH_ALL} SELECT seq FROM talk CROSS JOIN tasks ON seq = member
              WHERE seq = ?1 OR {OPEN_SQL} ORDER BY seq LIMIT {MAX_MOVED + 1}"""
    if len(seqs := db.column(sql, row.seq)) > MAX_MOVED:
        raise LimitExceeded(
            f"{row.task.task_id} would take its follow-ups along, and at most {MAX_MOVED} tasks move together",
            "Cancel some of them first.",
            limit="max_moved",
        )
    return [rows.get(db, seq) for seq in seqs]


def note_move(tx: Tx, moved: Sequence[Row]) -> None:
    last = moved[-1].seq
    tx.run(f"{_WITH_ALL} REPLACE INTO successors SELECT member, ?1 FROM talk", last)
    tx.execute_many("DELETE FROM successors WHERE task = ?", [(row.seq,) for row in moved])


def successor_of(db: Reader, row: Row) -> Row | None:
    """If its conversation has moved on without it: a task at the new place."""
    found = None if row.plain else db.one("SELECT successor FROM successors WHERE task = ?", row.seq)
    return rows.get(db, found[0]) if found else None
