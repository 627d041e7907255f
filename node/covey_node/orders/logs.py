"""A run's log: its commands and what they printed. A worker's own words are not in it, since others may read it."""

import contextlib
import os
from pathlib import Path

from covey.limits import MIB

MAX_LOG_BYTES = 256 * MIB
_CUT = b"\n[The log was cut here, at its limit of 256 MiB.]\n"


def log_file(folder: Path, run_seq: int) -> Path:
    return folder / f"{run_seq}.log"


def read_piece(file: Path, span: tuple[int, int | None], offset: int, most_bytes: int) -> tuple[bytes, int]:
    """A piece of the span, and the span's size."""
    start, end = span
    with contextlib.suppress(FileNotFoundError), file.open("rb") as opened:
        size_bytes = max((os.fstat(opened.fileno()).st_size if end is None else end) - start, 0)
        offset = min(offset, size_bytes)
        return os.pread(opened.fileno(), min(most_bytes, size_bytes - offset), start + offset), size_bytes
    return b"", 0


class Log:
    """What a full disk does not take stays in memory until `flush`, so that no command is cut off for it."""

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file.open("wb", buffering=0)
        self._unwritten = bytearray()
        self._line_is_open = False
        self.size_bytes = 0

    def close(self) -> None:
        self._file.close()

    def write(self, data: bytes) -> None:
        if data and (room_bytes := MAX_LOG_BYTES - self.size_bytes) >= 0:
            self._unwritten += (kept := data if len(data) <= room_bytes else data[:room_bytes] + _CUT)
            self.size_bytes += len(kept)
            self._line_is_open = not data.endswith(b"\n")
            with contextlib.suppress(OSError):
                self.flush()

    def flush(self) -> None:
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]

    def say(self, line: str) -> None:
        self.write(b"\n" * self._line_is_open + f"{line}\n".encode(errors="replace"))
