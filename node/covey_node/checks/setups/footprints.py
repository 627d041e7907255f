"""Finds which files of a fresh copy a command has read, by their access times, and what it has written."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from covey_node.trees.reaching import folder_in, plain_file
from covey_node.trees.walking import Walk

_SECOND_NS = 10**9


@dataclass(frozen=True, slots=True)
class Footprint:
    # With those that it changed, and with every link: their times do not tell.
    read: frozenset[str]
    changed: frozenset[str]
    # The outermost of the new files and folders.
    made: frozenset[str]


def mark_unread(copy: Path) -> Mapping[str, os.stat_result] | None:
    """Before any code has run there. None where the disk keeps no access times."""
    (probe := copy.with_name("probe")).write_bytes(b"x")
    os.utime(probe, ns=(0, probe.stat().st_mtime_ns))
    probe.read_bytes()
    if not probe.stat().st_atime_ns:
        return None
    before = {}
    for walk in _entries(copy):
        path, facts = walk.path, walk.facts()
        if stat.S_ISDIR(facts.st_mode):
            walk.enter()
        elif stat.S_ISREG(facts.st_mode):
            os.utime(walk.name, ns=(0, facts.st_mtime_ns), dir_fd=walk.folder)
            facts = walk.facts()
        before[path] = facts
    return before


def footprint_in(copy: Path, before: Mapping[str, os.stat_result]) -> Footprint | None:
    """None if it has removed something, or put another kind of thing in its place."""
    read, changed, made, found = set[str](), set[str](), set[str](), 0
    for walk in _entries(copy):
        path, now = walk.path, walk.facts()
        if not (then := before.get(path)):
            made.update([path] * (walk.name != "__pycache__"))
            continue
        found += 1
        if stat.S_IFMT(now.st_mode) != stat.S_IFMT(then.st_mode):
            return None
        if stat.S_ISDIR(now.st_mode):
            walk.enter()
        elif (now.st_ino, now.st_ctime_ns, now.st_size) != (then.st_ino, then.st_ctime_ns, then.st_size):
            changed.add(path)
        elif now.st_atime_ns or stat.S_ISLNK(now.st_mode):
            read.add(path)
    return Footprint(frozenset(read | changed), frozenset(changed), frozenset(made)) if found == len(before) else None


def _entries(copy: Path) -> Iterator[Walk]:
    with folder_in(copy) as top, Walk(top) as walk:
        for name, _ in walk:
            if name != ".git":
                yield walk


@contextlib.contextmanager
def git_spared_the_reading(copy: Path) -> Iterator[None]:
    """Builds ask `git describe --dirty`, which reads each file that has a new ctime or is as young as the index.

    Afterwards git is as careful as before, since a check may ask it what has changed.
    """

    def set_git(trusts_ctime: str, index_ns: int) -> None:
        with folder_in(copy, [".git"]) as folder, plain_file(folder, "config", os.O_WRONLY | os.O_APPEND) as settings:
            os.write(settings, f"[core]\n\ttrustctime = {trusts_ctime}\n".encode())
            os.utime("index", ns=(index_ns, index_ns), dir_fd=folder, follow_symlinks=False)

    written_ns = (copy / ".git/index").stat().st_mtime_ns
    set_git("false", written_ns + _SECOND_NS)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            set_git("true", written_ns)
