"""Puts a queue's entries on top of each other, one commit each, as far as they go without a conflict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from covey.errors import CoveyError
from covey.shortage import raise_if_shortage
from covey.v1.habits_pb2 import Habits
from covey.v1.landing_pb2 import Landing
from covey_node.worktrees import merging
from covey_node.worktrees.merging import Merged
from covey_node.worktrees.stores import ObjectStore

MAX_ENTRIES = 32


@dataclass(frozen=True, slots=True)
class Step:
    entry: Landing
    merged: Merged
    # The one before it, if it changes nothing.
    commit: str


@dataclass(slots=True)
class Batch:
    start: str
    steps: list[Step] = field(default_factory=list)
    # Those that conflict with `start` itself. Each has no commit.
    conflicting: list[Step] = field(default_factory=list)
    # Those that git cannot merge at all, with its words.
    broken: list[tuple[Landing, str]] = field(default_factory=list)

    def commit_at(self, length: int) -> str:
        return self.steps[length - 1].commit if length else self.start


async def build(
    store: ObjectStore,
    start: str,
    queued: Sequence[Landing],
    unlanded: set[int],
    landed_in: Callable[[str], Sequence[Landing]],
    habits: Habits,
    most: int = MAX_ENTRIES,
) -> Batch:
    """`unlanded` are the entries that others may not build on yet, and `landed_in` gives a checkout's earlier ones."""
    batch, unlanded = Batch(start), set(unlanded)
    pending = list(queued)
    while len(batch.steps) < most and (entry := next((e for e in pending if unlanded.isdisjoint(e.needs)), None)):
        pending.remove(entry)
        onto = batch.commit_at(len(batch.steps))
        before = [*landed_in(entry.checkout), *(s.entry for s in batch.steps if s.entry.checkout == entry.checkout)]
        try:
            step = await (
                _squashed(store, onto, entry, before, habits) if entry.base else _merged(store, onto, entry, habits)
            )
        except CoveyError as error:
            raise_if_shortage(error)
            batch.broken.append((entry, f"{error.message}. {error.remedy}"))
            continue
        if step.merged.is_clean:
            batch.steps.append(step)
            unlanded.discard(entry.id)
        elif onto == start:
            batch.conflicting.append(step)
    return batch


async def _squashed(store: ObjectStore, onto: str, entry: Landing, before: Sequence[Landing], habits: Habits) -> Step:
    # The user may have merged it by hand.
    since = entry.commit if await _is_below(store, entry.commit, onto) else entry.base
    # A follow-up's commit holds the work before it, which may have landed by itself.
    for earlier in before:
        if await _is_below(store, since, earlier.commit) and await _is_below(store, earlier.commit, entry.commit):
            since = earlier.commit
    merged = await merging.replay(store, onto, since, entry.commit)
    if not merged.is_clean or merged.tree == await store.run("rev-parse", f"{onto}^{{tree}}"):
        return Step(entry, merged, onto if merged.is_clean else "")
    return Step(entry, merged, await merging.commit(store, merged.tree, [onto], entry.message, habits))


async def _merged(store: ObjectStore, onto: str, entry: Landing, habits: Habits) -> Step:
    """A user's own branch keeps its commits."""
    merged = await merging.merge(store, onto, entry.commit)
    if not merged.is_clean or await _is_below(store, entry.commit, onto):
        return Step(entry, merged, onto if merged.is_clean else "")
    if await _is_below(store, onto, entry.commit):
        return Step(entry, merged, entry.commit)
    return Step(entry, merged, await merging.commit(store, merged.tree, [onto, entry.commit], entry.message, habits))


async def _is_below(store: ObjectStore, commit: str, later: str) -> bool:
    return await store.ask("merge-base", "--is-ancestor", commit, later) is not None
