"""Brings a database to today's format. The files in `migrations/NNN/` take it to format NNN."""

import sqlite3
from pathlib import Path

from covey.errors import StorageFailed, WrongState

_STEPS = [(int(file.parent.name), file) for file in sorted(Path(__file__).with_name("migrations").glob("*/*.sql"))]
FORMAT_VERSION = _STEPS[-1][0]


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    if sqlite3.sqlite_version_info < (3, 37):
        raise StorageFailed(f"this Python has SQLite {sqlite3.sqlite_version}", "Use one with SQLite 3.37 or later.")
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > FORMAT_VERSION:
        raise WrongState(
            f"{path} has format {found}, from a newer Covey; this one reads up to {FORMAT_VERSION}",
            "Upgrade Covey. The file was not changed.",
        )
    if connection.execute("PRAGMA journal_mode=WAL").fetchone() != ("wal",):
        raise StorageFailed(f"{path} cannot have a write-ahead log", "Put the node's home on a local disk.")
    connection.execute(f"PRAGMA journal_size_limit={16 * 2**20}")
    if steps := [file.read_text(encoding="utf-8") for version, file in _STEPS if version > found]:
        connection.executescript(f"BEGIN IMMEDIATE; {''.join(steps)} PRAGMA user_version={FORMAT_VERSION}; COMMIT")
