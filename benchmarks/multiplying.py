"""Fills a stopped node's store by copying the rows of its tasks under new random keys.

Tables and columns are read from the database, so this holds no second copy of the schema.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from benchmarks.load import require

_CACHE_KIB = 1_000_000
_SAMPLE = 200


def multiply_tasks(file: Path, total: int) -> list[str]:
    """Returns the keys of some of the copies. The tasks that are there must have the load's keys."""
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{_CACHE_KIB}")
        seeds, last = db.execute("SELECT count(*), max(rowid) FROM tasks").fetchone()
        require(seeds == last < total, f"{seeds} tasks, numbered up to {last}, cannot be multiplied to {total}")
        db.execute("CREATE TEMP TABLE copies (number INTEGER PRIMARY KEY, source INTEGER, old_key, new_key)")
        db.execute(
            """WITH RECURSIVE numbers(n) AS (SELECT :seeds + 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :total)
               INSERT INTO copies SELECT n, tasks.rowid, task_id, lower(hex(randomblob(16)))
               FROM numbers CROSS JOIN tasks ON tasks.rowid = n % :seeds + 1""",
            {"seeds": seeds, "total": total},
        )
        for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            if _count(db, table) >= seeds:
                _copy_rows(db, table)
                require(_count(db, table) >= total, f"the table {table} has fewer rows than there are tasks")
        db.commit()
        keys = [key for (key,) in db.execute("SELECT new_key FROM copies ORDER BY new_key LIMIT ?", [_SAMPLE])]
        db.execute("PRAGMA journal_mode = WAL")
    # Or the node's first commits would wait for all of this to reach the disk.
    with file.open("rb") as written:
        os.fsync(written.fileno())
    return keys


def _count(db: sqlite3.Connection, table: str) -> int:
    return int(db.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0])


def _copy_rows(db: sqlite3.Connection, table: str) -> None:
    columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", [table]).fetchall()
    primary = [name for name, _, in_key in columns if in_key]
    link = primary[0] if table == "tasks" else "task"
    require(any(name == link for name, _, _ in columns), f"the table {table} grows with tasks, and has no `task`")

    def copied(name: str, kind: str) -> str:
        if name == link:
            return "copies.number"
        if kind in ("TEXT", "BLOB"):
            # All keys have one length, so a serialized record stays well formed. `replace` spoils an empty blob.
            renamed = f'CAST(replace(seed."{name}", old_key, new_key) AS {kind})'
            return f'iif(length(seed."{name}"), {renamed}, seed."{name}")'
        return "NULL" if primary == [name] else f'seed."{name}"'

    db.execute(f'CREATE TEMP TABLE seed AS SELECT * FROM "{table}"')
    db.execute(f'CREATE INDEX seed_by_task ON seed ("{link}")')
    db.execute(
        f"""INSERT INTO "{table}" SELECT {", ".join(copied(name, kind) for name, kind, _ in columns)}
            FROM copies CROSS JOIN seed ON seed."{link}" = copies.source"""
    )
    db.execute("DROP TABLE seed")
