"""The bare repositories in a node's home: one for each user and source, which only the node's own git touches."""

import asyncio
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from covey.git import Repository, require_commit_id
from covey.limits import MIB
from covey.v1.coding_pb2 import Base
from covey.v1.habits_pb2 import Habits
from covey_node.home import Home
from covey_node.workers.folders import user_folder
from covey_node.worktrees.habits import write_habits
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.settings import WorktreeSettings

# What a commit's files look like must not depend on the settings of whoever runs the node.
NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    # Git reads a user's and a system's attributes and ignore rules even when it has no settings.
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
}
MAX_HAVES = 256

_KEPT = "refs/kept"


class ObjectStore(Repository):
    """Each commit that it has taken has a ref, and nothing is ever collected, since checkouts borrow objects."""

    async def holds(self, commit: str) -> bool:
        require_commit_id(commit)
        if (self.path / _KEPT / commit).exists():
            return True
        if not await self.has_all_of(commit):
            return False
        await self._keep(commit)
        return True

    async def haves(self) -> Sequence[str]:
        newest = ("--format=%(objectname)", "--sort=-committerdate", f"--count={MAX_HAVES}")
        return (await self.run("for-each-ref", *newest, _KEPT)).split()

    async def take(self, bundle: IO[bytes], commit: str) -> None:
        await self.read_bundle(bundle, commit)
        await self._keep(commit)

    async def diffstat(self, base: str, commit: str) -> str:
        return (await self.run("diff", "--shortstat", base, commit)).strip() or "no changes"

    async def check_out(
        self, commit: str, folder: Path, branch: str, worker: str, habits: Habits | None = None
    ) -> None:
        """Makes a new repository in `folder`. It is the last time that git runs there outside a sandbox."""
        folder.mkdir(parents=True)
        checkout = Repository(folder, env=NO_SETTINGS)
        await checkout.run("init", "--quiet", "--template=", f"--initial-branch={branch}", _format_of(commit))
        # Relative, so that a home that is moved or restored elsewhere keeps its checkouts.
        borrowed = os.path.relpath(os.path.realpath(self.path / "objects"), os.path.realpath(folder / ".git/objects"))
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(f"{borrowed}\n"))
        write_habits(folder / ".git", habits or Habits(), worker)
        await checkout.run("reset", "--quiet", "--hard", commit, "--")

    async def _keep(self, commit: str) -> None:
        await self.run("-c", "core.filesRefLockTimeout=30000", "update-ref", f"{_KEPT}/{commit}", commit)


class Stores:
    def __init__(self, home: Home, settings: Callable[[], WorktreeSettings]) -> None:
        self._folder, self._settings = home.path / "repositories", settings
        self._making = Locks()

    @property
    def max_bytes(self) -> int:
        return self._settings().max_bundle_mib * MIB

    async def open(self, scope: str, base: Base) -> ObjectStore:
        require_commit_id(base.commit)
        source = hashlib.sha256(f"{base.node}\n{base.path}\n{len(base.commit)}".encode()).hexdigest()[:24]
        path = self._folder / user_folder(scope) / f"{source}.git"
        async with self._making(path):
            if not path.exists():
                draft = path.with_suffix(".new")
                await remove_tree(draft)
                draft.mkdir(parents=True)
                await Repository(draft, env=NO_SETTINGS).run("init", "--bare", "--template=", _format_of(base.commit))
                draft.rename(path)
        return ObjectStore(path, env=NO_SETTINGS | {"GIT_DIR": str(path)})


def _format_of(commit: str) -> str:
    return f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}"


async def remove_tree(folder: Path) -> None:
    """Also where a build has left folders read-only."""

    def remove() -> None:
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)

    if folder.exists():
        await asyncio.to_thread(remove)
