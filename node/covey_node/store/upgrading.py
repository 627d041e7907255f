"""Runs the steps in `migrations/NNN/`, which take a database to format NNN, in the order of their names.

A step is a `.sql` script, or a `.py` module with `step(db)`. Foreign keys are off meanwhile, as `transform()` needs, so
a step that deletes a row also deletes what refers to it. `transform()` drops a table's triggers: make them again.
"""

import importlib
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from sqlite_utils import Database, Migrations

M = TypeVar("M", bound=Message)

_FOLDER = Path(__file__).with_name("migrations")
_BATCH = 100


def upgrade(connection: sqlite3.Connection, found: int, wanted: int) -> None:
    """All steps of all formats are one transaction."""
    db = Database(connection, recursive_triggers=False, execute_plugins=False)
    connection.execute("PRAGMA foreign_keys=OFF")
    db.begin()
    try:
        for version in range(found + 1, wanted + 1):
            _steps_to(version).apply(db)
        connection.execute(f"PRAGMA user_version={wanted}")
        db.commit()
    finally:
        db.rollback()


def rows_of(db: Database, table: str, columns: str, where: str = "TRUE") -> Iterator[tuple[Any, ...]]:
    """Each row's rowid and `columns`. Few are in memory at once, and the table may be written meanwhile."""
    query = f"SELECT rowid, {columns} FROM {table} NOT INDEXED WHERE rowid > ? AND ({where}) ORDER BY rowid LIMIT ?"
    last = -1
    while rows := db.conn.execute(query, (last, _BATCH)).fetchall():
        yield from rows
        last = rows[-1][0]


def records_of(db: Database, table: str, column: str, kind: type[M], where: str = "TRUE") -> Iterator[tuple[int, M]]:
    """Each row's rowid and record. One that cannot be read is passed over, and must not stop the upgrade."""
    for rowid, stored in rows_of(db, table, column, where):
        try:
            record = kind.FromString(stored)
        except DecodeError:
            continue
        yield rowid, record


def rewrite(
    db: Database, table: str, column: str, kind: type[M], change: Callable[[M], object], where: str = "TRUE"
) -> None:
    """Has `change` alter each record in place."""
    for rowid, record in records_of(db, table, column, kind, where):
        change(record)
        db.conn.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (record.SerializeToString(), rowid))


def _steps_to(version: int) -> Migrations:
    steps = Migrations(f"format {version}")
    for file in sorted((_FOLDER / f"{version:03}").iterdir()):
        if file.suffix in (".sql", ".py"):
            steps(name=file.name)(_step_in(file))
    return steps


def _step_in(file: Path) -> Any:
    if file.suffix == ".sql":
        return partial(Database.executescript, sql=file.read_text(encoding="utf-8"))
    return importlib.import_module(f"{__package__}.{_FOLDER.name}.{file.parent.name}.{file.stem}").step
