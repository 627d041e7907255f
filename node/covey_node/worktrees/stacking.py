"""At the origin: starts a worktree from the work of the tasks that it depends on.

The task is held meanwhile. Nothing counts until the base is stored, so the job is safe to repeat.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from covey.errors import CoveyError, NotFound, ShuttingDown
from covey.v1.coding_pb2 import Base
from covey.v1.mesh_pb2 import Assignment
from covey.words import Outcome
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.lines import serving
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows, starts
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.rows import Hold, Row
from covey_node.workers.turn import Host
from covey_node.worktrees import bases, conflicts, merging
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import ObjectStore, Stores

log = logging.getLogger(__name__)

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class _Result:
    task_id: str
    commit: str
    base: Base
    has_completed: bool
    landed_as: Sequence[str]


@dataclass(slots=True)
class _Found:
    results: list[_Result] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Stacking:
    # The commits as which a task's work is on its user's branches.
    landed_as: Callable[[Reader, Row], Sequence[str]]

    def __init__(
        self, store: Store, lifecycle: Lifecycle, readiness: Readiness, host: Host, stores: Stores, made: Bases
    ) -> None:
        self._store, self._lifecycle, self._readiness, self._host = store, lifecycle, readiness, host
        self._stores, self._bases = stores, made
        self.jobs = Jobs()
        # A wide stage would otherwise start as many gits at once as it has tasks, and each would merge the same.
        self._one_at_a_time = Locks()
        self._last_merge: dict[str, tuple[object, tuple[str, list[str]]]] = {}

    def begin(self, tx: Tx, row: Row) -> None:
        tx.after_commit(lambda: self.jobs.start(row.seq, self._run(row, row.task.attempt)))

    def recover(self, tx: Tx) -> None:
        held = tx.column("SELECT seq FROM tasks WHERE state = 'queued' AND hold = ?", str(Hold.BASE))
        culprits.for_each_task(tx, held, lambda tx, seq: self.begin(tx, rows.get(tx, seq)))

    def ended(self, tx: Tx, row: Row) -> None:
        if row.task.worktree.branch:
            tx.after_commit(lambda: self.jobs.cancel(row.seq))

    async def _run(self, row: Row, attempt: int) -> None:
        made: Base | Exception
        serving.set(row.scope)
        try:
            made = await self._host.shortages.outlasted(partial(self._make, row), self._host.reason_of(row))
        except ShuttingDown:
            return
        except Exception as error:
            made = error
        finish = partial(self._finish, row.seq, attempt, made)
        await self._store.write_until_stored(lambda tx: culprits.for_task(tx, row.seq, finish))

    def _finish(self, seq: int, attempt: int, made: Base | Exception, tx: Tx) -> None:
        row = rows.get(tx, seq)
        if (row.hold, row.task.attempt) != (Hold.BASE, attempt):
            return
        standing = self._readiness.upstreams.standing(tx, row)
        if standing.broken or standing.open:
            pass  # A dependency was retried meanwhile.
        elif isinstance(made, Base):
            self._keep(tx, row, made)
        elif isinstance(made, CoveyError):
            self._lifecycle.apply(tx, row, Event.FAIL, made.code, f"its base could not be made: {made.message}")
        else:
            log.error("A base could not be made", exc_info=made, extra={"task_id": row.task.task_id})
            self._lifecycle.apply(tx, row, Event.FAIL, "internal", "its base could not be made; see the node's log")
        self._readiness.advance(tx, row)

    def _keep(self, tx: Tx, row: Row, made: Base) -> None:
        """A checkout has one base, which the first of its tasks to get this far decides."""
        assignment, task, settled = row.assignment(tx), row.task, starts.settled(tx, row)
        base, before = settled or made, bases.notices_of(assignment.base)
        if not _is_follow_up(tx, row):
            if settled and settled.commit != made.commit:
                base = Base.FromString(settled.SerializeToString())
                base.notices.append("it starts without the work that it depends on, since its follow-up ran first")
            task.notices[:] = [*(each for each in task.notices if each not in before), *bases.notices_of(base)]
            assignment.notes.extend([conflicts.note_on(base)] if base.conflicts else [])
        elif not settled:
            task.notices.append(f"it starts without the work that {task.follows} depends on, since that never started")
            base.notices.append(task.notices[-1])
        assignment.base.CopyFrom(base)
        assignment.awaits_base = False
        row.store_assignment(tx, assignment)
        bases.show(task.worktree, base)
        self._lifecycle.save(tx, row)

    async def _make(self, row: Row) -> Base:
        assignment = row.assignment(self._store.reader)
        own = Base.FromString(assignment.base.SerializeToString())
        if _is_follow_up(self._store.reader, row):
            return own
        async with self._one_at_a_time(self._stores.path_of(row.scope, own)):
            return await self._stack(row, assignment, own)

    async def _stack(self, row: Row, assignment: Assignment, own: Base) -> Base:
        found = await self._store.scan(partial(self._find, row, assignment))
        own.notices.extend(found.notices[:_MOST_NAMED])
        results = sorted(found.results, key=lambda result: result.task_id != assignment.base_task)
        if assignment.base_task and assignment.base_task not in (result.task_id for result in results):
            raise NotFound(f"{assignment.base_task} has left no work here")
        if not results:
            return own
        store = await self._stores.open(row.scope, own)
        for result in results:
            if not await store.holds(result.commit):
                raise NotFound(f"this node no longer has the work of {result.task_id}")
        sides = {result.commit: result.task_id for result in results}
        with_own = not assignment.base_task and await _belongs(store, own, results)
        if with_own:
            sides = {each.commit: each.task_id for each in results if not await _has_landed_in(store, own, each)}
            sides = {own.commit: own.ref or ("your uncommitted changes" if own.dirty else "HEAD")} | sides
        sides = await _newest(store, sides)
        commit, conflicting = await self._merged_once(row.scope, store, sides, own)

        like = Base.FromString((own if with_own and own.commit in sides else results[0].base).SerializeToString())
        like.folder, like.deliver, like.max_bundle_bytes = own.folder, own.deliver, own.max_bundle_bytes
        like.habits.CopyFrom(own.habits)
        like.notices[:] = own.notices
        base = await self._bases.at(row.scope, like, commit, conflicting)
        base.dirty |= any(result.base.dirty for result in results)
        base.name, base.uncommitted = own.name, own.uncommitted and not base.dirty
        base.ref = own.ref or like.ref
        # The user's HEAD goes on from where all of that work began, so its checks are the newest.
        newest = own.checks if with_own and not own.ref else ""
        base.checks = own.checks if row.parent else newest or base.checks or results[0].base.checks
        base.tests_from = await _tests_from(store, own, with_own, results)
        base.by_worker = own.by_worker or any(result.base.by_worker for result in results)
        below = ([each.task_id] if each.has_completed else each.base.built_on for each in results)
        base.built_on[:] = dict.fromkeys(chain.from_iterable(below))
        if not (with_own or assignment.base_task) and await store.run("rev-list", "-1", own.commit, f"^{commit}"):
            base.notices.append(
                f"it starts without HEAD ({own.commit[:12]}), since the work of {_listed(sides)} began elsewhere"
            )
        if base.conflicts:
            base.notices.append(f"{_listed(sides)} conflict in {base.conflicts}, which its worker is to resolve")
        return base

    async def _merged_once(
        self, scope: str, store: ObjectStore, sides: dict[str, str], own: Base
    ) -> tuple[str, list[str]]:
        asked, last = (store.path, list(sides.items()), own.habits), self._last_merge.get(scope)
        if not (last and last[0] == asked and store.has_kept(last[1][0])):
            last = self._last_merge[scope] = asked, await _merged(store, sides, own)
        return last[1]

    def _find(self, row: Row, assignment: Assignment, db: Reader) -> _Found:
        """A dependency that has no completed work in this repository passes on that of its own dependencies."""
        found, seen, pending = _Found(), set[int](), deque([row.seq])
        sql = "SELECT needs, needs_id FROM dependencies WHERE task = ? AND kind != 'follows' ORDER BY rowid"
        while pending:
            for seq, task_id in db.all(sql, pending.popleft()):
                if seq is None:
                    found.notices.append(f"it starts without any work of {task_id}, which was pruned")
                elif seq not in seen:
                    seen.add(seq)
                    if not self._take(db, rows.get(db, seq), assignment, found):
                        pending.append(seq)
        return found

    def _take(self, db: Reader, other: Row, assignment: Assignment, found: _Found) -> bool:
        task, own = other.task, assignment.base
        if not task.worktree.commit:
            return False
        base, without = other.assignment(db).base, f"it starts without the work of {task.task_id}"
        if self._stores.path_of(other.scope, base) != self._stores.path_of(other.scope, own):
            if base.path == own.path or set(base.roots) & set(own.roots):
                found.notices.append(f"{without}, which was sent from another clone, or at another depth")
            return False
        if task.outcome != Outcome.COMPLETED and task.task_id != assignment.base_task:
            found.notices.append(f"{without}, which did not complete")
            return False
        has_completed = task.outcome == Outcome.COMPLETED
        found.results.append(
            _Result(task.task_id, task.worktree.commit, base, has_completed, self.landed_as(db, other))
        )
        return True


def _is_follow_up(db: Reader, row: Row) -> bool:
    """In a checkout that an earlier task began."""
    sql = "SELECT 1 FROM checkout_tasks JOIN tasks ON seq = task WHERE name = ? AND task < ? AND scope = ?"
    return bool(row.task.follows and db.one(sql, row.assignment(db).base.name, row.seq, row.scope))


async def _belongs(store: ObjectStore, own: Base, results: list[_Result]) -> bool:
    """The caller's own commit is part of the base if they asked for it, or it goes on from where the work began."""
    if own.ref or own.dirty or any(result.base.ref for result in results):
        return bool(own.ref or own.dirty)
    began = {result.base.sent or result.base.commit for result in results}
    return not await store.run("rev-list", "-1", *began, f"^{own.commit}")


