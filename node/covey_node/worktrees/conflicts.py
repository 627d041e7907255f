"""A conflict that a worker is handed: what it is told, and that it cannot complete with the markers."""

import os
from collections.abc import Sequence

from covey.errors import GitFailed
from covey.v1.coding_pb2 import Base
from covey.words import Outcome
from covey_node.delegation.verdicts import is_judged_by_origin
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail
from covey_node.tasks.stages import Finish, Stage, Work
from covey_node.worktrees.stores import ObjectStore

_MOST_NAMED, _MAX_PATH_CHARS = 20, 200
# `merging` has git name each side by its commit.
_MARKER = r"^(<{7,}|>{7,}) [0-9a-f]{40}"


def named(paths: Sequence[str]) -> str:
    names = ", ".join(repr(path[-_MAX_PATH_CHARS:]) for path in paths[:_MOST_NAMED])
    return names + (f" and {len(paths) - _MOST_NAMED:,} more" if paths[_MOST_NAMED:] else "")


def note_on(base: Base) -> str:
    return (
        f"Your checkout starts with a merge that has conflicts in {base.conflicts}. Resolving them is part of your "
        "task: keep what each side was meant to do. They are committed with git's markers, so `git status` shows "
        "nothing, and the task fails if a marker is left. A file that has no markers is binary, or one side has "
        "deleted or moved it: compare the sides, and decide."
    )


async def left_in(store: ObjectStore, base: Base, commit: str) -> str:
    """Names the files of a commit that still have a marker which its checkout began with, wherever that is now."""
    if not base.conflicts:
        return ""
    start = base.move.start or base.commit

    async def markers(*commits: str) -> set[str]:
        return set((await _grep(store, "-h", "-o", "-E", _MARKER, *commits)).splitlines())

    own = await markers(start) - await markers(*(await store.run("rev-parse", f"{start}^@")).split())
    patterns = os.fsencode("\n".join(own))
    found = await _grep(store, "-l", "-z", "-F", "-f", "-", commit, patterns=patterns) if own else ""
    return named([path.partition(":")[2] for path in found.split("\0") if path])


async def marked(store: ObjectStore, commit: str) -> set[str]:
    found = await _grep(store, "-l", "-z", "-E", _MARKER, commit)
    return {path.partition(":")[2] for path in found.split("\0") if path}


async def _grep(store: ObjectStore, *words: str, patterns: bytes = b"") -> str:
    try:
        return await store.run("grep", "-a", *words, "--", stdin=[patterns])
    except GitFailed as error:
        # Where nothing matches, it fails without a word.
        if error.message.rstrip().endswith("failed:"):
            return ""
        raise


class Unresolved(Stage):
    """Only an answer that claims to be complete fails, so a worker may ask first, or wait for its children."""

    name = "conflicts"

    def applies(self, db: Reader, row: Row) -> bool:
        if not (row.task.worktree.conflicts and row.task.reported_outcome == Outcome.COMPLETED):
            return False
        return not row.executor or is_judged_by_origin(db, row)

    def opened(self, tx: Tx, row: Row) -> str:
        return "it has left conflict markers"

    async def run(self, work: Work) -> Finish:
        where = work.row.task.worktree.conflicts
        return lambda tx, row: Fail("conflict_unresolved", f"it left the conflict markers in {where}")
