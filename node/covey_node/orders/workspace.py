"""A worker's one workspace for orders. The worker writes there, so the node follows no link inside it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from covey.shortage import unless_shortage
from covey_node.trees import reaching
from covey_node.trees.reaching import plain_file, provide
from covey_node.workers.folders import Folders
from covey_node.workers.settings import WorkerSettings

# No user's folder has this name.
_OWN = "_orders"


def workspace_of(folders: Folders, worker: str, settings: WorkerSettings) -> Path:
    return folders.path(settings.workspace) if settings.workspace else folders.home.workspaces / worker / _OWN


@contextlib.contextmanager
def folder_in(workspace: Path, parts: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """A descriptor of the folder. A link on the way raises `NotADirectoryError`."""
    if create and workspace.name == _OWN:
        provide(workspace)
    elif create:
        workspace.mkdir(parents=True, exist_ok=True)
    with reaching.folder_in(workspace, parts, create=create) as folder:
        yield folder


def look_at(workspace: Path, path: str) -> os.stat_result | None:
    """None unless it is a plain file."""
    with unless_shortage(OSError), plain_file(workspace, path) as file:
        return os.fstat(file)
    return None


def version_of(facts: os.stat_result) -> str:
    """Any write changes it, also one that sets the file's date back, as `cp -p` does."""
    return f"{facts.st_ino}.{facts.st_size}.{facts.st_mtime_ns}.{facts.st_ctime_ns}"


def read_piece(workspace: Path, path: str, offset: int, most_bytes: int) -> tuple[bytes, os.stat_result]:
    with plain_file(workspace, path) as file:
        data = os.pread(file, most_bytes, min(offset, os.fstat(file).st_size))
        return data, os.fstat(file)
