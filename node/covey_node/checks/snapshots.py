"""Digests a workspace, and copies exactly what was digested."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from covey.errors import GitFailed
from covey.git import SUBMODULE
from covey.limits import MIB
from covey.shortage import raise_if_shortage
from covey_node.trees.copying import copy_bytes
from covey_node.trees.reaching import folder_in, plain_file, real_path
from covey_node.trees.threads import off_loop
from covey_node.trees.walking import Walk, stop_if_abandoned
from covey_node.worktrees.touched import Touched

MAX_FILES = 200_000
MAX_BYTES = 4096 * MIB
MAX_DEPTH = 100
MAX_REPOSITORIES = 1000

_BUILD_AND_CACHE = frozenset(
    {
        *("target", "build", "dist", "node_modules", "__pycache__", ".venv", "venv", ".tox", ".nox", ".gradle"),
        *(".cache", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".next", ".git"),
    }
)
# Which files have changed is no matter here, so git-lfs need not read them.
_NO_LFS = ("-c", "filter.lfs.process=", "-c", "filter.lfs.clean=", "-c", "filter.lfs.required=false")

# Is given a path, and whether that is a folder.
Filter = Callable[[str, bool], bool]


class NotCheckable(Exception):
    """The files cannot be copied exactly, which is not the worker's fault."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    # By path: a file's kind, and the digest of its content or a link's target.
    files: Mapping[str, str]
    # By path: how a link leaves the folder, and so brings in what the digest does not cover.
    links_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return self.digest_with("")

    def digest_with(self, more: str) -> str:
        listing = "".join(f"{path}\0{self.files[path]}\0" for path in sorted(self.files))
        return hashlib.sha256(os.fsencode(listing + more)).hexdigest()


def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name == ".env" or name.startswith(".env.")


async def filter_for(workspace: Touched) -> Filter:
    """In git, what git sees and ignored `.env` files. Elsewhere, all but build and cache folders."""
    if not os.path.lexists(workspace.path / ".git"):
        return lambda path, is_folder: not (is_folder and path.rpartition("/")[2] in _BUILD_AND_CACHE)
    try:
        ignored = await _ignored_in(workspace)
    except GitFailed as error:
        raise NotCheckable(error.message) from None

    def is_seen(path: str, is_folder: bool) -> bool:
        if path.rpartition("/")[2] == ".git":
            return False
        return path not in ignored or (is_env_file(path) and not is_folder)

    return is_seen


async def _ignored_in(workspace: Touched) -> set[str]:
    """Also in its submodules and nested repositories, each by its own rules."""
    ignored, folders = set[str](), [""]
    for folder in folders:
        if folder.count("/") >= MAX_DEPTH or len(folders) > MAX_REPOSITORIES:
            raise NotCheckable(f"it has more than {MAX_REPOSITORIES:,} repositories or {MAX_DEPTH} levels, the limit")
        repository = Touched(workspace.path / folder, workspace._confinement)
        staged = (await repository.run("ls-files", "--stage", "-z")).split("\0")
        asked = ("--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching", "--ignore-submodules")
        status = (await repository.run(*_NO_LFS, "status", *asked)).split("\0")
        ignored |= {folder + entry[3:].rstrip("/") for entry in status if entry.startswith("!! ")}
        inner = {entry.partition("\t")[2] + "/" for entry in staged if entry.startswith(SUBMODULE)}
        inner |= {entry[3:] for entry in status if entry.startswith("?? ") and entry.endswith("/")}
        folders += (folder + path for path in inner if os.path.exists(repository.path / path / ".git"))
    return ignored


async def take(
    folder: Path, wanted: Filter, copy_to: Path | None = None, only: Callable[[str], bool] = bool
) -> Snapshot:
    """`only` narrows it further to some of the files, but leaves every link in."""
    return await off_loop(_Taking(folder, wanted, copy_to, only).run)


class _Taking:
    def __init__(self, root: Path, wanted: Filter, copy_to: Path | None, only: Callable[[str], bool]) -> None:
        self._root, self._wanted, self._copy_to = real_path(root), wanted, copy_to
        self._only = only
        self._files: dict[str, str] = {}
        self._links_out: dict[str, str] = {}
        self._folders = self._size_bytes = 0

    def run(self) -> Snapshot:
        path = "."
        try:
            if self._copy_to:
                self._copy_to.mkdir(exist_ok=True)
            with folder_in(self._root) as top, Walk(top) as walk:
                for _ in walk:
                    path = walk.path
                    mode = walk.facts().st_mode
                    if self._wanted(path, stat.S_ISDIR(mode)) and (
                        stat.S_ISDIR(mode) or stat.S_ISLNK(mode) or self._only(path)
                    ):
                        self._entry(walk, path, mode)
        except OSError as error:
            raise_if_shortage(error)
            raise NotCheckable(f"{path!r} is unreadable, or cannot be copied ({error.strerror})") from error
        return Snapshot(self._files, self._links_out)

    def _entry(self, walk: Walk, path: str, mode: int) -> None:
        if max(len(self._files), self._folders) >= MAX_FILES or walk.depth >= MAX_DEPTH:
            raise NotCheckable(f"it has more than {MAX_FILES:,} files or {MAX_DEPTH} levels, the limit")
        if stat.S_ISLNK(mode):
            self._link(path, os.readlink(walk.name, dir_fd=walk.folder))
        elif not mode & stat.S_IRUSR:
            # A node that runs as root could read it, but its sandbox cannot.
            raise NotCheckable(f"{path!r} is unreadable")
        elif stat.S_ISDIR(mode):
            self._folders += 1
            walk.enter()
            if self._copy_to:
                (self._copy_to / path).mkdir(exist_ok=True)
        elif stat.S_ISREG(mode):
            with plain_file(walk.folder, walk.name) as file:
                self._file(file, path, executable=bool(mode & stat.S_IXUSR))
        else:
            kind = "FIFO" if stat.S_ISFIFO(mode) else "socket" if stat.S_ISSOCK(mode) else "device"
            raise NotCheckable(f"{path!r} is a {kind}")

    def _link(self, path: str, target: str) -> None:
        as_written = os.path.normpath(PurePosixPath(path).parent / target)
        if os.path.isabs(target):
            self._links_out[path] = "is absolute"
        elif as_written.split("/")[0] == ".." or not real_path(self._root / path).is_relative_to(self._root):
            self._links_out[path] = "leads out of the workspace"
        self._files[path] = f"link {target}"
        if self._copy_to:
            (self._copy_to / path).symlink_to(target)

    def _file(self, file: int, path: str, *, executable: bool) -> None:
        size_bytes, digest = os.fstat(file).st_size, hashlib.sha256()
        self._size_bytes += size_bytes
        if self._size_bytes > MAX_BYTES:
            raise NotCheckable(f"it holds more than {MAX_BYTES // MIB:,} MiB, the limit")
        with contextlib.ExitStack() as stack:
            if self._copy_to:
                copy = stack.enter_context((self._copy_to / path).open("xb+", buffering=0)).fileno()
                copy_bytes(file, copy, size_bytes)
                if executable:
                    os.fchmod(copy, 0o755)
                # The original may change meanwhile.
                file = copy
            for start in range(0, size_bytes, MIB):
                stop_if_abandoned()
                digest.update(os.pread(file, min(size_bytes - start, MIB), start))
        self._files[path] = f"{'program' if executable else 'file'} {digest.hexdigest()}"
