"""An ending in the inbox says whether its task was required, so that no record need be read to know."""

from sqlite_utils import Database

from covey.v1.task_pb2 import Task
from covey_node.store.upgrading import records_of


def step(db: Database) -> None:
    db.execute("ALTER TABLE inbox ADD COLUMN required INTEGER NOT NULL DEFAULT 0")
    db.execute("DROP INDEX inbox_by_reader")
    db.execute("CREATE INDEX inbox_by_reader ON inbox (reader, state, position, required)")
    untold = "seq IN (SELECT position FROM inbox WHERE state = 'queued' AND kind = 'ending')"
    for seq, task in records_of(db, "tasks", "record", Task, untold):
        if task.HasField("requirement"):
            sql = """UPDATE inbox SET required = 1
                     WHERE reader = (SELECT parent FROM tasks WHERE seq = ?1) AND state = 'queued' AND position = ?1"""
            db.execute(sql, [seq])
