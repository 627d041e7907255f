"""Puts links and small files into a folder that a worker can write, and follows no link that it left there."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from covey.ids import new_id

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def links(top: PurePath, folder: str, targets: Mapping[str, str]) -> None:
    """What the worker has under one of these names stays. A link whose target has gone is removed."""
    with contextlib.suppress(OSError), _opened(top, folder) as fd:
        with os.scandir(fd) as listing:
            present = {entry.name: entry.is_symlink() for entry in listing}
        for name, is_link in present.items():
            if is_link and name not in targets and not os.access(name, os.F_OK, dir_fd=fd):
                os.unlink(name, dir_fd=fd)
        for name in targets.keys() - present.keys():
            os.symlink(targets[name], name, dir_fd=fd)


def file(top: PurePath, path: str, text: str) -> None:
    folder, name = os.path.split(path)
    data = os.fsencode(text)
    with contextlib.suppress(OSError), _opened(top, folder) as fd:

        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=fd)

        with contextlib.suppress(OSError), open(name, "rb", opener=opener) as present:
            if present.read(len(data) + 1) == data:
                return
        # Another turn may be reading it.
        with open(draft := f".{new_id()}", "xb", opener=opener) as out:
            out.write(data)
        os.replace(draft, name, src_dir_fd=fd, dst_dir_fd=fd)


@contextlib.contextmanager
def _opened(top: PurePath, folder: str) -> Iterator[int]:
    fd = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in PurePath(folder).parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            above, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
            os.close(above)
        yield fd
    finally:
        os.close(fd)
