"""Makes a tree like another, and copies only what differs."""

import errno
import os
import shutil
import stat
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from covey_node.trees import copying, removing
from covey_node.trees.reaching import folder_in
from covey_node.trees.walking import Walk


class Mirrored(NamedTuple):
    # Of the files that the model lacks, and of those that were left as they were.
    surplus_bytes: int
    same_bytes: int


def mirror(model: Path, folder: Path, changed_since_ns: int | None = None) -> Mirrored:
    """Blocks. Nothing else may write to either meanwhile, and it takes at most half of the free disk.

    A writer can keep a file's size and time, but not its ctime. So a file that was touched on either side since that
    time is copied too.
    """
    alike, unlike, mirrored = _compare(model, folder, changed_since_ns)
    for path in unlike:
        removing.remove(folder / path)
    missing = defaultdict[str, set[str]](set)
    with folder_in(model) as top, Walk(top) as walk:
        for name, is_folder in walk:
            if (path := walk.path) not in alike:
                missing[os.path.dirname(path)].add(name)
            elif is_folder:
                walk.enter()
    left_bytes = shutil.disk_usage(folder).free // 2

    def is_wanted(names: set[str], walk: Walk) -> bool:
        nonlocal left_bytes
        if not (walk.depth or walk.name in names):
            return False
        if (left_bytes := left_bytes - walk.facts().st_size) < 0:
            raise OSError(errno.EFBIG, "a copy would take too much of the disk")
        return True

    for path, names in missing.items():
        copying.copy(model / path, folder / path, partial(is_wanted, names))
    return mirrored


def _compare(model: Path, folder: Path, changed_since_ns: int | None) -> tuple[set[str], list[str], Mirrored]:
    """What `folder` has as the model does, and the outermost of the rest."""
    alike, unlike, surplus_bytes, same_bytes = {""}, list[str](), 0, 0
    with folder_in(model) as other, folder_in(folder) as top, Walk(top) as walk:
        for _, is_folder in walk:
            path, own, theirs = walk.path, walk.facts(), None
            # Only then is it known that no link lies on the way.
            if is_reached := os.path.dirname(path) in alike:
                theirs = _facts(other, path)
            size_bytes = own.st_size * stat.S_ISREG(own.st_mode)
            if theirs and _is_alike(walk, own, other, theirs, changed_since_ns):
                alike.add(path)
                same_bytes += size_bytes
            else:
                unlike += [path] * is_reached
                surplus_bytes += 0 if theirs else size_bytes
            if is_folder:
                walk.enter()
    return alike, unlike, Mirrored(surplus_bytes, same_bytes)


def _facts(top: int, path: str) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=top)
    except FileNotFoundError:
        return None


def _is_alike(walk: Walk, own: os.stat_result, model: int, theirs: os.stat_result, since_ns: int | None) -> bool:
    if own.st_mode != theirs.st_mode:
        return False
    if stat.S_ISLNK(own.st_mode):
        return os.readlink(walk.name, dir_fd=walk.folder) == os.readlink(walk.path, dir_fd=model)
    is_touched = since_ns is not None and max(own.st_ctime_ns, theirs.st_ctime_ns) >= since_ns
    is_same = (own.st_size, own.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
    return stat.S_ISDIR(own.st_mode) or (is_same and not is_touched)
