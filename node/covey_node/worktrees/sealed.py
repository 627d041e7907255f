"""Finds the changes that the user's git would have encrypted. A checkout has no key, so they are plain text."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence

from covey.v1.habits_pb2 import Habits
from covey_node.worktrees.sidecar import Sidecar
from covey_node.worktrees.touched import Touched

# A clone that is still locked has no settings for its filter, so the name has to tell.
_TELLING_NAME = re.compile(r"crypt|cipher|secret|seal|sops|vault|gpg|pgp|openssl|strongbox|redact|\b(age|enc)\b", re.I)
_FILTER = re.compile(r"\sfilter=(\S+)")
_ATTRIBUTES = ":(glob)**/.gitattributes"
_TREES_AT_ONCE = 500
_EMPTY = {hashlib.new(algorithm, b"blob 0\0").hexdigest() for algorithm in ("sha1", "sha256")}

# A commit, a path, and the entry that the commit brings there.
Change = tuple[str, str, str]


class Seals:
    def __init__(self, git: Touched, sidecar: Sidecar, habits: Habits, base: str) -> None:
        self._git, self._sidecar, self._habits, self._base = git, sidecar, habits, base

    async def broken_by(self, changes: Sequence[Change]) -> set[tuple[str, str]]:
        """The plain files, and the attributes under which the user's next commit of a secret would be plain."""
        attributes = [change for change in changes if change[1].rpartition("/")[2] == ".gitattributes"]
        trees = list(dict.fromkeys([*(commit for commit, _, _ in attributes), changes[-1][0]]))
        if not await self._any_in([self._base, *trees]):
            return set()
        original = await entries_of(self._git, self._base)
        paths = {*original, *(path for _, path, _ in changes)}
        sealed = await self._sealed(self._base, paths)
        secrets = {path: original[path].split()[1] for path in sealed & original.keys()}
        broken, protected = set(), set(sealed)
        for commit in trees:
            now = await self._sealed(commit, paths)
            if (protected - now) & (await entries_of(self._git, commit)).keys():
                broken |= {(path, entry) for where, path, entry in attributes if where == commit}
            sealed |= now
        # A file that was only moved is still encrypted.
        known = set(secrets.values())
        plain = {(path, entry) for _, path, entry in changes if path in sealed and entry.startswith("100")}
        broken |= {(path, entry) for path, entry in plain if entry.split()[1] not in known}
        # Where no filter covers it, it would stay unreadable. So it stays where it was.
        known -= {entry.split()[1] for path, entry in original.items() if path not in secrets}
        stranded = {(path, entry) for _, path, entry in changes if path not in sealed and entry[7:] in known}
        blobs = {entry[7:] for _, entry in stranded if entry[7:] not in _EMPTY}
        broken |= {(path, entry) for path, entry in stranded if entry[7:] in blobs}
        return broken | {(path, entry) for _, path, entry in changes if not entry and secrets.get(path) in blobs}

    def _encrypts(self, name: str) -> bool:
        return name != "lfs" and (name in self._habits.filters or bool(_TELLING_NAME.search(name)))

    async def _any_in(self, trees: Sequence[str]) -> bool:
        text = os.fsdecode(self._habits.filter_attributes)
        for start in range(0, len(trees), _TREES_AT_ONCE):
            some = trees[start : start + _TREES_AT_ONCE]
            text += " ".join(await self._git.matches("grep", "-h", "-a", "filter=", *some, "--", _ATTRIBUTES))
        return any(map(self._encrypts, _FILTER.findall(text)))

    async def _sealed(self, tree: str, paths: Iterable[str]) -> set[str]:
        scratch = await self._sidecar.index_of(self._git, tree)
        words = await scratch.listing("check-attr", "--cached", "-z", "--stdin", "filter", given=paths)
        return {path for path, name in zip(words[::3], words[2::3], strict=True) if self._encrypts(name)}


async def entries_of(git: Touched, tree: str) -> dict[str, str]:
    return {entry.path: f"{entry.mode} {entry.id}" for entry in await git.entries(tree)}
