"""Finds out how a checkout was left, and changes nothing."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from covey.git import COMMIT
from covey_node.trees.reaching import folder_in
from covey_node.trees.threads import off_loop
from covey_node.trees.walking import Walk
from covey_node.worktrees import litter
from covey_node.worktrees.sidecar import Record, read, stamp
from covey_node.worktrees.touched import Touched

GITLINK = "160000"
# An entry is a mode and an object's id, with a space between.
ABSENT = ""

# Asking for the type makes git fail on a ref whose object is lost.
_REF = "--format=%(HEAD)%(objectname) %(objecttype) %(refname)"
_MOST_NAMED = 10
_MAX_NAME_CHARS = 200
# Git is in the middle of each while its folder has this path.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "`git am`",
    "rebase-apply": "rebase",
    "BISECT_START": "bisect",
    "sequencer": "series of cherry-picks or reverts",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_LEFT_DETACHED = re.compile(rb"\tcheckout: moving from ([0-9a-f]{40,64}) to ")


def entry_of(mode: str, name: str) -> str:
    return f"{mode} {name}" if int(mode) else ABSENT


def listed(names: Iterable[str]) -> str:
    """A name is a worker's text, which must not pose as more of the sentence."""
    unique = sorted(set(names))
    more = f" and {len(unique) - _MOST_NAMED:,} more" if len(unique) > _MOST_NAMED else ""
    return ", ".join(repr(name[:_MAX_NAME_CHARS]) for name in unique[:_MOST_NAMED]) + more


@dataclass(slots=True)
class Refs:
    # Empty on a branch that has no commit.
    head: str
    # Empty unless HEAD is on a branch that has one.
    branch: str
    by_name: dict[str, str]


async def refs_of(checkout: Touched) -> Refs:
    refs = Refs("", "", {})
    for line in await checkout.listing("for-each-ref", _REF, end="\n"):
        target, _, name = line[1:].split(" ", 2)
        refs.by_name[name] = target
        if line[0] == "*":
            refs.head, refs.branch = target, name
    refs.head = refs.head or await checkout.commit_of("HEAD") or ""
    return refs


def operation_in(folder: Path) -> str:
    return next((name for path, name in _OPERATIONS.items() if os.path.lexists(folder / ".git" / path)), "")


@dataclass(slots=True)
class Index:
    submodules: dict[str, str] = field(default_factory=dict)
    # The paths at which git was told not to look.
    overlooked: list[str] = field(default_factory=list)


async def index_of(git: Touched) -> Index:
    index, sparse = Index(), os.path.lexists(git.path / ".git/info/sparse-checkout")
    for line in await git.listing("ls-files", "-z", "-v", "--stage"):
        facts, path = line.split("\t", 1)
        flag, mode, name, _ = facts.split()
        if mode == GITLINK:
            index.submodules[path] = name
        elif flag not in "HM" and not (flag in "Ss" and sparse and not os.path.lexists(git.path / path)):
            index.overlooked.append(path)
    return index


@dataclass(slots=True)
class Status:
    # By path, HEAD's entry for each tracked file that differs from it.
    changed: dict[str, str] = field(default_factory=dict)
    # Those of them that differ from the index, and whether they are gone.
    unstaged: dict[str, bool] = field(default_factory=dict)
    # By path, our side's entry, or none unless both sides have one.
    conflicts: dict[str, str] = field(default_factory=dict)
    # In both, a folder ends in a slash.
    untracked: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


async def status_of(git: Touched, *, whole_folders: bool = False) -> Status:
    """Does not look into submodules, whose own settings git would have to read."""
    status, untracked = Status(), "-unormal" if whole_folders else "-uall"
    options = ("--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=dirty", "--ignored=matching", untracked)
    for line in await git.listing("status", *options):
        if line[0] == "1":
            _, letters, _, mode, _, _, name, _, path = line.split(" ", 8)
            if letters[1] != ".":
                status.unstaged[path] = letters[1] == "D"
            status.changed[path] = entry_of(mode, name)
        elif line[0] == "u":
            _, _, _, _, ours, theirs, _, _, name, _, path = line.split(" ", 10)
            status.conflicts[path] = entry_of(ours, name) if int(theirs) else ABSENT
        elif line[0] in "?!":
            (status.untracked if line[0] == "?" else status.ignored).append(line[2:])
    return status


def is_accounted_for(top: Path, record: Record, path: str) -> bool:
    return path in record.stamps and record.stamps[path] == stamp(top / path)


async def written(top: Path, record: Record, paths: Iterable[str]) -> list[str]:
    """What the worker wrote at or below paths that git does not track."""

    def walk() -> list[str]:
        return [file for path in paths for file in litter.written(top, path) if not is_accounted_for(top, record, file)]

    return await off_loop(walk)


async def out_of_sight(top: Path, passed: Iterable[str]) -> list[str]:
    """What git goes by without a word: what it cannot read or reach, and the history of a folder that it tracks."""
    skipped = {".git", *(path.rstrip("/") for path in passed)}

    def is_missed(walk: Walk, path: str, is_folder: bool) -> bool:
        if litter.is_past_git(top, path):
            return litter.holds_files(walk)
        if is_folder:
            if walk.name == ".git" or walk.facts().st_mode & 0o500 != 0o500:
                return True
            walk.enter()
        return False

    def found() -> Iterator[str]:
        with folder_in(top) as opened, Walk(opened) as walk:
            for _, is_folder in walk:
                try:
                    if (path := walk.path) not in skipped and is_missed(walk, path, is_folder):
                        yield path
                except PermissionError:
                    yield path

    return await off_loop(lambda: list(found()))


