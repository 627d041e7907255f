"""Copies a home to a folder, and back. What a restore means for tasks is settled at the next start."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from covey.errors import AlreadyExists, InvalidArgument, NotFound, StorageFailed
from covey_node.home import Home
from covey_node.store.copying import copy_database
from covey_node.store.litestream import state_folder
from covey_node.trees.copying import copy, refuse
from covey_node.trees.removing import scratch
from covey_node.trees.walking import Walk

_NOT_COPIED = ("node.lock", "node.log", "tool-caches", "replaced-", ".copying-")
_GONE_AT_A_START = ("checks/copies", "checks/setups")
# Here a container that a worker started may have left files of another account.
_WORKERS_OWN = ("sessions/", "workspaces/", "worktrees/", "checks/caches/")


def back_up(home: Home, target: Path, *, with_workspaces: bool) -> list[str]:
    """The database is one snapshot. Other files are taken as they are while the copy is made.

    Returns the paths that it left out, since this account may not read them.
    """
    target = target.resolve()
    if not home.database_file.exists():
        raise NotFound(f"no node has run in {home.path}", "Name its home with --home.")
    if target.exists():
        raise AlreadyExists(f"{target} exists", "Name a folder that is not there yet.")
    if target.is_relative_to(home.path):
        raise InvalidArgument("a backup cannot lie in the home that it copies", "Name a folder outside it.")
    left_out: list[str] = []

    def denied(path: str, error: OSError) -> None:
        if not path.startswith(_WORKERS_OWN):
            refuse(path, error)
        left_out.append(path)

    _copy_home(home, home.database_file, target.parent, with_workspaces, lambda draft: draft.rename(target), denied)
    return left_out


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
        _copy_home(Home(source) if source.is_dir() else None, database, home.path, True, move_in, refuse)
    return aside if aside.exists() else None


def _copy_home(
    files: Home | None,
    database: Path,
    parent: Path,
    with_workspaces: bool,
    publish: Callable[[Path], object],
    on_denied: Callable[[str, OSError], None],
) -> None:
    """Nothing has its final name until all of it is on disk."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with scratch(parent, ".copying-") as folder:
            draft = Home(folder / "home")
            draft.path.mkdir(mode=0o700)
            copy_database(database, draft.database_file)
            if files:
                copy(files.path, draft.path, partial(_is_copied, files, with_workspaces), _comes_last, on_denied)
                # It may be a link to where the user keeps it.
                if files.settings_file.exists():
                    shutil.copy2(files.settings_file, draft.settings_file)
            os.sync()
            publish(draft.path)
    except OSError as error:
        raise StorageFailed(f"the copy failed: {error}", "Nothing was changed. Check the paths and the disk.") from None


def _is_copied(home: Home, with_workspaces: bool, entry: Walk) -> bool:
    if entry.depth:
        return entry.depth > 1 or entry.path not in _GONE_AT_A_START
    beside = (home.database_file.name, state_folder(home.database_file).name)
    if entry.name.startswith((*beside, *_NOT_COPIED)) or entry.name in (home.settings_file.name, home.trash.name):
        return False
    return with_workspaces or entry.name != home.workspaces.name


def _comes_last(name: str) -> bool:
    """Git's objects come after the refs and checkouts that name them, so a new commit is never half in a copy."""
    return name in ("objects/", "repositories/")
