"""The bare repositories in a node's home: one for each user and source, which only the node's own git touches."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from covey.errors import GitFailed, InvalidArgument, WrongState
from covey.git import GIT_DRAFTS, STRICTLY, SUBMODULE, Entry, Repository, lines_of, object_format_of, require_commit_id
from covey.lfs import OID, LargeFiles
from covey.limits import MIB
from covey.outlines import boundary_of
from covey.v1.coding_pb2 import Base
from covey.v1.habits_pb2 import Habits
from covey.v1.outline_pb2 import Outline
from covey_node.home import Home
from covey_node.trees.removing import remove_tree, scratch_off_loop
from covey_node.workers.folders import user_folder
from covey_node.worktrees import outlines
from covey_node.worktrees.habits import write_habits
from covey_node.worktrees.layout import Layout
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
    # The node reads and writes refs as files.
    "GIT_DEFAULT_REF_FORMAT": "files",
}
NO_CHANGES = "no changes"
MAX_HAVES = 256

_MAX_ROOTS = 16
# Commits that may be checked out, and the tips of the user's other branches.
_KEPT, _SEEN = "refs/kept", "refs/seen"
# A file in a store that nothing but a peer's checks has used.
_ON_LOAN = "on-loan"
_reading = Locks()


class ObjectStore(Repository):
    """Each commit that it has taken has a ref, and nothing is ever collected, since checkouts borrow objects."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, env=NO_SETTINGS | {"GIT_DIR": str(path)})
        self.large = self._large_files = LargeFiles(path / "lfs")

    @property
    def is_unchecked(self) -> bool:
        """Whether it has objects that `git fsck` has not passed."""
        return (self.path / "unchecked").exists()

    def mark_unchecked(self) -> None:
        _write_whole(self.path / "unchecked", b"")

    def has_kept(self, commit: str) -> bool:
        require_commit_id(commit)
        return (self.path / _KEPT / commit).exists()

    async def holds(self, commit: str) -> bool:
        if self.has_kept(commit):
            return True
        if not await self.has_all_of(commit):
            return False
        await self.keep([commit])
        return True

    async def haves(self) -> Sequence[str]:
        newest = ("--format=%(objectname)", "--sort=-committerdate", f"--count={MAX_HAVES}")
        return (await self.run("for-each-ref", *newest, _KEPT, _SEEN)).split()

    async def take(self, bundle: IO[bytes], commit: str) -> None:
        """A worker's commit, in which nothing may be malformed."""
        await self.read_bundle(bundle, commit)
        await self.keep([commit])

    async def read_objects(self, bundle: IO[bytes], *checks: str) -> None:
        """One at a time, so that the drafts which a failure leaves are known to be its own."""
        async with _reading(self.path):
            try:
                await super().read_objects(bundle, *checks)
            except BaseException:
                with contextlib.suppress(OSError):
                    for file in (self.path / "objects/pack").iterdir():
                        if file.name.startswith(GIT_DRAFTS):
                            file.unlink()
                raise

    def outline(self, base: Base) -> Outline:
        """Empty for a base that has none."""
        return Outline.FromString(self.outline_file(base).read_bytes()) if base.outline else Outline()

    def outline_file(self, base: Base) -> Path:
        if not OID.fullmatch(base.outline):
            raise InvalidArgument(f"{base.outline[:80]!r} cannot name an outline")
        return self.path / "outlines" / f"{base.commit}-{base.outline}"

    def put_outline(self, base: Base, data: bytes) -> None:
        if boundary := boundary_of(outlines.checked(data, base)):
            # The same for every base of this store, since `cut` is part of its name.
            _write_whole(self.path / "shallow", b"".join(lines_of(boundary)))
        _write_whole(self.outline_file(base), data)

    async def roots(self, commit: str) -> list[str]:
        file = self.path / "roots" / commit
        if not file.exists():
            roots = sorted((await self.run("rev-list", "--max-parents=0", commit, "--")).split())
            _write_whole(file, " ".join(roots[:_MAX_ROOTS]).encode())
        return file.read_text(encoding="ascii").split()

    async def require_whole(self, base: Base, commit: str) -> None:
        """Refuses work that names a submodule's commit or an LFS object which did not come with it."""
        words = (await self.run("diff-tree", "-r", "-z", "--no-renames", base.commit, commit)).split("\0")
        changes = [(facts[1:].split(), path) for facts, path in zip(words[::2], words[1::2], strict=False)]
        moved = {facts[2] for facts, _ in changes}
        new = [(facts[0], Entry(facts[1], facts[3], path)) for facts, path in changes if facts[3] not in moved]
        for old_mode, entry in new:
            if entry.mode == SUBMODULE:
                is_known = any(part.path == os.fsencode(entry.path) for part in self.outline(base).parts)
                if (is_known or old_mode != SUBMODULE) and not await self.describe([entry.id]):
                    raise WrongState(f"the submodule {entry.path!r} is at {entry.id[:12]}, which is not on the branch")
        files = {entry.id: entry.path for _, entry in new if entry.is_file and self.large.in_use}
        for blob, pointer in (await self.pointers(files)).items():
            if not self.large.has(pointer):
                raise WrongState(f"{files[blob]!r} is a Git LFS pointer whose object is missing")

    async def diffstat(self, base: str, commit: str) -> str:
        return (await self.run("diff", "--shortstat", base, commit)).strip() or NO_CHANGES

    async def check_out(
        self,
        commit: str,
        folder: Path,
        branch: str,
        worker: str,
        habits: Habits | None = None,
        outline: Outline | None = None,
    ) -> None:
        """Makes a new repository in `folder`."""
        prepare = partial(write_habits, habits=habits or Habits(), worker=worker)
        await Layout(self, outline or Outline(), NO_SETTINGS, prepare).make(folder, commit, branch)

    async def keep(self, commits: Iterable[str], seen: Iterable[str] = ()) -> None:
        commits = set(commits)
        for commit in commits if self.is_unchecked else ():
            await self._require_harmless(commit)
        refs = [*(f"{_KEPT}/{each} {each}" for each in commits), *(f"{_SEEN}/{each} {each}" for each in seen)]
        # In one order, or two of these could each wait for a lock of the other's.
        updates = lines_of(f"update {ref}" for ref in sorted(refs) if not (self.path / ref.split()[0]).exists())
        await self.run("-c", "core.filesRefLockTimeout=30000", "update-ref", "--stdin", stdin=updates)

    async def _require_harmless(self, commit: str) -> None:
        """Checks the folders of a commit that may be checked out. They may be unsorted, if no name comes twice."""
        try:
            entries = await self.entries(commit, "-t")
            if len({entry.path for entry in entries}) < len(entries):
                raise GitFailed("a name comes twice in one folder")
            root = await self.run("rev-parse", f"{commit}^{{tree}}")
            trees = lines_of([root, *(entry.id for entry in entries if entry.mode == "040000")])
            async with scratch_off_loop(self.path) as folder:
                name = await self.run("pack-objects", "--quiet", f"{folder}/trees", stdin=trees)
                pack, checks = f"{folder}/trees-{name}.pack", f"{STRICTLY},treeNotSorted=ignore"
                await self.run("index-pack", checks, "-o", f"{folder}/checked.idx", pack)
        except GitFailed as error:
            raise GitFailed(f"the files of {commit[:12]} could harm a checkout: {error.message}") from None