async def unseen(git: Touched, record: Record, tips: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """The commits behind `tips` that neither the node nor the user has, parents first."""
    given = [*tips, *(f"^{name}" for name in {*record.tips, *record.refs.values(), *known})]
    options = ("--topo-order", "--reverse", "--ignore-missing", "--stdin", "--not", "--alternate-refs")
    return await git.listing("rev-list", *options, given=given, end="\n")


async def other_work(git: Touched, record: Record, refs: Refs, commit: str, known: Iterable[str] = ()) -> list[str]:
    """In words, the stashes and commits that `commit` does not hold."""
    new = {name: target for name, target in refs.by_name.items() if record.refs.get(name) != target != commit}
    fetched = [target for name, target in new.items() if name.startswith("refs/remotes/")]
    tips = {name: target for name, target in new.items() if not name.startswith(("refs/remotes/", "refs/stash"))}
    tips |= {"HEAD": refs.head} if refs.head not in ("", commit) else {}
    for target in map(bytes.decode, _LEFT_DETACHED.findall(read(git.path, ".git/logs/HEAD"))):
        if COMMIT.fullmatch(target) and target not in (commit, *tips.values()):
            tips[target[:12]] = target
    lone = set(await unseen(git, record, tips.values(), [commit, *known, *fetched])) if tips else set()
    branches = [name.removeprefix("refs/heads/") for name, target in tips.items() if target in lone]
    return [
        *([f"commits at {listed(branches)}"] if branches else []),
        *(["a stash"] if "refs/stash" in refs.by_name else []),
    ]


def new_tags(record: Record, refs: Refs) -> list[str]:
    """In words. None after a fetch, which brings those of the remote."""
    if any(name.startswith("refs/remotes/") and record.refs.get(name) != at for name, at in refs.by_name.items()):
        return []
    tags = [name for name in refs.by_name if name.startswith("refs/tags/") and name not in record.refs]
    return [f"the tags {listed(name.split('/', 2)[2] for name in tags)}"] if tags else []


@dataclass(slots=True)
class Submodules:
    """What is in the submodules of a checkout, at any depth. Paths are from the checkout's top."""

    heads: dict[str, str] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    # Those that have commits or stashes which exist nowhere else.
    ahead: list[str] = field(default_factory=list)


async def submodules_of(checkout: Touched, record: Record, paths: Iterable[str]) -> Submodules:
    found, pending = Submodules(), list(paths)
    while pending:
        if os.path.islink(folder := checkout.path / (path := pending.pop())) or not os.path.isdir(folder):
            continue
        if not litter.is_repository(folder):
            found.untracked.append(path)
            continue
        git = checkout.inside(path)
        if not (head := await git.commit_of("HEAD")):
            found.ahead.append(path)
            continue
        found.heads[path] = head
        status, index = await status_of(git, whole_folders=True), await index_of(git)
        found.changed += [f"{path}/{name}" for name in (*status.changed, *status.conflicts, *index.overlooked)]
        found.untracked += [f"{path}/{name}" for name in status.untracked]
        found.ignored += [f"{path}/{name}" for name in status.ignored]
        pending += [f"{path}/{name}" for name in index.submodules]
        if not await is_published(git, record, "--all"):
            found.ahead.append(path)
    return found


async def is_published(submodule: Touched, record: Record, revision: str) -> bool:
    """Whether the user can have it: it came from them, or from the submodule's remote."""
    options = ("-1", "--ignore-missing", "--stdin", revision, "--not", "--remotes", "--alternate-refs", "--")
    return not await submodule.listing("rev-list", *options, given=(f"^{tip}" for tip in record.tips), end="\n")


async def work_in(top: Path, record: Record, submodules: Submodules) -> list[str]:
    changed = [path for path in submodules.changed if not is_accounted_for(top, record, path)]
    return [*submodules.ahead, *changed, *await written(top, record, submodules.untracked)]


async def unsaved(checkout: Touched, git: Touched, record: Record, refs: Refs, commit: str) -> list[str]:
    """In words, all that a worker wrote and that only the checkout has. `git` has the same HEAD."""
    top, index, status = checkout.path, await index_of(git), await status_of(git)
    inside = await submodules_of(checkout, record, index.submodules)
    # Their flags cannot be cleared here, so they are compared one by one.
    overlooked = [path for path in index.overlooked if await _differs(git, path)]
    packages = litter.installed(set(status.untracked))
    paths = [path for path in status.untracked if not (litter.is_bytecode(path) or path in packages)]
    paths = [path for path in paths if not (litter.holds_packages(path) and os.path.islink(top / path))]
    paths += {*status.changed, *status.conflicts, *overlooked} - index.submodules.keys()
    paths += await out_of_sight(top, [*status.ignored, *status.untracked, *index.submodules])
    paths = [path for path in paths if not is_accounted_for(top, record, path)]
    paths += [*await work_in(top, record, inside), *await written(top, record, [*status.ignored, *inside.ignored])]
    return [
        *([f"an unfinished {operation}"] if (operation := operation_in(top)) else []),
        *([listed(paths)] if paths else []),
        *await other_work(git, record, refs, commit),
        *new_tags(record, refs),
    ]


async def _differs(git: Touched, path: str) -> bool:
    return await git.ask("hash-object", "--", path) != await git.ask("rev-parse", f"HEAD:{path}")
