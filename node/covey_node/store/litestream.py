"""What Litestream keeps beside a database, and what it needs of SQLite."""

from pathlib import Path

# The first release of each line without the WAL-reset bug, which takes two connections that write or checkpoint.
_MENDED = (3, 51, 3)
_BACKPORTS = ((3, 44, 6), (3, 50, 7))


def state_folder(database: Path) -> Path:
    """It describes that very file, and misleads Litestream about one that is put in its place."""
    return database.with_name(f".{database.name}-litestream")


def bears_a_second_writer(version: tuple[int, int, int]) -> bool:
    return version >= _MENDED or any(version[:2] == first[:2] and version >= first for first in _BACKPORTS)
