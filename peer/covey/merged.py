"""Whether the work of a checkout has reached a branch of the user's own: merged, squashed or rebased."""

import re
from collections.abc import Sequence

from covey.errors import GitFailed, LimitExceeded
from covey.git import BRANCH_PREFIX, COMMIT, Repository
from covey.v1.worktree_pb2 import Checkout

MAX_COMMITS_SEARCHED = 2000

_MAX_PATHS_NAMED = 500
# With no context, a change reads the same wherever other work has moved it to.
_PATCH = ("diff-tree", "-r", "-p", "-U0", "--full-index", "--no-renames", "--no-commit-id")
_RESULT = re.compile(r"^index \w+\.\.(\w+)", re.MULTILINE)


async def is_merged(source: Repository, checkout: Checkout) -> bool:
    base, commit = checkout.base.commit, checkout.commit
    if not (COMMIT.fullmatch(base) and COMMIT.fullmatch(commit)):
        return False
    try:
        if await _own_branches(source, checkout, f"--contains={commit}"):
            return True
        branches = await _own_branches(source, checkout)
        return bool(branches) and await _has_changes_of(source, branches, base, commit)
    except (GitFailed, LimitExceeded):
        return False


async def _own_branches(source: Repository, checkout: Checkout, *conditions: str) -> list[str]:
    refs = (await source.run("for-each-ref", "--format=%(refname)", *conditions, "refs/heads", "refs/remotes")).split()
    return [ref for ref in refs if f"/{BRANCH_PREFIX}" not in ref and f"/covey-{checkout.name}" not in ref]


async def _has_changes_of(source: Repository, branches: Sequence[str], base: str, commit: str) -> bool:
    """Each file got the same change or the same content there: from the work as a whole, or from each commit of it."""
    names = await source.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, commit)
    paths = [f":(top,literal){path}" for path in names.split("\0") if path]
    limit = paths if len(paths) <= _MAX_PATHS_NAMED else []

    async def commits(*revisions: str) -> str:
        listing = ("rev-list", "--no-merges", f"--max-count={MAX_COMMITS_SEARCHED}", "--full-history", "--stdin")
        return await source.run(*listing, "--", *limit, stdin=["\n".join([*revisions, ""]).encode(errors="replace")])

    async def marks(of: str) -> list[set[tuple[str, str]]]:
        return _marks(await source.run(*_PATCH, "--stdin", "--", *limit, stdin=[f"{of}\n".encode()]))

    theirs = {mark for file in await marks(await commits(*branches, f"^{base}")) for mark in file}
    if all(file & theirs for file in _marks(await source.run(*_PATCH, base, commit))):
        return True
    # What a merge commit itself changes is in no other commit.
    if await source.run("rev-list", "-1", "--merges", commit, f"^{base}"):
        return False
    steps = await marks(await commits(commit, f"^{base}"))
    return bool(steps) and all(file & theirs for file in steps)


def _marks(patches: str) -> list[set[tuple[str, str]]]:
    """For each change to a file, the two things by which it is known again: its lines, and what it results in."""
    marks = []
    for patch in f"\n{patches}".split("\ndiff --git ")[1:]:
        name, _, rest = patch.partition("\n")
        headers, _, hunks = rest.partition("\n@@")
        modes = "".join(line for line in headers.split("\n") if line.startswith("new mode"))
        lines = "\n".join(line for line in hunks.split("\n")[1:] if not line.startswith("@@"))
        result = found[1] if (found := _RESULT.search(headers)) else ""
        marks.append({(name, modes + result), (name, modes + (lines or result))})
    return marks
