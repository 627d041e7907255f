"""Makes the commits in which a candidate has its `base_tests` as they were, and says what it has done to those."""

import asyncio
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from covey.git import Repository
from covey.v1.check_pb2 import Guard
from covey.v1.coding_pb2 import Base
from covey_node.checks import protection, rolls
from covey_node.trees.removing import scratch_off_loop
from covey_node.worktrees import conflicts, merging
from covey_node.worktrees.stores import NO_SETTINGS, ObjectStore

_ABSENT = "000000"
# A new one is no test, and acts on the old tests around it.
_HOOKS = ("conftest.py",)


class _Change(NamedTuple):
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str

    @property
    def is_new(self) -> bool:
        return self.old_mode == _ABSENT


async def make(store: ObjectStore, base: Base, commit: str, patterns: Sequence[str]) -> Guard:
    changes = await _changes(store, base, commit, patterns) if patterns else {}
    old = {path: change for path, change in changes.items() if not change.is_new}
    hooks = {path: change for path, change in changes.items() if path.rpartition("/")[2] in _HOOKS}
    guard = Guard(
        changed=_listed([path for path, change in old.items() if change.new_mode != _ABSENT]),
        deleted=_listed([path for path, change in old.items() if change.new_mode == _ABSENT]),
        digest=hashlib.sha256(ascii(sorted((old | hooks).items())).encode()).hexdigest(),
    )
    if undone := old | hooks:
        guard.changed = guard.changed or ("" if old else _listed(list(hooks)))
        guard.commits.append(await _undoing(store, base, commit, undone))
        # A new test may need what was added to an old file.
        if undone != changes:
            guard.commits.append(await _undoing(store, base, commit, changes))
        await store.keep(guard.commits)
        guard.shortened = _listed(await _shortened(store, guard.commits[0], commit))
    return guard


def commits_of(base: Base, commit: str, guard: Guard) -> list[str]:
    """All that a node needs beside the base to judge `commit`."""
    return list(filter(None, [commit, *guard.commits, base.tests_from]))


async def _shortened(store: ObjectStore, before: str, commit: str) -> list[str]:
    counted = await store.run("diff-tree", "-r", "-z", "--numstat", "--diff-filter=M", before, commit)
    files = (entry.split("\t", 2) for entry in counted.split("\0") if entry)
    return [path for added, removed, path in files if added != "-" and int(added) < int(removed)]


async def _changes(store: ObjectStore, base: Base, commit: str, patterns: Sequence[str]) -> dict[str, _Change]:
    changes = await _between(store, base.commit, commit, patterns)
    if base.conflicts and not base.move.start and (marked := await conflicts.marked(store, base.commit)):
        # With its markers a file holds no test, so it is put back as one side has it.
        of_a_side = await _between(store, f"{base.commit}^", commit, patterns)
        changes = {path: change for path, change in changes.items() if path not in marked}
        changes |= {path: change for path, change in of_a_side.items() if path in marked}
    if base.tests_from not in ("", base.commit):
        # Nothing has accepted this base. The tests from before it count as they were, and its new ones too.
        users = await _between(store, base.tests_from, commit, patterns)
        changes = {path: change for path, change in changes.items() if path in users or change.new_mode == _ABSENT}
        changes |= {path: change for path, change in users.items() if not change.is_new}
    return changes


async def _between(store: ObjectStore, old: str, new: str, patterns: Sequence[str]) -> dict[str, _Change]:
    words = (await store.run("diff-tree", "-r", "-z", "--no-renames", old, new)).split("\0")
    return await asyncio.to_thread(
        lambda: {
            path: _Change(*facts[1:].split()[:4])
            for facts, path in zip(words[::2], words[1::2], strict=False)
            if protection.is_protected(patterns, path)
        }
    )


async def _undoing(store: ObjectStore, base: Base, commit: str, changes: Mapping[str, _Change]) -> str:
    """In git, where no link of the candidate's can lead a file elsewhere."""
    removals_first = sorted(changes.items(), key=lambda entry: not entry[1].is_new)
    entries = [os.fsencode(f"{change.old_mode} {change.old_id}\t{path}\0") for path, change in removals_first]
    async with scratch_off_loop(store.path) as folder:
        git = Repository(
            store.path, env=NO_SETTINGS | {"GIT_DIR": str(store.path), "GIT_INDEX_FILE": f"{folder}/index"}
        )
        await git.run("read-tree", commit)
        await git.run("update-index", "-z", "--index-info", stdin=entries)
        tree = await git.run("write-tree")
    return await merging.commit(store, tree, [commit], "Put the old tests back\n", base.habits)


def _listed(paths: Sequence[str]) -> str:
    return rolls.listed(repr(path[-200:]) for path in paths)
