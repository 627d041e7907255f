"""Keeps room on the disk for the commits that must go on once it is full, such as a cancel."""

import contextlib
import os
import sys
from pathlib import Path

from covey.limits import MIB
from covey.shortage import Shortage, require_room

# SQLite starts its log anew at 4 MiB, so half of this is always to spare.
_LOG_BYTES = 8 * MIB


def reserve_log(database: Path) -> None:
    """SQLite ignores what follows the last whole commit of its write-ahead log, and writes over it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, Shortage), open(f"{database}-wal", "r+b") as log:
            require_room(database.parent, 2 * _LOG_BYTES)
            os.posix_fallocate(log.fileno(), 0, _LOG_BYTES)
