"""Puts a queue's entries on top of each other, one commit each, as far as they go without a conflict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from covey.errors import CoveyError, WrongState
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.habits_pb2 import Habits
from covey.v1.landing_pb2 import Landing, LandingQueue
from covey.words import LandingState as State
from covey_node.landing import objections, records
from covey_node.landing.entering import TASK_TRAILER
from covey_node.store.transaction import Reader
from covey_node.worktrees import merging
from covey_node.worktrees.merging import Merged
from covey_node.worktrees.stores import ObjectStore

MAX_ENTRIES = 32

_MOST_TRIED = 2 * MAX_ENTRIES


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
    # Those that no repair would help, and why.
    broken: list[tuple[Landing, str]] = field(default_factory=list)

    def commit_at(self, length: int) -> str:
        return self.steps[length - 1].commit if length else self.start


async def build(
    db: Reader, store: ObjectStore, queue: LandingQueue, queued: Sequence[Landing], unlanded: set[int], most: int
) -> Batch:
    """`unlanded` are the entries that others may not build on."""
    batch, unlanded, pending = Batch(queue.passed), set(unlanded), list(queued)
    for _ in range(_MOST_TRIED):
        if len(batch.steps) >= most or not (entry := next((e for e in pending if unlanded.isdisjoint(e.needs)), None)):
            break
        pending.remove(entry)
        try:
            step = await _step(db, store, queue.tip, batch, entry)
        except CoveyError as error:
            raise_if_shortage(error)
            batch.broken.append((entry, f"{error.message}. {error.remedy}"))
            continue
        if step.merged.is_clean:
            batch.steps.append(step)
            unlanded.discard(entry.id)
        elif batch.commit_at(len(batch.steps)) == batch.start:
            batch.conflicting.append(step)
    return batch


async def _step(db: Reader, store: ObjectStore, tip: Base, batch: Batch, entry: Landing) -> Step:
    onto = batch.commit_at(len(batch.steps))
    if not entry.base:
        return await _merged(store, onto, entry, tip.habits)
    for need in records.needed_by(db, entry, State.LANDED):
        if not await _still_has(store, onto, need):
            raise WrongState(f"it builds on {need.name}, which {tip.branch} no longer has", "Land that again first.")
    before = [
        each for each in records.landed_in(db, entry.queue_id, entry.checkout) if await _still_has(store, onto, each)
    ]
    before += [step.entry for step in batch.steps if step.entry.checkout == entry.checkout]
    merged = await merging.replay(store, onto, await _since(store, onto, entry, before), entry.commit)
    if not (merged := await _unless_marked(store, onto, merged)).is_clean:
        return Step(entry, merged, "")
    await objections.require_none(store, tip, entry, onto, merged.tree)
    if merged.tree == await store.run("rev-parse", f"{onto}^{{tree}}"):
        return Step(entry, merged, onto)
    return Step(entry, merged, await merging.commit(store, merged.tree, [onto], entry.message, tip.habits))


async def _since(store: ObjectStore, onto: str, entry: Landing, before: Sequence[Landing]) -> str:
    """Where the part of its change begins that the branch lacks. `before` has landed from the same checkout."""
    # The user may have merged it by hand, or rewritten its commit before the queue had heard of the move.
    if await _is_below(store, entry.commit, onto) or await _is_named_in(store, onto, entry):
        return entry.commit
    since = entry.base
    # A follow-up's commit holds the work before it.
    for earlier in dict.fromkeys(commit for each in before for commit in (each.first_commit, each.commit)):
        if await _is_below(store, entry.commit, earlier):
            return entry.commit
        if await _is_below(store, since, earlier) and await _is_below(store, earlier, entry.commit):
            since = earlier
    return since


async def _still_has(store: ObjectStore, onto: str, landed: Landing) -> bool:
    """The user may have reset the branch since, or only rewritten its history."""
    if not landed.base or await _is_below(store, landed.landed_as, onto) or await _is_named_in(store, onto, landed):
        return True
    merged = await merging.replay(store, onto, landed.base, landed.commit)
    return merged.is_clean and merged.tree == await store.run("rev-parse", f"{onto}^{{tree}}")


async def _is_named_in(store: ObjectStore, onto: str, entry: Landing) -> bool:
    """An amended or rebased commit keeps its author's time, which a task of the same name from elsewhere lacks."""
    log = ("log", f"--format=%at %(trailers:key={TASK_TRAILER},valueonly,separator=%x20)")
    own = await store.run(*log, "--no-walk", "--ignore-missing", *entry.passed_as, "--") if entry.passed_as else ""
    marks = {line for line in own.split("\n") if line.partition(" ")[2] == entry.name}
    return bool(marks and marks.intersection((await store.run(*log, onto, f"^{entry.base}", "--")).split("\n")))


async def _unless_marked(store: ObjectStore, onto: str, merged: Merged) -> Merged:
    """Markers that an earlier merge has left are a conflict still."""
    marked = await objections.files_with_markers(store, onto, merged.tree) if merged.is_clean else []
    return Merged(merged.tree, False, marked) if marked else merged


async def _merged(store: ObjectStore, onto: str, entry: Landing, habits: Habits) -> Step:
    """A user's own branch keeps its commits."""
    merged = await _unless_marked(store, onto, await merging.merge(store, onto, entry.commit))
    if not merged.is_clean or await _is_below(store, entry.commit, onto):
        return Step(entry, merged, onto if merged.is_clean else "")
    if await _is_below(store, onto, entry.commit):
        return Step(entry, merged, entry.commit)
    return Step(entry, merged, await merging.commit(store, merged.tree, [onto, entry.commit], entry.message, habits))


async def _is_below(store: ObjectStore, commit: str, later: str) -> bool:
    return await store.ask("merge-base", "--is-ancestor", commit, later) is not None
