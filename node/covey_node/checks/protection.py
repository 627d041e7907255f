"""Finds the protected paths that a candidate has touched."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from covey_node.checks.tallies import Objection
from covey_node.worktrees.stores import ObjectStore

_MOST_NAMED = 20
_CHANGES_BY_LETTER = {"A": "added", "D": "deleted"}

# A path, and `added`, `changed` or `deleted`.
Change = tuple[str, str]


def is_protected(patterns: Sequence[str], path: str) -> bool:
    itself = PurePosixPath(path)
    return any(_matches(pattern, place) for pattern in patterns for place in (itself, *itself.parents))


def refused(patterns: Sequence[str], changes: Iterable[Change]) -> list[Change]:
    """New tests are welcome, so a new file is refused only where a pattern spells out its name."""
    spelt_out = [pattern for pattern in patterns if not re.search(r"[*?\[]", PurePosixPath(pattern).name)]

    def is_refused(path: str, how: str) -> bool:
        if how == "added":
            return any(_matches(pattern, PurePosixPath(path)) for pattern in spelt_out)
        return is_protected(patterns, path)

    return [change for change in changes if is_refused(*change)]


def objection_to(patterns: Sequence[str], changes: Iterable[Change]) -> Objection | None:
    if not (touched := [f"{path!r} was {how}" for path, how in refused(patterns, changes)]):
        return None
    more = f", and {len(touched) - _MOST_NAMED:,} more" if len(touched) > _MOST_NAMED else ""
    return Objection(
        "protected_path", f"protected paths must stay as they were: {', '.join(touched[:_MOST_NAMED])}{more}"
    )


def between_snapshots(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
    for path in sorted(before.keys() | after.keys()):
        if before.get(path) != after.get(path):
            yield path, "added" if path not in before else "changed" if path in after else "deleted"


async def between_commits(store: ObjectStore, base: str, commit: str) -> list[Change]:
    words = (await store.run("diff", "--name-status", "--no-renames", "-z", base, commit)).split("\0")
    return [
        (path, _CHANGES_BY_LETTER.get(letter, "changed")) for letter, path in zip(words[::2], words[1::2], strict=False)
    ]


def _matches(pattern: str, path: PurePosixPath) -> bool:
    pattern = str(PurePosixPath(pattern))
    return str(path) == pattern or any(fnmatchcase(str(path), form) for form in (pattern, pattern.replace("**/", "")))
