"""Visits what a folder holds, without recursion or whole paths, and with at most four descriptors open."""

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# What opening a name gives once something else has taken its place.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

# Set for work in a thread, by whoever awaits it.
abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)

# Is given a name, which for a folder ends in a slash, and sorts by what it returns.
Order = Callable[[str], Any]


class Abandoned(Exception):
    """Nobody waits for this work any more."""


def stop_if_abandoned() -> None:
    if (event := abandoned.get()) and event.is_set():
        raise Abandoned


def set_mode(folder: int, name: str, mode: int) -> None:
    try:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
    except ValueError:
        # Python's answer when the name is a link's.
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), name) from None


class Cursor:
    """A place below the open folder `top`. Only the folder at that place is open, as `fd`."""

    def __init__(self, top: int) -> None:
        self._top, self.fd = top, os.dup(top)
        self.names: list[str] = []
        self._identities = [_identity(top)]

    def close(self) -> None:
        os.close(self.fd)

    def down(self, name: str) -> None:
        inner = os.open(name, FOLDER, dir_fd=self.fd)
        try:
            identity = _identity(inner)
        except OSError:
            os.close(inner)
            raise
        os.close(self.fd)
        self.fd = inner
        self.names.append(name)
        self._identities.append(identity)

    @contextlib.contextmanager
    def up(self) -> Iterator[int]:
        """Gives the folder that it has left. If that was moved meanwhile, the cursor may now be further up."""
        left, self.fd = self.fd, self._above()
        try:
            yield left
        finally:
            os.close(left)

    def _above(self) -> int:
        # `..` leads out of the tree if a worker has moved the folder there.
        above, depth = self._open_as(self.fd, "..", len(self.names) - 1), len(self.names) - 1
        if above is None:
            above, most, depth = os.dup(self._top), depth, 0
            try:
                while depth < most and (inner := self._open_as(above, self.names[depth], depth + 1)) is not None:
                    os.close(above)
                    above, depth = inner, depth + 1
            except OSError:
                os.close(above)
                raise
        del self.names[depth:], self._identities[depth + 1 :]
        return above

    def _open_as(self, folder: int, name: str, depth: int) -> int | None:
        """None unless it is the very folder that the cursor passed at that depth."""
        try:
            found = os.open(name, FOLDER, dir_fd=folder)
        except OSError as error:
            if error.errno in (*GONE, errno.EACCES):
                return None
            raise
        facts = os.fstat(found)
        if (facts.st_dev, facts.st_ino) == self._identities[depth]:
            return found
        os.close(found)
        return None


def _identity(folder: int) -> tuple[int, int]:
    """It fails for a folder that can be listed but not entered."""
    facts = os.stat(".", dir_fd=folder)
    return facts.st_dev, facts.st_ino


class Walk:
    """Stands at one entry after another, and goes into a folder only when told to.

        with Walk(top) as walk:
            for name, is_folder in walk:
                if is_folder:
                    walk.enter()

    Anything may change meanwhile, so `is_folder` is only what the listing said, and each use of an entry can fail.
    """

    def __init__(self, top: int, order: Order | None = None, only: str = "") -> None:
        """With `only`, it starts from that one entry of the top."""
        self._order, self.name = order, ""
        names = [only + "/" * stat.S_ISDIR(os.lstat(only, dir_fd=top).st_mode)] if only else self._list(top)
        # For each folder on the way: the names still to come, last first, and what to do on leaving it.
        self._levels: list[tuple[list[str], Callable[[int], object] | None]] = [(names, None)]
        self._cursor = Cursor(top)

    def __enter__(self) -> "Walk":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self._cursor), contextlib.suppress(OSError):
            while len(self._levels) > 1:
                self._leave()

    def __iter__(self) -> Iterator[tuple[str, bool]]:
        while (pending := self._levels[-1][0]) or len(self._levels) > 1:
            stop_if_abandoned()
            if pending:
                self.name, slash, _ = pending.pop().partition("/")
                yield self.name, bool(slash)
            else:
                self._leave()

    @property
    def folder(self) -> int:
        """The open folder that holds the entry."""
        return self._cursor.fd

    @property
    def depth(self) -> int:
        """How many folders lie between the top and the entry."""
        return len(self._cursor.names)

    @property
    def path(self) -> str:
        """From the top. It takes time in step with the depth, and may be too long for the system to open."""
        return "/".join([*self._cursor.names, self.name])

    def facts(self) -> os.stat_result:
        return os.lstat(self.name, dir_fd=self.folder)

    def enter(self, on_left: Callable[[int], object] | None = None) -> None:
        """What the entry holds comes next. Afterwards the walk stands at it again, and `on_left` is given it, open."""
        self._cursor.down(self.name)
        self._levels.append((pending := [], on_left))
        try:
            pending += self._list(self.folder)
        except OSError:
            self._levels[-1] = ([], None)
            self._leave()
            raise

    def enter_by_force(self) -> None:
        """Also a folder of this account's that is closed to it. It gets its mode back when the walk leaves it."""
        try:
            self.enter()
        except PermissionError:
            mode = stat.S_IMODE(self.facts().st_mode)
            set_mode(self.folder, self.name, mode | stat.S_IRUSR | stat.S_IXUSR)
            self.enter(lambda left: os.fchmod(left, mode))

    def _list(self, folder: int) -> list[str]:
        with os.scandir(folder) as listing:
            names = [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in listing]
        if self._order:
            names.sort(key=self._order, reverse=True)
        return names

    def _leave(self) -> None:
        self.name, depth = self._cursor.names[-1], self.depth - 1
        on_left = self._levels[-1][1]
        with self._cursor.up() as left:
            del self._levels[self.depth + 1 :]
            if on_left and self.depth == depth:
                on_left(left)
