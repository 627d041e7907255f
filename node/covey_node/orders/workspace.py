"""A worker's one workspace for orders. The worker writes there, so the node follows no link inside it."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from covey_node.workers.folders import Folders
from covey_node.workers.settings import WorkerSettings

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def workspace_of(folders: Folders, worker: str, settings: WorkerSettings) -> Path:
    # No user's folder has this name.
    return folders.path(settings.workspace) if settings.workspace else folders.home.workspaces / worker / "_orders"


@contextlib.contextmanager
def folder_in(workspace: Path, parts: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """A descriptor of the folder. A link on the way raises `NotADirectoryError`."""
    if create:
        workspace.mkdir(parents=True, exist_ok=True)
    folder = os.open(workspace, _FOLDER)
    try:
        for part in parts:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            above, folder = folder, os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _plain_file(workspace: Path, path: str) -> Iterator[int]:
    *parts, name = path.split("/")
    with folder_in(workspace, parts) as folder:
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(errno.EINVAL, "Not a plain file")
        yield file
    finally:
        os.close(file)


def look_at(workspace: Path, path: str) -> os.stat_result | None:
    """None unless it is a plain file."""
    with contextlib.suppress(OSError), _plain_file(workspace, path) as file:
        return os.fstat(file)
    return None


def version_of(facts: os.stat_result) -> str:
    """Any write changes it, also one that sets the file's date back, as `cp -p` does."""
    return f"{facts.st_ino}.{facts.st_size}.{facts.st_mtime_ns}.{facts.st_ctime_ns}"


def read_piece(workspace: Path, path: str, offset: int, most_bytes: int) -> tuple[bytes, os.stat_result]:
    with _plain_file(workspace, path) as file:
        data = os.pread(file, most_bytes, min(offset, os.fstat(file).st_size))
        return data, os.fstat(file)
