"""Copies of a database. Each is marked, so that a node started from one knows what it cannot trust."""

import contextlib
import sqlite3
from pathlib import Path

from covey.errors import InvalidArgument, StorageFailed
from covey_node.store.faults import is_disk_fault
from covey_node.store.migrate import format_of
from covey_node.store.transaction import Tx


def copy_database(source: Path, target: Path) -> None:
    """Takes one consistent snapshot, also of a file in use. The source is only read.

    The copy keeps its format, so that the version which wrote it can still open it.
    """
    target.touch(mode=0o600)
    try:
        with (
            contextlib.closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as original,
            contextlib.closing(sqlite3.connect(target, isolation_level=None)) as copy,
        ):
            original.execute("SELECT name FROM identity")
            format_of(original, source)
            original.backup(copy)
            if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            copy.execute("REPLACE INTO copied VALUES (1)")
            copy.execute("PRAGMA journal_mode=DELETE")
    except sqlite3.Error as error:
        if is_disk_fault(error):
            raise StorageFailed(f"{source} could not be copied: {error}") from None
        raise InvalidArgument(f"{source} is not a whole Covey database: {error}", "Name another copy.") from None


def take_mark(tx: Tx) -> bool:
    return tx.run("DELETE FROM copied").rowcount > 0
