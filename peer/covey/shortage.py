"""Tells a shortage, which passes, from a fault, which does not."""

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from covey.errors import Unavailable
from covey.limits import MIB

# With less than this a disk counts as full.
LEAST_BYTES, LEAST_INODES = MIB, 16


class Resource(StrEnum):
    DISK = "disk space"
    INODES = "inodes"
    DESCRIPTORS = "file descriptors"
    MEMORY = "memory"
    PROCESSES = "processes"


class Shortage(Unavailable):
    """This machine lacks something. To a peer or a client it is a plain `unavailable`, and so worth another try."""

    remedy = "Try again when the machine has it; `covey status` says what a node is short of."

    def __init__(self, resource: Resource, seen: str = "", *, certain: bool = True) -> None:
        super().__init__(f"the machine is short of {resource}" + (seen and f": {seen}"), short_of=resource)
        self.resource = resource
        # False if there is only a program's word for it, which a worker may have put in that program's mouth.
        self.certain = certain


_BY_ERRNO: Mapping[int | None, Resource] = {
    errno.ENOSPC: Resource.DISK,
    errno.EDQUOT: Resource.DISK,
    errno.EMFILE: Resource.DESCRIPTORS,
    errno.ENFILE: Resource.DESCRIPTORS,
    errno.ENOMEM: Resource.MEMORY,
    errno.ENOBUFS: Resource.MEMORY,
    errno.EAGAIN: Resource.PROCESSES,
}
# By name, so that a client need not import sqlite3.
_BY_SQLITE_NAME = {"SQLITE_FULL": Resource.DISK, "SQLITE_NOMEM": Resource.MEMORY}
# The C library's words, and those of git, shells and runtimes where they give no such cause.
_WORDS = {
    Resource.DISK: "no space left on device|quota exceeded|out of diskspace|disk is full"
    "|unable to write new.index file|couldn't write '[^']*'",
    Resource.DESCRIPTORS: "too many open files(?: in system)?",
    Resource.MEMORY: "cannot allocate memory|out of memory.*|MemoryError|failed to map segment from shared object",
    Resource.PROCESSES: "resource temporarily unavailable|can(?:not|'t) fork|can't start new thread"
    "|failed to create new OS thread.*",
}
_ANYWHERE = {resource: re.compile(words, re.I) for resource, words in _WORDS.items()}
_AS_CAUSE = {
    resource: re.compile(rf"(?:^|[:.] |\()(?:{words})\)?\.?$", re.I | re.M) for resource, words in _WORDS.items()
}


def shortage_in(error: BaseException | None, *, after: BaseException | None = None) -> Shortage | None:
    """Also finds one that was turned into another error. `after` was already being handled, and does not count."""
    if error is None or error is after:
        return None
    if isinstance(error, Shortage):
        return error
    if resource := _resource_of(error):
        return Shortage(resource, getattr(error, "strerror", None) or str(error))
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__ or error.__context__,)
    return next(filter(None, (shortage_in(each, after=after) for each in inner)), None)


def raise_if_shortage(error: BaseException) -> None:
    """For a handler that would take the error for an answer."""
    if shortage := shortage_in(error):
        raise shortage


@contextlib.contextmanager
def unless_shortage(*kinds: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, but for a shortage."""
    try:
        yield
    except kinds as error:
        raise_if_shortage(error)


def _resource_of(error: BaseException) -> Resource | None:
    if isinstance(error, MemoryError):
        return Resource.MEMORY
    if isinstance(error, OSError):
        return _BY_ERRNO.get(error.errno)
    if name := getattr(error, "sqlite_errorname", ""):
        return _BY_SQLITE_NAME.get(name)
    # A thread that cannot start, and a library that cannot be loaded, have no number.
    return blamed_in(str(error)) if type(error) in (RuntimeError, ImportError) else None


def blamed_in(complaint: str) -> Resource | None:
    """What a line ends with as its cause. A file's name that git quotes is not that."""
    return next((resource for resource, words in _AS_CAUSE.items() if words.search(complaint)), None)


def named_in(output: str) -> Resource | None:
    return next((resource for resource, words in _ANYWHERE.items() if words.search(output)), None)


def lack_of_room(folder: Path, *, try_it: bool = False) -> Resource | None:
    """Costs one system call unless the disk looks full. A quota shows only with `try_it`."""
    try:
        facts = os.statvfs(folder)
    except OSError:
        return None
    if facts.f_flag & os.ST_RDONLY:
        return None
    if counts_inodes(facts) and facts.f_favail < LEAST_INODES and (facts.f_favail or _takes_no_file(folder)):
        return Resource.INODES
    # Some file systems count no blocks.
    if not (try_it or (facts.f_blocks and facts.f_bavail * facts.f_frsize < LEAST_BYTES)):
        return None
    # Root may still have a reserve.
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(LEAST_BYTES))
    except (OSError, MemoryError) as error:
        return _resource_of(error)
    return None


def counts_inodes(facts: os.statvfs_result) -> bool:
    """Btrfs counts none, and CephFS only those in use, with -1 for the rest."""
    return facts.f_files > 0 and facts.f_favail >= 0


def _takes_no_file(folder: Path) -> bool:
    """A file system that does not know how many inodes are free may also say 0."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return _resource_of(error) == Resource.DISK
    return False


def require_room(folder: Path, size_bytes: int) -> None:
    """For a file that would fill the disk for all other work if it did not fit."""
    disk = os.statvfs(folder)
    free_bytes = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize - LEAST_BYTES
    if disk.f_blocks and size_bytes > max(free_bytes, 0):
        raise Shortage(Resource.DISK, f"there is no room for {size_bytes:,} bytes")
