"""Copies a home to a folder, and back. What a restore means for tasks is settled at the next start."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from covey.errors import AlreadyExists, InvalidArgument, NotFound, StorageFailed
from covey_node.home import Home
from covey_node.store.copying import copy_database
from covey_node.store.litestream import state_folder

_NOT_COPIED = ("node.lock", "node.log", "tool-caches", "replaced-", ".copying-")


def back_up(home: Home, target: Path, *, with_workspaces: bool) -> None:
    """The database is one snapshot. Other files are taken as they are while the copy is made."""
    target = target.resolve()
    if not home.database_file.exists():
        raise NotFound(f"no node has run in {home.path}", "Name its home with --home.")
    if target.exists():
        raise AlreadyExists(f"{target} exists", "Name a folder that is not there yet.")
    if target.is_relative_to(home.path):
        raise InvalidArgument("a backup cannot lie in the home that it copies", "Name a folder outside it.")
    _copy_home(home, home.database_file, target.parent, with_workspaces, lambda draft: draft.rename(target))


def restore(home: Home, source: Path, *, replace: bool) -> Path | None:
    """Takes a backup's folder or a bare database. Returns where the files that it replaced now are."""
    database = Home(source).database_file if source.is_dir() else source
    if not database.is_file():
        raise NotFound(f"there is no backup at {source}", "Name a folder from `covey backup`, or a covey.db.")
    if home.database_file.exists() and not replace:
        raise AlreadyExists(f"{home.path} has a node's database", "Add --replace, which keeps the old files aside.")
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    aside = home.path / time.strftime("replaced-%Y%m%d-%H%M%S")

    def move_in(draft: Path) -> None:
        names = sorted(os.listdir(draft), key=lambda name: name == home.database_file.name)
        # The old database goes first, with its log, and the new one comes last: a crash leaves none.
        files = [*home.path.glob(f"{home.database_file.name}*"), state_folder(home.database_file)]
        for old in dict.fromkeys([*files, *map(home.path.joinpath, names)]):
            if os.path.lexists(old):
                aside.mkdir(exist_ok=True)
                old.rename(aside / old.name)
        for name in names:
            (draft / name).rename(home.path / name)

    with home.locked():
        _copy_home(Home(source) if source.is_dir() else None, database, home.path, True, move_in)
    return aside if aside.exists() else None


def _copy_home(
    files: Home | None, database: Path, parent: Path, with_workspaces: bool, publish: Callable[[Path], object]
) -> None:
    """Nothing has its final name until all of it is on disk."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".copying-", dir=parent) as scratch:
            draft = Home(Path(scratch, "home"))
            draft.path.mkdir(mode=0o700)
            copy_database(database, draft.database_file)
            for entry in _entries(files.path) if files else ():
                beside = (draft.database_file.name, state_folder(draft.database_file).name)
                passing = entry.name.startswith((*beside, *_NOT_COPIED))
                if not passing and (with_workspaces or entry.name != draft.workspaces.name):
                    _copy(entry, draft.path / entry.name, follow=entry.name == draft.settings_file.name)
            os.sync()
            publish(draft.path)
    except OSError as error:
        raise StorageFailed(f"the copy failed: {error}", "Nothing was changed. Check the paths and the disk.") from None


def _entries(folder: Path) -> list[Path]:
    """Git's objects come after the refs and checkouts that name them, so a new commit is never half in a copy."""
    return sorted(folder.iterdir(), key=lambda entry: entry.name in ("objects", "repositories"))


def _copy(source: Path, target: Path, *, follow: bool = False) -> None:
    """Workers go on meanwhile: what vanishes is left out, and so are sockets and pipes."""
    try:
        if source.is_symlink() and not follow:
            target.symlink_to(source.readlink())
        elif source.is_dir():
            target.mkdir()
            for entry in _entries(source):
                _copy(entry, target / entry.name)
        elif source.is_file():
            shutil.copy2(source, target)
    except FileNotFoundError:
        pass
