"""Puts links and small files into a folder that a worker can write, and follows no link that it left there."""

import contextlib
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import PurePath

from covey.ids import new_id
from covey.shortage import unless_shortage
from covey_node.trees.copying import NEW_FILE
from covey_node.trees.reaching import folder_in, plain_file, read

# This runs on the event loop, and a worker may have put any number of things there.
_MOST_LOOKED_AT = 1000


def links(top: PurePath, folder: str, targets: Mapping[str, str]) -> None:
    """What the worker has under one of these names stays. A link whose target has gone is removed."""
    with unless_shortage(OSError), folder_in(top, PurePath(folder).parts, create=True) as fd:
        with os.scandir(fd) as listing:
            present = {entry.name: entry.is_symlink() for entry in islice(listing, _MOST_LOOKED_AT)}
        for name, is_link in present.items():
            if is_link and name not in targets and not os.access(name, os.F_OK, dir_fd=fd):
                os.unlink(name, dir_fd=fd)
        for name in targets.keys() - present.keys():
            with contextlib.suppress(FileExistsError):
                os.symlink(targets[name], name, dir_fd=fd)


def file(top: PurePath, path: str, text: str) -> None:
    folder, name = os.path.split(path)
    data = os.fsencode(text)
    with unless_shortage(OSError), folder_in(top, PurePath(folder).parts, create=True) as fd:
        with unless_shortage(OSError):
            if read(fd, name, len(data) + 1) == data:
                return
        # Another turn may be reading it.
        draft = f".{new_id()}"
        try:
            with plain_file(fd, draft, NEW_FILE, 0o600) as made, open(made, "wb", closefd=False) as out:
                out.write(data)
            os.replace(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
        except OSError:
            os.unlink(draft, dir_fd=fd)
            raise
