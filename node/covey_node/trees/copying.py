"""Copies a tree so that it takes no more room than the original: holes stay holes, and hard links stay linked."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import PurePath

from covey_node.trees.reaching import NotPlain, folder_in, plain_file
from covey_node.trees.walking import GONE, Cursor, Order, Walk, set_mode, stop_if_abandoned

_PIECE_BYTES = 1 << 20
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def copy_bytes(source: int, target: int, size_bytes: int) -> None:
    """Into an empty file. A source that grows meanwhile is cut at `size_bytes`."""
    for start, end in _spans(source, size_bytes):
        while start < end and (data := os.pread(source, min(end - start, _PIECE_BYTES), start)):
            stop_if_abandoned()
            start += os.pwrite(target, data, start)
    os.ftruncate(target, min(size_bytes, os.fstat(source).st_size))


def _spans(file: int, size_bytes: int) -> Iterator[tuple[int, int]]:
    """Where it has data."""
    end = 0
    try:
        while end < size_bytes:
            start = os.lseek(file, end, os.SEEK_DATA)
            yield start, (end := min(os.lseek(file, start, os.SEEK_HOLE), size_bytes))
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def refuse(path: str, error: OSError) -> None:
    raise OSError(error.errno, error.strerror, path)


def copy(
    source: PurePath,
    target: PurePath,
    wanted: Callable[[Walk], bool] = bool,
    order: Order | None = None,
    on_denied: Callable[[str, OSError], None] = refuse,
) -> None:
    """What `source` holds, into the folder `target`, with modes and times.

    It may change meanwhile: what vanishes is left out, and so are sockets, FIFOs and devices. What this account has
    closed to itself is opened for as long as it is read. `on_denied` is told of what belongs to another.
    """
    with folder_in(source) as top, folder_in(target) as into, Walk(top, order) as walk, _Copy(into) as made:
        for _ in walk:
            if not wanted(walk):
                continue
            made.climb_to(walk.depth)
            with contextlib.ExitStack() as stack:
                try:
                    add = _take(walk, made, stack)
                except PermissionError as error:
                    on_denied(walk.path, error)
                except OSError as error:
                    if error.errno not in (*GONE, errno.EINVAL, errno.ENXIO):
                        raise
                else:
                    add()
        made.climb_to(0)


def _take(walk: Walk, made: "_Copy", stack: contextlib.ExitStack) -> Callable[[], None]:
    """Opens the entry, and returns what writes its copy. A fault of that is never taken for one of the source."""
    name, facts = walk.name, walk.facts()
    if stat.S_ISDIR(facts.st_mode):
        walk.enter_by_force()
        return lambda: made.add_folder(name, facts)
    if stat.S_ISLNK(facts.st_mode):
        leads_to = os.readlink(name, dir_fd=walk.folder)
        return lambda: made.add_link(name, leads_to)
    if not stat.S_ISREG(facts.st_mode):
        raise NotPlain(name)
    try:
        file = stack.enter_context(plain_file(walk.folder, name))
    except PermissionError:
        set_mode(walk.folder, name, stat.S_IMODE(facts.st_mode) | stat.S_IRUSR)
        try:
            file = stack.enter_context(plain_file(walk.folder, name))
        finally:
            set_mode(walk.folder, name, stat.S_IMODE(facts.st_mode))
    return lambda: made.add_file(name, file)


class _Copy:
    def __init__(self, top: int) -> None:
        self._top, self._at = top, Cursor(top)
        self._folders: list[os.stat_result] = []
        # Has one more name for each file with several, since no path may lead to its first copy.
        self._pool = f".links-{os.urandom(8).hex()}"

    def __enter__(self) -> "_Copy":
        return self

    def __exit__(self, *_: object) -> None:
        self._at.close()
        with contextlib.suppress(FileNotFoundError):
            with folder_in(self._top, [self._pool]) as pool, Walk(pool) as walk:
                for name, _is_folder in walk:
                    os.unlink(name, dir_fd=pool)
            os.rmdir(self._pool, dir_fd=self._top)

    def climb_to(self, depth: int) -> None:
        while len(self._folders) > depth:
            with self._at.up() as left:
                _match(left, self._folders.pop())

    def add_folder(self, name: str, facts: os.stat_result) -> None:
        os.mkdir(name, stat.S_IRWXU, dir_fd=self._at.fd)
        self._at.down(name)
        self._folders.append(facts)

    def add_link(self, name: str, leads_to: str) -> None:
        os.symlink(leads_to, name, dir_fd=self._at.fd)

    def add_file(self, name: str, source: int) -> None:
        facts, here = os.fstat(source), self._at.fd
        pooled = f"{self._pool}/{facts.st_dev}.{facts.st_ino}.{facts.st_size}.{facts.st_mtime_ns}"
        # Where the disk has no hard links, or no more for this file, it is copied again.
        if facts.st_nlink > 1:
            with contextlib.suppress(OSError):
                return os.link(pooled, name, src_dir_fd=self._top, dst_dir_fd=here)
        with plain_file(here, name, NEW_FILE, 0o600) as file:
            copy_bytes(source, file, facts.st_size)
            _match(file, facts)
        if facts.st_nlink > 1:
            with contextlib.suppress(OSError), folder_in(self._top, [self._pool], create=True):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(pooled, dir_fd=self._top)
                os.link(name, pooled, src_dir_fd=here, dst_dir_fd=self._top)
        return None


def _match(made: int, facts: os.stat_result) -> None:
    os.utime(made, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    os.fchmod(made, stat.S_IMODE(facts.st_mode))
