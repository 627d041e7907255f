"""Brings a database to today's format: a new one from `schema.sql`, an older one by the steps in `migrations/`."""

import logging
import sqlite3
from pathlib import Path

from covey.errors import StorageFailed, WrongState

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
SCHEMA_FILE = Path(__file__).with_name("schema.sql")


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """Refuses a file from a newer Covey. An empty one has format 0."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT_VERSION:
        raise WrongState(
            f"{path} has format {found}, from a newer Covey; this one reads up to {FORMAT_VERSION}",
            "Upgrade Covey. The file was not changed.",
        )
    return found


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    if sqlite3.sqlite_version_info < (3, 37):
        raise StorageFailed(f"this Python has SQLite {sqlite3.sqlite_version}", "Use one with SQLite 3.37 or later.")
    found = format_of(connection, path)
    if connection.execute("PRAGMA journal_mode=WAL").fetchone() != ("wal",):
        raise StorageFailed(f"{path} cannot have a write-ahead log", "Put the node's home on a local disk.")
    connection.execute(f"PRAGMA journal_size_limit={16 * 2**20}")
    if not found:
        schema = SCHEMA_FILE.read_text(encoding="utf-8")
        connection.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version={FORMAT_VERSION}; COMMIT")
    elif found < FORMAT_VERSION:
        # Only here, since sqlite-utils takes longer to import than the store takes to open.
        from covey_node.store.upgrading import upgrade

        log.info("Upgrading %s from format %d to %d", path, found, FORMAT_VERSION)
        try:
            upgrade(connection, found, FORMAT_VERSION)
        except sqlite3.Error as error:
            raise StorageFailed(
                f"{path} could not be upgraded to format {FORMAT_VERSION}: {error}",
                f"Nothing is lost: it still has format {found}. Check the disk, which needs room for a second copy "
                "of the file, and start again.",
            ) from None
