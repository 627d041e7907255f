"""Telling whether two checkouts are of one repository, however each was made."""

import asyncio
import functools
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.git import COMMIT
from covey.shortage import Shortage, blamed_in, raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey_node.tasks.arrears import NotYet
from covey_node.trees.reaching import real_path

_MAX_POINTER_BYTES = 4096
_GIT_TIMEOUT_S = 5
# One of these changes whenever a repository gets other settings or new commits from elsewhere, or is replaced.
_TELLTALES = (".", "FETCH_HEAD", "objects", "objects/pack")


@dataclass(frozen=True, slots=True)
class Checkout:
    """A repository's files on this machine, or a bare repository."""

    top: Path
    # Its objects and branches, which linked worktrees share.
    common: Path

    @property
    def main(self) -> Path:
        """The main worktree or, where nothing says which that is, the repository itself."""
        return self.common.parent if self.common.name == ".git" else self.common

    def holds(self, commits: Sequence[str]) -> bool:
        if not (commits and all(map(COMMIT.fullmatch, commits))):
            return False
        return _says_yes(self.common, "rev-list", "--no-walk", "--quiet", *commits)

    def may_be_cloned_with(self, other: "Checkout | None") -> bool:
        """Of two repositories with the same history, a clone has a remote. Without one, they only began alike."""
        remotes = ("config", "--local", "--get-regexp", r"^remote\..*\.url$")
        return not other or any(_says_yes(each.common, *remotes) for each in (self, other))


def checkout_around(folder: Path) -> Checkout | None:
    """`folder` must be a real path. It reads the few files that git would, which takes no process."""
    for top in (folder, *folder.parents):
        own = _pointed_at(top / ".git", "gitdir:") or top / ".git"
        if os.path.isfile(own / "HEAD"):
            return Checkout(top, _pointed_at(own / "commondir") or Path(os.path.realpath(own)))
        if os.path.isfile(top / "HEAD") and os.path.isdir(top / "objects") and os.path.isdir(top / "refs"):
            return Checkout(top, top)
    return None


def checkout_at(path: str) -> Checkout | None:
    found = checkout_around(real := Path(os.path.realpath(path)))
    return found if found and found.top == real else None


class Start:
    """The base of one request, which may turn out to be a repeat."""

    def __init__(self, base: Base) -> None:
        self.base = base
        self._verdicts: dict[tuple[str, ...], bool] = {}

    def is_same_as(self, first: Base) -> bool:
        """For use in a transaction, which must not wait for git. So it raises `NotYet` when first asked."""
        key = (first.path, first.folder, first.commit, *first.roots)

        async def compare() -> None:
            self._verdicts[key] = await asyncio.to_thread(_is_same_start, first, self.base)

        if key not in self._verdicts:
            raise NotYet("the repositories have not been compared", compare)
        return self._verdicts[key]


def _is_same_start(first: Base, again: Base) -> bool:
    """Whether a repeated request comes from the same folder of the same repository, wherever HEAD is by now."""
    has_roots = bool(first.roots and again.roots)
    if has_roots and first.folder != again.folder:
        return False
    shares_history = first.commit == again.commit or bool(set(first.roots) & set(again.roots))
    # Only the owner's word that a path is theirs is a reason to look at it.
    if not (again.deliver and (here := checkout_at(again.path))):
        return shares_history or (first.path == again.path and not has_roots)
    if not (shares_history or here.holds([first.commit])):
        return False
    there = checkout_at(first.path)
    return bool(there and there.common == here.common) or here.may_be_cloned_with(there)


def _pointed_at(file: Path, prefix: str = "") -> Path | None:
    try:
        if not os.path.isfile(file):
            return None
        with file.open("rb") as opened:
            target = os.fsdecode(opened.read(_MAX_POINTER_BYTES)).removeprefix(prefix).strip()
        return real_path(file.parent / target)
    except (OSError, ValueError) as error:
        raise_if_shortage(error)
        return None


def _says_yes(common: Path, *words: str) -> bool:
    """It blocks, so all that leads here belongs in a thread."""
    try:
        version = tuple(os.stat(file).st_ctime_ns for name in _TELLTALES if os.path.exists(file := common / name))
        return _asked(common, words, version)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise_if_shortage(error)
        return False


# The turns of a plan all ask the same.
@functools.lru_cache(256)
def _asked(common: Path, words: tuple[str, ...], version: tuple[int, ...]) -> bool:
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(common), "GIT_ALLOW_PROTOCOL": "none"}
    done = subprocess.run(["git", *words], env=env, input=b"", capture_output=True, timeout=_GIT_TIMEOUT_S)
    # A no would leave the work unchecked, and be remembered.
    if done.returncode and (lacking := blamed_in(done.stderr.decode(errors="replace"))):
        raise Shortage(lacking, f"git {words[0]} failed", certain=False)
    return done.returncode == 0