async def _tests_from(store: ObjectStore, own: Base, with_own: bool, results: list[_Result]) -> str:
    """The same base without what nothing has accepted: a parent's commits, and work that did not complete."""
    if not own.tests_from and all(result.has_completed for result in results):
        return ""
    sides = {own.tests_from or own.commit: "HEAD"} if own.tests_from or with_own else {}
    for each in results:
        if not (with_own and await _has_landed_in(store, own, each)):
            sides[each.base.tests_from or (each.commit if each.has_completed else each.base.commit)] = each.task_id
    return (await _merged(store, await _newest(store, sides), own))[0]


async def _newest(store: ObjectStore, sides: dict[str, str]) -> dict[str, str]:
    """Without those that another holds."""
    tips = set((await store.run("merge-base", "--independent", *sides)).split())
    return {commit: name for commit, name in sides.items() if commit in tips}


async def _has_landed_in(store: ObjectStore, own: Base, result: _Result) -> bool:
    """As another commit, so git would merge it again, and find a conflict with whatever has changed its lines since."""
    for commit in result.landed_as:
        if await store.ask("rev-list", "-1", commit, f"^{own.commit}") == "":
            return True
    return False


async def _merged(store: ObjectStore, sides: dict[str, str], own: Base) -> tuple[str, list[str]]:
    """One commit with all the sides as its parents, and the paths that conflict."""
    (commit, *others), conflicting = sides, list[str]()
    parents, message = [commit], f"Merge {_listed(sides)}\n"
    for other in others:
        merged = await merging.merge(store, commit, other)
        conflicting += [] if merged.is_clean else merged.conflicts or ["."]
        parents.append(other)
        commit = await merging.commit(store, merged.tree, parents, message, own.habits)
    await store.keep([commit])
    return commit, list(dict.fromkeys(conflicting))


def _listed(sides: dict[str, str]) -> str:
    *most, last = names = list(sides.values())
    if names[_MOST_NAMED:]:
        most, last = names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"
    return f"{', '.join(most)} and {last}" if most else last