class Stores:
    def __init__(self, home: Home, settings: Callable[[], WorktreeSettings]) -> None:
        self._folder, self._settings = home.path / "repositories", settings
        self._making = Locks()

    @property
    def max_bytes(self) -> int:
        return self._settings().max_bundle_mib * MIB

    def path_of(self, scope: str, base: Base) -> Path:
        require_commit_id(base.commit)
        # History that ends elsewhere gets a store of its own, so that no bundle leaves out what lies past an end.
        key = f"{base.node}\n{base.path}\n{len(base.commit)}" + (base.cut and f"\n{base.cut}")
        source = hashlib.sha256(key.encode()).hexdigest()[:24]
        return self._folder / user_folder(scope) / f"{source}.git"

    def on_loan(self, made_before: float) -> list[Path]:
        """Those that hold nothing which could not be borrowed again."""
        marks = self._folder.glob(f"*/*.git/{_ON_LOAN}")
        return [mark.parent for mark in marks if mark.stat().st_mtime < made_before]

    async def open(self, scope: str, base: Base, *, on_loan: bool = False) -> ObjectStore:
        """Once it was opened without `on_loan`, it is kept for good."""
        path = self.path_of(scope, base)
        async with self._making(path):
            if not path.exists():
                draft = path.with_suffix(".new")
                await remove_tree(draft)
                draft.mkdir(parents=True)
                await Repository(draft, env=NO_SETTINGS).run(
                    "init", "--bare", "--template=", object_format_of(base.commit)
                )
                if on_loan:
                    (draft / _ON_LOAN).touch()
                draft.rename(path)
            elif not on_loan and (path / _ON_LOAN).exists():
                (path / _ON_LOAN).unlink()
        return ObjectStore(path)


def _write_whole(file: Path, data: bytes) -> None:
    file.parent.mkdir(exist_ok=True)
    with (draft := file.with_suffix(".new")).open("wb") as out:
        out.write(data)
        out.flush()
        os.fsync(out.fileno())
    draft.replace(file)
