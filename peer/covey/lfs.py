"""Git LFS: its pointers, its folders of objects, and how those objects ride at the end of a bundle.

After the pack come a line `OID SIZE` for each object, an empty line, their contents, and a footer of fixed length with
the offset of the first of those lines.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from covey.errors import GitFailed
from covey.limits import MIB

OID = re.compile(r"[0-9a-f]{64}")
POINTER_BYTES = range(100, 1024)

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)
_LISTED = re.compile(rb"([0-9a-f]{64}) (\d+)\n")
_FOOTER = b"\ncovey-lfs %020d\n"


@dataclass(frozen=True, slots=True)
class Pointer:
    oid: str
    size_bytes: int


def pointer_in(blob: bytes) -> Pointer | None:
    found = _POINTER.fullmatch(blob)
    return Pointer(found[1].decode(), int(found[2])) if found else None


def listing(sizes: Mapping[str, int]) -> bytes:
    return "".join(f"{oid} {size}\n" for oid, size in sizes.items()).encode() + b"\n"


def footer(offset: int) -> bytes:
    return _FOOTER % offset


def start_in(bundle: IO[bytes]) -> int | None:
    """The offset at which a bundle's LFS objects begin, if it has any."""
    bundle.seek(max(bundle.seek(0, os.SEEK_END) - len(footer(0)), 0))
    found = re.fullmatch(rb"\ncovey-lfs (\d{20})\n", bundle.read())
    return int(found[1]) if found else None


@dataclass(frozen=True, slots=True)
class LargeFiles:
    """A repository's `lfs` folder."""

    folder: Path

    @property
    def in_use(self) -> bool:
        return os.path.isdir(self.folder / "objects")

    def path(self, oid: str) -> Path:
        return self.folder / "objects" / oid[:2] / oid[2:4] / oid

    def has(self, pointer: Pointer) -> bool:
        file = self.path(pointer.oid)
        return os.path.isfile(file) and file.stat().st_size == pointer.size_bytes

    def take(self, bundle: IO[bytes], start: int) -> None:
        """An object gets its name only once it is whole, on disk, and has that SHA-256."""
        bundle.seek(start)
        pointers = []
        while listed := _LISTED.fullmatch(bundle.readline(100)):
            pointers.append(Pointer(listed[1].decode(), int(listed[2])))
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder / "tmp") as drafts:
            for pointer in pointers:
                _copy(bundle, pointer, draft := Path(drafts, pointer.oid))
                self.path(pointer.oid).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(self.path(pointer.oid))


def _copy(bundle: IO[bytes], pointer: Pointer, file: Path) -> None:
    digest = hashlib.sha256()
    with file.open("wb") as out:
        while data := bundle.read(min(pointer.size_bytes - out.tell(), MIB)):
            digest.update(data)
            out.write(data)
        out.flush()
        os.fsync(out.fileno())
    if digest.hexdigest() != pointer.oid:
        raise GitFailed(f"the Git LFS object {pointer.oid} is damaged", "`git lfs fsck` finds such objects.")
