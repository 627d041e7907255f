"""Lays a new checkout out as the caller's repository lies: its refs, its submodules and its Git LFS files."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from covey.errors import GitFailed
from covey.git import Entry, Repository, object_format_of
from covey.lfs import LargeFiles
from covey.v1.outline_pb2 import Outline, OutlinePart

# git-lfs writes even to compare a file, and a sandbox that only looks at a checkout can write just its own /tmp.
_WHERE_READ_ONLY = "test -w . || set -- -c lfs.storage=/tmp/lfs"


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
        await self._init(folder, commit, f"--initial-branch={branch}")
        if part.upstream:
            _configure(folder / ".git", "branch", branch, remote=".", merge=os.fsdecode(part.upstream))
        await self._fill(folder, folder / ".git", commit, part, branch)

    async def _init(self, folder: Path, commit: str, *options: str) -> None:
        await Repository(folder, env=self._env).run(
            "init", "--quiet", "--template=", object_format_of(commit), *options
        )

    async def _fill(self, folder: Path, git_dir: Path, commit: str, part: OutlinePart, branch: str = "") -> None:
        # All paths are relative, so that a home that is moved or restored elsewhere keeps its checkouts.
        objects = os.path.realpath(self._store.path / "objects")
        _write(git_dir / "objects/info/alternates", f"{os.path.relpath(objects, git_dir / 'objects')}\n")
        if part.boundary:
            _write(git_dir / "shallow", "".join(f"{commit}\n" for commit in part.boundary))
        _write_refs(git_dir, part, branch)
        self._prepare(git_dir)
        checkout = Repository(folder, env=self._env)
        await checkout.run("reset", "--quiet", "--hard", commit, "--")
        entries = await self._store.entries(commit) if self._unplaced or self._large.in_use else []
        if self._outline.lfs:
            await self._fill_large_files(checkout, git_dir, entries, os.path.relpath(objects, folder))
        for name, link in await self._store.submodules(commit, entries):
            # One that the caller has not initialised stays an empty folder.
            if inner := self._unplaced.pop((*part.names, os.fsencode(name)), None):
                await self._place(folder / link.path, git_dir, link.id, inner)

    async def _fill_large_files(
        self, checkout: Repository, git_dir: Path, entries: Sequence[Entry], objects: str
    ) -> None:
        files = [entry for entry in entries if entry.is_file and self._large.in_use]
        pointers = await self._store.pointers(entry.id for entry in files)
        held = [entry.path for entry in files if entry.id in pointers and self._large.has(pointers[entry.id])]
        if not shutil.which("git-lfs"):
            if held:
                raise GitFailed(
                    f"{held[0]!r} is a Git LFS file, and this node has no git-lfs", "Install git-lfs there."
                )
            return
        # git-lfs borrows from an alternate's objects, but finds a relative one only in this variable.
        process = (
            f'{_WHERE_READ_ONLY}; GIT_ALTERNATE_OBJECT_DIRECTORIES={shlex.quote(objects)} git "$@" lfs filter-process'
        )
        commands = {"process": process, "clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge -- %f"}
        _configure(git_dir, "filter", "lfs", required="true", **commands)
        # These outrank a repository's .lfsconfig: no server is asked, and what is not here stays a pointer.
        _configure(
            git_dir, "lfs", url=f"file://{os.devnull}", skipdownloaderrors="true", fetchinclude="", fetchexclude=""
        )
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
        is_odd = {"", ".", ".."}.intersection(re.split(r"[/\\]", name)) or Path(os.path.realpath(folder)) != folder
        if is_odd or is_nested or git_dir.exists():
            raise GitFailed(f"a submodule has the name {name!r}, which git does not allow")
        await self._init(folder, commit)
        git_dir.parent.mkdir(parents=True, exist_ok=True)
        (folder / ".git").rename(git_dir)
        _write(folder / ".git", f"gitdir: {os.path.relpath(git_dir, folder)}\n")
        _write(git_dir / "HEAD", f"{commit}\n")
        _configure(git_dir, "core", worktree=os.path.relpath(folder, git_dir))
        _configure(outer, "submodule", name, active="true")
        await self._fill(folder, git_dir, commit, part)


def _write_refs(git_dir: Path, part: OutlinePart, branch: str) -> None:
    own, packed = os.fsencode(f"refs/heads/{branch}/"), []
    for ref in sorted(part.refs, key=lambda ref: ref.name):
        # Git cannot have both a branch and branches below it.
        if branch and (own.startswith(ref.name + b"/") or ref.name.startswith(own)):
            continue
        if ref.target:
            _write(git_dir / os.fsdecode(ref.name), f"ref: {os.fsdecode(ref.target)}\n")
        else:
            packed.append(f"{ref.id} {os.fsdecode(ref.name)}\n")
    _write(git_dir / "packed-refs", "# pack-refs with: sorted \n" + "".join(packed))


def _configure(git_dir: Path, section: str, name: str = "", /, **values: str) -> None:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = [f"[{section} {quoted(name)}]" if name else f"[{section}]"]
    lines += (f"\t{key} = {quoted(value)}" for key, value in values.items())
    with (git_dir / "config").open("ab") as config:
        config.write(os.fsencode("\n".join([*lines, ""])))


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(text))
