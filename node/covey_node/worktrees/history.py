"""Goes through the commits that a checkout has and the node lacks, and rewrites those that must not reach the user."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import PurePosixPath

from covey.git import lines_of
from covey.v1.coding_pb2 import Base
from covey_node.trees.copying import NEW_FILE
from covey_node.trees.reaching import plain_file
from covey_node.trees.removing import scratch_off_loop
from covey_node.worktrees import leftovers, litter, repair, survey
from covey_node.worktrees.habits import TRAILER, identity
from covey_node.worktrees.sealed import Change, Seals, entries_of
from covey_node.worktrees.sidecar import Record, Sidecar
from covey_node.worktrees.survey import ABSENT, GITLINK, entry_of
from covey_node.worktrees.touched import Touched

_ENV_FILE = re.compile(r"\.env(?!.*\.(example|sample|template)$)(\..+)?")
_SIGNATURE = re.compile(rb"^(gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)
_PERSON = re.compile(rb"^(author|committer) .*> (\d+) ([-+]\d+)$", re.MULTILINE)
_PARENT = re.compile(rb"^parent (\w+)\n", re.MULTILINE)
_ENDS_IN_TRAILERS = re.compile(rb"\n(\n[\w-]+: .*)+\Z")


class Why(Enum):
    """That a path was left out, or that it could not be."""

    SEALED = auto()
    SETUP = auto()
    MIXED_WITH_SETUP = auto()
    SHARED_LOCK_FILE = auto()
    FROM_SETUP = auto()
    PACKAGES = auto()
    IGNORED = auto()
    LINK = auto()
    LARGE = auto()
    PAST_THE_LIMIT = auto()
    REPOSITORY = auto()
    UNREADABLE = auto()
    CONFLICT = auto()
    ELSEWHERE = auto()


@dataclass(slots=True)
class Cleaned:
    commit: str
    # What each commit that was rewritten has become.
    moved: dict[str, str] = field(default_factory=dict)
    left_out: dict[Why, set[str]] = field(default_factory=lambda: defaultdict(set))


@dataclass(slots=True)
class History:
    git: Touched
    sidecar: Sidecar
    record: Record
    base: Base
    worker: str

    async def commit(self, tree: str, parents: Sequence[str], title: str) -> str:
        name, email = identity(self.base.habits, self.worker)
        env = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
        env |= {f"GIT_{role}_EMAIL": email for role in ("AUTHOR", "COMMITTER")}
        words = ("commit-tree", "--no-gpg-sign", tree, *(word for parent in parents for word in ("-p", parent)))
        return await self.git.having(**env).run(*words, stdin=[f"{title}\n\n{TRAILER}: {self.worker}\n".encode()])

    async def clean(self, tip: str, room_bytes: int, fetched: Sequence[str], *, alone: bool = False) -> Cleaned:
        """The same commits always give the same result, so a parent's history and its child's still fit together.

        `fetched` are the tips of remotes. `alone` says that `tip` is the node's own, and the only new commit.
        """
        cleaned = Cleaned(tip)
        if not (commits := [tip] if alone else await survey.unseen(self.git, self.record, [tip])):
            return cleaned
        changes, added = await self._changes(commits)
        refused = await self._refused(changes, added, room_bytes, cleaned) if changes else {}
        if alone and not refused:
            return cleaned
        own = set(await survey.unseen(self.git, self.record, [tip], fetched) if fetched else commits)
        for commit, text in zip(commits, await self._contents(commits), strict=True):
            if (new := await self._rewrite(commit, text, refused, cleaned.moved, own=commit in own)) != commit:
                cleaned.moved[commit] = new
        cleaned.commit = cleaned.moved.get(tip, tip)
        return cleaned

    async def _changes(self, commits: Sequence[str]) -> tuple[list[Change], set[str]]:
        """Of a merge, only what none of its parents has. Also returns the paths that are new."""
        options = ("--stdin", "-z", "-r", "-c", "--raw", "--root", "--no-renames", "--ignore-submodules=none")
        words = iter((await self.git.run("diff-tree", *options, stdin=lines_of(commits))).split("\0"))
        changes, added, commit = [], set(), ""
        for word in words:
            if not word.startswith(":"):
                commit = word
                continue
            facts, parents, path = word.lstrip(":").split(), word.count(":"), next(words)
            changes.append((commit, path, entry_of(facts[parents], facts[-2])))
            if set(facts[-1]) == {"A"}:
                added.add(path)
        return changes, added

    async def _refused(
        self, changes: Sequence[Change], added: set[str], room_bytes: int, cleaned: Cleaned
    ) -> dict[tuple[str, str], str | None]:
        """By path and entry, what takes its place. None stands for what was there before."""
        refused: dict[tuple[str, str], str | None] = {}

        def refuse(why: Why, path: str, entry: str, instead: str | None = None) -> None:
            if (path, entry) not in refused:
                refused[path, entry] = instead
                cleaned.left_out[why].add(path)

        entries = {(path, entry) for _, path, entry in changes}
        sealed = await Seals(self.git, self.sidecar, self.base.habits, self.base.commit).broken_by(changes)
        ignored, made, packages = await self._ignored(added), set(self.record.made), litter.installed(added)
        links = {path for path, entry in entries if path in added and entry.startswith("120000")}
        over_folders = await self._ignored_by_the_base({f"{path}/" for path in links})
        for path, entry in sorted(entries):
            if path in self.record.changed and entry == self.record.changed[path][1]:
                refuse(Why.SETUP, path, entry)
            elif (path, entry) in sealed:
                refuse(Why.SEALED, path, entry)
            elif entry.startswith(GITLINK):
                if not await self._is_to_be_had(path, entry, changes[-1][0], is_new=path in added):
                    refuse(Why.REPOSITORY, path, entry)
            elif path in added and self._is_of_setup(path, made):
                refuse(Why.SETUP, path, entry)
            elif path in packages:
                refused[path, entry] = None
                cleaned.left_out[Why.PACKAGES].add(packages[path])
            elif (
                entry.startswith("120000")
                and path in links
                and (f"{path}/" in over_folders or litter.holds_packages(path))
            ):
                refuse(Why.LINK, path, entry)
            elif path in added and (old := self.record.before_setup(path, entry)) is not None:
                refuse(Why.FROM_SETUP, path, entry, old)
            elif path in ignored:
                refuse(Why.IGNORED, path, entry)
            elif path in self.record.changed:
                rest = await leftovers.without_setup(self.git, self.sidecar, self.record, path, entry)
                if rest is None and litter.is_lock_file(path):
                    cleaned.left_out[Why.SHARED_LOCK_FILE].add(path)
                elif rest is None:
                    refuse(Why.MIXED_WITH_SETUP, path, entry)
                elif rest != entry:
                    refuse(Why.SETUP, path, entry, rest)
        files = {(path, entry) for path, entry in entries - refused.keys() if entry.startswith("100")}
        too_much = await self._too_much({entry.split()[1] for _, entry in files}, changes[-1][0], room_bytes)
        for path, entry in files:
            if size_bytes := too_much.get(entry.split()[1]):
                is_stray = path in added and size_bytes > room_bytes // 10
                refuse(Why.LARGE if is_stray else Why.PAST_THE_LIMIT, path, entry)
        return refused

    def _is_of_setup(self, path: str, made: set[str]) -> bool:
        """A file of its that the worker has changed, and then added by force, is the worker's."""
        names, top = path.split("/"), self.git.path
        if path in self.record.stamps or path in made:
            return survey.is_accounted_for(top, self.record, path) or not os.path.lexists(top / path)
        return litter.is_cache(path) and any("/".join(names[:n]) in made for n in range(1, len(names)))

    async def _ignored(self, added: set[str]) -> set[str]:
        """`git add --force` is the worker's word that a file is work, except for one that is made to hold secrets."""
        secrets = {path for path in added if _ENV_FILE.fullmatch(path.rpartition("/")[2])}
        # Without the user's habits, nothing says which of these their own rules would ignore.
        ignored = await self._ignored_by_the_base(secrets) if self.base.HasField("habits") else secrets
        return ignored | await _ignored_by(self.git, added if repair.has_lost_excludes(self.sidecar) else secrets)

    async def _ignored_by_the_base(self, paths: set[str]) -> set[str]:
        """What the user may have at these paths, which a merge would overwrite without a word."""
        if not paths:
            return set()
        rules = {str(above / ".gitignore") for path in paths for above in PurePosixPath(path).parents}
        async with scratch_off_loop(self.sidecar.git_dir) as folder:
            for entry in await self.git.entries(self.base.commit):
                if entry.path in rules and entry.is_file:
                    with plain_file(folder, entry.path, NEW_FILE) as file, open(file, "wb", closefd=False) as out:
                        await self.git.run("cat-file", "blob", entry.id, into=out)
            return await _ignored_by(self.git.having(GIT_WORK_TREE=str(folder)), paths)

    async def _is_to_be_had(self, path: str, entry: str, tip: str, *, is_new: bool) -> bool:
        """Whether the user could check out a submodule at this entry."""
        if is_new:
            listing = ("config", "-z", "--blob", f"{tip}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
            if f"\n{path}\0" not in (await self.git.ask(*listing) or ""):
                return False
        if not litter.is_repository(self.git.path / path):
            return True
        submodule, commit = self.git.inside(path), entry.split()[1]
        return not await submodule.commit_of(commit) or await survey.is_published(submodule, self.record, commit)

    async def _too_much(self, blobs: set[str], tip: str, room_bytes: int) -> dict[str, int]:
        """The largest blobs, with their sizes, without which the rest fit."""
        if not blobs:
            return {}
        asked = "--batch-check=%(objectname) %(objectsize:disk)"
        facts = [line.split() for line in await self.git.listing("cat-file", asked, given=blobs, end="\n")]
        sizes = {name: int(packed) for name, packed in facts}
        if os.path.lexists(self.git.path / ".git/lfs/objects"):
            sizes |= {name: pointer.size_bytes for name, pointer in (await self.git.pointers(blobs)).items()}
        if sum(sizes.values()) <= room_bytes:
            return {}
        listing = ("rev-list", "--objects", "--no-object-names", tip, "--not", "--alternate-refs")
        new = sizes.keys() & await self.git.listing(*listing, end="\n")
        excess_bytes, chosen = sum(sizes[name] for name in new) - room_bytes, {}
        for name in sorted(new, key=lambda name: (-sizes[name], name)):
            if excess_bytes > 0:
                chosen[name] = sizes[name]
                excess_bytes -= sizes[name]
        return chosen

    async def _contents(self, names: Sequence[str]) -> list[bytes]:
        printed = os.fsencode(await self.git.run("cat-file", "--batch=%(objectsize)", stdin=lines_of(names)))
        contents, at = [], 0
        for _ in names:
            start = printed.index(b"\n", at) + 1
            end = start + int(printed[at:start])
            contents.append(printed[start:end])
            at = end + 1
        return contents

    async def _rewrite(
        self, commit: str, text: bytes, refused: dict[tuple[str, str], str | None], moved: dict[str, str], *, own: bool
    ) -> str:
        headers, _, message = text.partition(b"\n\n")
        first, rest = (headers + b"\n").split(b"\n", 1)
        old_parents = [name.decode() for name in _PARENT.findall(rest)]
        parents = list(dict.fromkeys(moved.get(parent, parent) for parent in old_parents))
        tree = old_tree = first.split()[1].decode()
        if refused:
            tree = await self._tree_without(refused, old_tree, parents[:1])
        if len(parents) == 1 and (tree, parents) != (old_tree, old_parents):
            before = await self.git.listing(
                "rev-parse", f"{parents[0]}^{{tree}}", f"{old_parents[0]}^{{tree}}", end="\n"
            )
            if tree == before[0] and old_tree != before[1]:
                return parents[0]
        signed = self._signed(rest, message) if own else (rest, message)
        if (tree, parents, signed) == (old_tree, old_parents, (rest, message)):
            return commit
        ancestry = "".join([f"tree {tree}\n", *(f"parent {parent}\n" for parent in parents)]).encode()
        new = ancestry + _SIGNATURE.sub(b"", _PARENT.sub(b"", signed[0])) + b"\n" + signed[1]
        return await self.git.run("hash-object", "-w", "-t", "commit", "--stdin", stdin=[new])

    async def _tree_without(self, refused: dict[tuple[str, str], str | None], tree: str, parent: Sequence[str]) -> str:
        entries = await entries_of(self.git, tree)
        found = {path: instead for (path, entry), instead in refused.items() if entries.get(path, ABSENT) == entry}
        if not found:
            return tree
        before = await entries_of(self.git, parent[0]) if parent else {}
        absent = f"0 {'0' * len(tree)}"
        lines = [f"{(before.get(path) if new is None else new) or absent}\t{path}" for path, new in found.items()]
        scratch = await self.sidecar.index_of(self.git, tree)
        await scratch.listing("update-index", "-z", "--index-info", given=lines)
        return await scratch.run("write-tree")

    def _signed(self, headers: bytes, message: bytes) -> tuple[bytes, bytes]:
        """For a worker that named itself, or whose hooks lie elsewhere. An older date marks someone else's commit."""
        user = "{} <{}>".format(*identity(self.base.habits, self.worker)).encode()
        people = {found[1]: found for found in _PERSON.finditer(headers)}
        recent = {role: found for role, found in people.items() if int(found[2]) >= self.record.began_at}
        if b"committer" not in recent:
            return headers, message
        for role, found in recent.items():
            headers = headers.replace(found[0], b" ".join([role, user, found[2], found[3]]))
        if f"\n{TRAILER}: ".encode() not in message:
            message = message.rstrip()
            message += b"\n" if _ENDS_IN_TRAILERS.search(message) else b"\n\n"
            message += f"{TRAILER}: {self.worker}\n".encode()
        return headers, message


async def _ignored_by(git: Touched, paths: set[str]) -> set[str]:
    return set(await git.matches("check-ignore", "-z", "--no-index", "--stdin", given=paths) if paths else ())
