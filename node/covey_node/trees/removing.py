"""Removes whatever stands at a path."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path, PurePath

from covey_node.trees.reaching import folder_in, reopen, set_aside
from covey_node.trees.threads import off_loop
from covey_node.trees.walking import Walk, set_mode

_NOT_EMPTY = (errno.ENOTEMPTY, errno.EEXIST)


def remove(path: PurePath) -> None:
    """Blocks. It removes all that it can before it raises for the first thing that stays.

    That is what belongs to another account, and what is mounted in the tree, which is not entered.
    """
    faults: list[OSError] = []

    def attempt(step: Callable[[], object], inner: Walk | None = None) -> None:
        try:
            step()
        except FileNotFoundError:
            pass
        except OSError as error:
            if not faults:
                faults.append(OSError(error.errno, error.strerror, f"{path}/{inner.path}" if inner else str(path)))

    def empty(top: int) -> None:
        def step() -> None:
            if not _remove_entry(walk.folder, walk.name):
                _open_up(walk.folder, walk.name)
                walk.enter(lambda _: attempt(lambda: os.rmdir(walk.name, dir_fd=walk.folder), walk))

        with Walk(top) as walk:
            for _ in walk:
                attempt(step, walk)

    def whole() -> None:
        with folder_in(path.parent) as above:
            if not _remove_entry(above, path.name):
                reopen(path)
                with folder_in(above, [path.name]) as top:
                    empty(top)
                os.rmdir(path.name, dir_fd=above)

    attempt(whole)
    if faults:
        raise faults[0]


def _remove_entry(folder: int, name: str) -> bool:
    """False for a folder that holds something."""
    try:
        # For a mount point this fails otherwise, also where it shows a folder of the same disk.
        os.rmdir(name, dir_fd=folder)
    except NotADirectoryError:
        os.unlink(name, dir_fd=folder)
    except OSError as error:
        if error.errno in _NOT_EMPTY:
            return False
        raise
    return True


def _open_up(folder: int, name: str) -> None:
    if os.lstat(name, dir_fd=folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        # Another account's may be open to all.
        with contextlib.suppress(PermissionError):
            set_mode(folder, name, stat.S_IRWXU)


def clear(path: Path) -> None:
    """Frees the name, also if not all that it holds can be removed. Blocks."""
    try:
        remove(path)
    except OSError:
        set_aside(path)


async def remove_tree(path: PurePath) -> None:
    """`remove`, off the event loop. For a folder that a worker has had, `Trash` also deals with what stays."""
    if os.path.lexists(path):
        await off_loop(lambda: remove(path))


@contextlib.contextmanager
def scratch(parent: Path | None = None, prefix: str = "tmp") -> Iterator[Path]:
    """A new folder, which is removed afterwards as far as it can be. Leaving the block blocks."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            remove(folder)


@contextlib.asynccontextmanager
async def scratch_off_loop(parent: Path | None = None, prefix: str = "tmp") -> AsyncIterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            await remove_tree(folder)
