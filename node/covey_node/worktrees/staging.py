"""Chooses the commit that a checkout's files go on top of, and the files that go there."""

import os
import re
import stat
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from covey.git import COMMIT
from covey.limits import MIB
from covey_node.trees.threads import off_loop
from covey_node.worktrees import litter, survey
from covey_node.worktrees.history import Why
from covey_node.worktrees.sidecar import Record, Sidecar, read
from covey_node.worktrees.survey import Index, Refs, Status
from covey_node.worktrees.touched import Touched

MAX_NEW_FILE_BYTES = 50 * MIB

_MAX_HOLES_BYTES = 4096 * MIB
_MARKERS = re.compile(rb"^(<{7,}|>{7,}) ", re.MULTILINE)
# Git passes over these names with only a warning, since on some systems they mean `.git`.
_FORBIDDEN = re.compile(r"(^|/)(\.git|git~1)[. ]*(/|$)", re.IGNORECASE)
# These end with one commit, which the node can make.
_ONE_STEP = ("", "merge", "cherry-pick", "revert")


@dataclass(frozen=True, slots=True)
class Footing:
    # The commit that the files go on top of.
    parent: str
    # The commit that they were checked out from.
    head: str
    # False if HEAD, or its history, has nothing to do with the task's.
    related: bool = True


async def footing_of(git: Touched, record: Record, refs: Refs, branch: str, last: str) -> Footing:
    tip = refs.by_name.get(branch, last)
    if not refs.head:
        return Footing(tip, tip, related=False)
    # A rebase and a bisect show other commits for a while, and come back to where they began.
    notes = ("rebase-merge/orig-head", "rebase-apply/orig-head", "BISECT_START")
    began = next(filter(None, (os.fsdecode(read(git.path, f".git/{name}")).strip() for name in notes)), "")
    at = began if COMMIT.fullmatch(began) else refs.by_name.get(f"refs/heads/{began}", refs.head)
    if at == tip == last:
        return Footing(at, refs.head)
    if at != tip and await git.ask("merge-base", tip, at) != tip and not await survey.unseen(git, record, [at]):
        # The worker went to look at another commit, and made none there.
        return Footing(tip, refs.head)
    if await git.ask("merge-base", last, at):
        return Footing(at, refs.head)
    parent = tip if await git.ask("merge-base", last, tip) else last
    return Footing(parent, parent, related=False)


@dataclass(slots=True)
class Staged:
    status: Status
    # Empty if it is the parent's.
    tree: str = ""
    # The checkout's own index and HEAD were left alone, so that the worker can go on with what it was doing.
    beside: bool = False
    left_out: dict[Why, set[str]] = field(default_factory=lambda: defaultdict(set))


