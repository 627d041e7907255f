"""Opens one thing in a folder that a worker can write, a name at a time, so that no link leads elsewhere."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from covey_node.trees.walking import FOLDER, set_mode

# Without the second, opening a FIFO would wait for its other end.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class NotPlain(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EINVAL, "it is not a plain file", path)


@contextlib.contextmanager
def folder_in(top: PurePath | int, parts: Iterable[str] = (), *, create: bool = False) -> Iterator[int]:
    """A descriptor of the folder. `top`, which may be open, is trusted. Below it a link raises `NotADirectoryError`."""
    folder = os.dup(top) if isinstance(top, int) else os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            above, folder = folder, os.open(part, FOLDER, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def plain_file(top: PurePath | int, path: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> Iterator[int]:
    """A descriptor of the file. With `O_CREAT`, the folders on the way are made too."""
    *parts, name = path.split("/")
    with folder_in(top, parts, create=bool(flags & os.O_CREAT)) as folder:
        file = os.open(name, flags | _FILE, mode, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise NotPlain(path)
        yield file
    finally:
        os.close(file)


def read(top: PurePath | int, path: str, most_bytes: int) -> bytes:
    """The start of a plain file."""
    with plain_file(top, path) as file, open(file, "rb", closefd=False) as opened:
        return opened.read(min(most_bytes, os.fstat(file).st_size))


def real_path(path: PurePath) -> Path:
    """As `os.path.realpath`, which recurses for each link of a chain. One too long for the system stays as it is."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return Path(os.path.abspath(path))
    try:
        return Path(os.path.realpath(path))
    except RecursionError:
        return Path(os.path.abspath(path))


def reopen(path: PurePath) -> None:
    """Gives this account back the use of a folder of its own, and leaves anything else as it is."""
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
            with folder_in(path.parent) as above:
                set_mode(above, path.name, stat.S_IMODE(mode) | stat.S_IRWXU)


def set_aside(path: Path) -> Path:
    """Frees a name at once, whatever it holds. Returns where that is now."""
    return path.rename(path.with_name(f".aside-{os.urandom(8).hex()}"))


def provide(folder: Path) -> Path:
    """Makes one of the node's folders ready for a worker, whatever the last one did to it. What it holds stays."""
    if not os.path.isdir(folder):
        if os.path.lexists(folder) and not os.path.islink(folder):
            set_aside(folder)
        folder.mkdir(parents=True, exist_ok=True)
    reopen(folder)
    return folder
