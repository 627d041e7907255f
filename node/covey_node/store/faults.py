"""Tells a fault that will pass from one that will not."""

import sqlite3

from covey.errors import CoveyError, StorageFailed
from covey.shortage import shortage_in

_DISK_FAULTS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_CORRUPT,
}


def is_disk_fault(error: BaseException) -> bool:
    """Whether SQLite itself could not go on."""
    return isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAULTS


def is_passing(error: BaseException) -> bool:
    """Whether the same write could succeed later."""
    return is_disk_fault(error) or isinstance(error, StorageFailed) or shortage_in(error) is not None


def described(error: BaseException) -> str:
    """For users. Only a refusal's words are known to hold nothing of another user's."""
    return error.message if isinstance(error, CoveyError) else f"{type(error).__name__}; see the node's log"