@dataclass(slots=True)
class Staging:
    # Its HEAD is the footing's.
    git: Touched
    sidecar: Sidecar
    record: Record
    index: Index
    room_bytes: int

    async def stage(self, footing: Footing, operation: str, submodules: dict[str, str]) -> Staged:
        """`submodules` has the commit at which each stands."""
        git = self.git
        for option in ("--no-assume-unchanged", "--no-skip-worktree") if self.index.overlooked else ():
            await git.listing("update-index", "-z", option, "--stdin", given=self.index.overlooked)
        staged = Staged(status := await survey.status_of(git))
        left_out = staged.left_out
        left_out[Why.CONFLICT] = {path for path, ours in status.conflicts.items() if await self._is_open(path, ours)}
        staged.beside = bool(left_out[Why.CONFLICT]) or operation not in _ONE_STEP or footing.parent != footing.head
        paths, gone, large = await off_loop(lambda: self._sort(staged, submodules))
        left_out[Why.LARGE] = await self._still_large(large, status)
        if footing.parent != footing.head:
            apart = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", footing.head, footing.parent)
            left_out[Why.ELSEWHERE] = paths.intersection(await git.listing(*apart))
        paths = paths.difference(*(each for why, each in left_out.items() if why != Why.PACKAGES))
        if not (paths or status.changed):
            return staged
        if staged.beside:
            git = await self.sidecar.index_of(git, footing.parent)
        if removed := (paths & gone) | (left_out[Why.LARGE] & status.changed.keys()):
            await git.listing("update-index", "-z", "--force-remove", "--stdin", given=sorted(removed))
        if paths - gone:
            await git.listing(
                "update-index", "-z", "--add", "--remove", "--replace", "--stdin", given=sorted(paths - gone)
            )
        staged.tree = await git.run("write-tree")
        return staged

    def _sort(self, staged: Staged, submodules: dict[str, str]) -> tuple[set[str], set[str], dict[str, int]]:
        """Blocks. Returns the paths to stage, those of them that are gone, and the sizes of the large new ones."""
        top, status, left_out = self.git.path, staged.status, staged.left_out
        untracked = [path for path in status.untracked if not litter.is_bytecode(path)]
        packages = litter.installed(set(untracked))
        left_out[Why.PACKAGES] = set(packages.values())
        untracked = [path for path in untracked if path not in packages]
        paths = {*(status.changed if staged.beside else status.unstaged), *status.conflicts, *untracked}
        paths = {path for path in paths if not self._is_no_work(path, submodules)} - left_out[Why.CONFLICT]
        # These cannot even be looked at, and would count as deleted.
        left_out[Why.UNREADABLE] = {path for path in paths if litter.is_past_git(top, path) or _is_closed(top / path)}
        paths -= left_out[Why.UNREADABLE]
        gone = {path for path in paths if status.unstaged.get(path) or not os.path.lexists(top / path)}
        new = {*untracked, *(path for path, entry in status.changed.items() if not entry)} - gone
        for path in paths - gone:
            if why := self._fault_of(path):
                left_out[why].add(path)
            elif path not in new and self._is_hollow(path):
                left_out[Why.PAST_THE_LIMIT].add(path)
        new -= left_out[Why.REPOSITORY] | left_out[Why.UNREADABLE]
        sizes = ((path, os.lstat(top / path).st_size) for path in new if os.path.lexists(top / path))
        return paths, gone, {path: size for path, size in sizes if size > min(MAX_NEW_FILE_BYTES, self.room_bytes)}

    def _is_no_work(self, path: str, submodules: dict[str, str]) -> bool:
        if path in submodules:
            # It only lags behind a merge that the worker made.
            return submodules[path] == self.record.submodules.get(path)
        return survey.is_accounted_for(self.git.path, self.record, path)

    async def _is_open(self, path: str, ours: str) -> bool:
        """A conflict that was settled in the file alone, without `git add`, is settled."""
        if not os.path.lexists(self.git.path / path):
            return False
        if not ours or _MARKERS.search(read(self.git.path, path)):
            return True
        return await self.git.ask("hash-object", "--", path) in (None, ours.split()[1])

    def _fault_of(self, path: str) -> Why | None:
        if path.endswith("/"):
            return Why.REPOSITORY
        mode = os.lstat(self.git.path / path).st_mode
        if stat.S_ISREG(mode):
            # A node that runs as root could read it, but its sandbox cannot.
            readable = mode & stat.S_IRUSR and os.access(self.git.path / path, os.R_OK)
        else:
            readable = stat.S_ISLNK(mode) or stat.S_ISDIR(mode)
        return None if readable and not _FORBIDDEN.search(path) else Why.UNREADABLE

    def _is_hollow(self, path: str) -> bool:
        """Git would read all the holes of a sparse file, which may be terabytes."""
        facts = os.lstat(self.git.path / path)
        return facts.st_size - facts.st_blocks * 512 > max(self.room_bytes, _MAX_HOLES_BYTES)

    async def _still_large(self, sizes: dict[str, int], status: Status) -> set[str]:
        if not (large := set(sizes)):
            return large
        words = await self.git.listing("check-attr", "-z", "--stdin", "filter", given=large)
        in_lfs = {path for path, name in zip(words[::3], words[2::3], strict=True) if name == "lfs"}
        large -= {path for path in in_lfs if sizes[path] <= self.room_bytes}
        # A file that was only moved is not new, and leaving it out would delete it.
        if old := {entry.split()[1] for entry in status.changed.values() if entry}:
            return {
                path
                for path in large
                if self._is_hollow(path) or await self.git.ask("hash-object", "--", path) not in old
            }
        return large


def _is_closed(file: Path) -> bool:
    try:
        os.lstat(file)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
