"""Lays a new checkout out as the caller's repository lies: its refs, its submodules and its Git LFS files."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from covey.errors import GitFailed
from covey.git import Entry, Repository
from covey.lfs import LargeFiles
from covey.v1.outline_pb2 import Outline, OutlinePart
from covey_node.trees.reaching import folder_in, real_path
from covey_node.worktrees.git_folders import borrow, configure, init, use_lfs, write


class Layout:
    """Of one checkout. Git runs in it outside a sandbox only here, before any worker has had it."""

    def __init__(
        self, store: Repository, outline: Outline, env: dict[str, str], prepare: Callable[[Path], None]
    ) -> None:
        """`prepare` is given each git folder before its files are written."""
        self._store, self._outline, self._env, self._prepare = store, outline, env, prepare
        self._large = LargeFiles(store.path / "lfs")
        self._unplaced = {tuple(part.names): part for part in outline.parts[1:]}

    async def make(self, folder: Path, commit: str, branch: str) -> None:
        folder.mkdir(parents=True)
        folder = Path(os.path.realpath(folder))
        part = self._outline.parts[0] if self._outline.parts else OutlinePart()
        await init(Repository(folder, env=self._env), commit)
        await self._fill(folder, folder / ".git", commit, part, f"refs/heads/{branch}")

    async def _fill(self, folder: Path, git_dir: Path, commit: str, part: OutlinePart, head: str) -> None:
        # Relative, so that a home that is moved or restored elsewhere keeps its checkouts. git-lfs, which borrows its
        # objects by the same file, needs an absolute path as well.
        objects = os.path.realpath(self._store.path / "objects")
        borrow(git_dir, [os.path.relpath(objects, git_dir / "objects"), *[objects] * part.asks_for_lfs], part, head)
        self._prepare(git_dir)
        checkout = Repository(folder, env=self._env)
        await checkout.run("reset", "--quiet", "--hard", commit, "--")
        entries = await self._store.entries(commit) if self._unplaced or self._large.in_use else []
        if self._outline.lfs:
            await self._fill_large_files(checkout, git_dir, entries)
        for name, link in await self._store.submodules(commit, entries):
            # One that the caller has not initialised stays an empty folder.
            if inner := self._unplaced.pop((*part.names, os.fsencode(name)), None):
                await self._place(folder / link.path, git_dir, link.id, inner)

    async def _fill_large_files(self, checkout: Repository, git_dir: Path, entries: Sequence[Entry]) -> None:
        files = [entry for entry in entries if entry.is_file and self._large.in_use]
        pointers = await self._store.pointers(entry.id for entry in files)
        held = [entry.path for entry in files if entry.id in pointers and self._large.has(pointers[entry.id])]
        if not shutil.which("git-lfs"):
            if held:
                raise GitFailed(
                    f"{held[0]!r} is a Git LFS file, and this node has no git-lfs", "Install git-lfs there."
                )
            return
        use_lfs(git_dir)
        if held:
            for path in held:
                (checkout.path / path).unlink()
            # Borrowing would leave hard links, through which a worker could change the store's objects.
            storage = ("-c", f"lfs.storage={os.path.realpath(self._large.folder)}")
            paths = [os.fsencode(f"{path}\0") for path in held]
            await checkout.run(*storage, "checkout-index", "--index", "--stdin", "-z", stdin=paths)

    async def _place(self, folder: Path, outer: Path, commit: str, part: OutlinePart) -> None:
        name = os.fsdecode(part.names[-1])
        git_dir = outer / "modules" / name
        is_nested = any(
            (above / "HEAD").exists() for above in git_dir.parents if above.is_relative_to(outer / "modules")
        )
        is_odd = {"", ".", ".."}.intersection(re.split(r"[/\\]", name)) or real_path(folder) != folder
        if is_odd or is_nested or git_dir.exists():
            raise GitFailed(f"a submodule has the name {name!r}, which git does not allow")
        await init(Repository(folder, env=self._env), commit)
        with folder_in(outer, git_dir.parent.relative_to(outer).parts, create=True):
            (folder / ".git").rename(git_dir)
        write(folder, ".git", f"gitdir: {os.path.relpath(git_dir, folder)}\n")
        configure(git_dir, "core", worktree=os.path.relpath(folder, git_dir))
        configure(outer, "submodule", name, active="true")
        await self._fill(folder, git_dir, commit, part, head=commit)
