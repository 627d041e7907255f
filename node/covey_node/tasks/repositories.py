"""Telling whether two checkouts are of one repository, however each was made.

It is asked inside transactions, which cannot wait for a process. So it reads the few bytes that git would.
"""

import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.git import COMMIT
from covey.limits import MIB
from covey.shortage import unless_shortage
from covey.v1.coding_pb2 import Base
from covey_node.trees.reaching import real_path

_MAX_POINTER_BYTES = 4096
_MAX_READ_BYTES = 4 * MIB
_MOST_OBJECT_FOLDERS = 16
_REMOTE = re.compile(rb"\[remote[ \t.][^\]\n]{1,1000}\](?:[^\[]*?\n)??[ \t]*+url[ \t]*+=", re.IGNORECASE)
# Of a pack's index: for each first byte, how many names begin with that or a lower one.
_FAN_OUT = struct.Struct(">256I")
_INDEX_HEADER = b"\377tOc\0\0\0\2"


@dataclass(frozen=True, slots=True)
class Checkout:
    """A repository's files on this machine, or a bare repository."""

    top: Path
    # Its objects and branches, which linked worktrees share.
    common: Path

    @property
    def main(self) -> Path:
        """The main worktree or, where nothing says which that is, the repository itself."""
        return self.common.parent if self.common.name == ".git" else self.common

    def holds(self, commits: Sequence[str]) -> bool:
        if not (commits and all(map(COMMIT.fullmatch, commits))):
            return False
        folders = _object_folders(self.common)
        return all(any(_has_object(folder, commit) for folder in folders) for commit in commits)

    def may_be_cloned_with(self, other: "Checkout | None") -> bool:
        """Of two repositories with the same history, a clone has a remote. Without one, they only began alike."""
        return not other or any(_REMOTE.search(_read(each.common / "config", MIB // 4)) for each in (self, other))


def checkout_around(folder: Path) -> Checkout | None:
    """`folder` must be a real path."""
    for top in (folder, *folder.parents):
        own = _pointed_at(top / ".git", "gitdir:") or top / ".git"
        if os.path.isfile(own / "HEAD"):
            return Checkout(top, _pointed_at(own / "commondir") or Path(os.path.realpath(own)))
        if os.path.isfile(top / "HEAD") and os.path.isdir(top / "objects") and os.path.isdir(top / "refs"):
            return Checkout(top, top)
    return None


def checkout_at(path: str) -> Checkout | None:
    found = checkout_around(real := Path(os.path.realpath(path)))
    return found if found and found.top == real else None


def is_same_start(first: Base, again: Base) -> bool:
    """Whether a repeated request comes from the same folder of the same repository, wherever HEAD is by now."""
    has_roots = bool(first.roots and again.roots)
    if has_roots and first.folder != again.folder:
        return False
    shares_history = first.commit == again.commit or bool(set(first.roots) & set(again.roots))
    # Only the owner's word that a path is theirs is a reason to look at it.
    if not (again.deliver and (here := checkout_at(again.path))):
        return shares_history or (first.path == again.path and not has_roots)
    if not (shares_history or here.holds([first.commit])):
        return False
    there = checkout_at(first.path)
    return bool(there and there.common == here.common) or here.may_be_cloned_with(there)


def _pointed_at(file: Path, prefix: str = "") -> Path | None:
    target = os.fsdecode(_read(file, _MAX_POINTER_BYTES)).removeprefix(prefix).strip()
    with unless_shortage(OSError, ValueError):
        return real_path(file.parent / target) if target else None
    return None


def _object_folders(common: Path) -> list[Path]:
    """Its own, and those that it borrows from."""
    folders = [common / "objects"]
    for folder in folders:
        lenders = os.fsdecode(_read(folder / "info/alternates", _MAX_POINTER_BYTES)).splitlines()
        folders += [folder / lender for lender in lenders if lender][: _MOST_OBJECT_FOLDERS - len(folders)]
    return folders


def _has_object(folder: Path, name: str) -> bool:
    with unless_shortage(OSError, ValueError):
        is_loose = os.path.isfile(folder / name[:2] / name[2:])
        return is_loose or any(_lists(index, bytes.fromhex(name)) for index in folder.glob("pack/*.idx"))
    return False


def _lists(index: Path, name: bytes) -> bool:
    head = _read(index, len(_INDEX_HEADER) + _FAN_OUT.size)
    if len(head) < len(_INDEX_HEADER) + _FAN_OUT.size:
        return False
    # Version 1 has no header, and an offset before each name.
    start, width = (len(_INDEX_HEADER), len(name)) if head.startswith(_INDEX_HEADER) else (0, len(name) + 4)
    first, end = (0, *_FAN_OUT.unpack_from(head, start))[name[0] : name[0] + 2]
    size_bytes = min(max(end - first, 0) * width, _MAX_READ_BYTES)
    return name in _read(index, size_bytes, start + _FAN_OUT.size + first * width)


def _read(file: Path, most_bytes: int, offset: int = 0) -> bytes:
    """Nothing, unless it is a plain file that can be read."""
    with unless_shortage(OSError, ValueError):
        if os.path.isfile(file):
            descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, most_bytes, offset)
            finally:
                os.close(descriptor)
    return b""
