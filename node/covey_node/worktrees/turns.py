"""Puts a turn in its checkout, and captures what it leaves there, however it ends."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path, PurePath

from covey.errors import CoveyError
from covey.git import BRANCH_PREFIX
from covey.shortage import shortage_in, unless_shortage
from covey.v1.coding_pb2 import Worktree
from covey.v1.worktree_pb2 import Checkout
from covey.words import REVIEW, CancelCause
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.trees.reaching import folder_in, real_path, reopen
from covey_node.workers.reruns import Reruns
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, Runner, TurnFailed
from covey_node.worktrees import checkouts, conflicts, moving, setting_up
from covey_node.worktrees.capture import Capture
from covey_node.worktrees.checkouts import Checkouts, Kept, Stage
from covey_node.worktrees.delivery import deliver
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.touched import Touched
from covey_node.worktrees.transfers import Transfers

log = logging.getLogger(__name__)

_CAPTURE_AFTER_STOP_S = 30
# How the notices begin that a later turn may have made untrue.
_OF_ONE_TURN = ("the branch is incomplete: ", "not on the branch: ")


class WorktreeTurns:
    # Prepares a new checkout as its repository's checks prepare their copies.
    set_up_for_checks: Callable[[ActiveTurn, Reruns], Awaitable[None]]

    def __init__(self, store: Store, stores: Stores, kept: Checkouts, transfers: Transfers) -> None:
        self._store, self._stores, self._checkouts, self._transfers = store, stores, kept, transfers

    async def around(self, turn: ActiveTurn, run: Runner) -> None:
        if not turn.row.task.worktree.branch:
            return await run(turn)
        async with self._checkouts.lock(turn.row.scope, turn.assignment.base.name):
            with turn.clock_stopped():
                store = await self._transfers.base_of(turn.row)
            turn.readable.append(store.path)
            with turn.waiting() as say:
                reruns = Reruns(turn.host)
                kept, capture = await reruns.outlasted(
                    partial(self._prepare, turn, store, reruns), say, only_doubts=True
                )
            turn.start_in = _start_in(turn.workspace, turn.assignment.base.folder)
            if turn.row.task.kind == REVIEW:
                return await run(turn)  # Its changes are thrown away.
            try:
                await run(turn)
            except BaseException as error:
                if turn.acted or not (turn.setback or shortage_in(error)):
                    with contextlib.suppress(TurnFailed):
                        await self._capture_even_if_stopped(turn, store, kept, capture)
                raise
            return await self._capture_even_if_stopped(turn, store, kept, capture)

    async def _prepare(self, turn: ActiveTurn, store: ObjectStore, reruns: Reruns) -> tuple[Kept, Capture]:
        with turn.clock_stopped():
            kept = await self._enter(turn, store)
        last, max_bytes = kept.checkout.commit, self._stores.max_bytes
        max_bytes = min(max_bytes, turn.assignment.base.max_bundle_bytes or max_bytes)
        capture = Capture(turn, store, last, partial(_check_out, turn, store, last), max_bytes)
        if kept.stage != Stage.MADE:
            await capture.prepare(None)
            return kept, capture
        try:
            await capture.prepare(partial(self._set_up, turn, reruns))
        except Exception as error:
            # Half a setup is no start for the next try, and its files may be what fills the disk.
            if shortage_in(error) or turn.host.shortages.lacking:
                await turn.host.folders.trash.remove(turn.workspace)
                await self._checkouts.save(kept, Stage.NEW)
            raise
        await self._checkouts.save(kept, Stage.READY)
        return kept, capture

    async def _set_up(self, turn: ActiveTurn, reruns: Reruns) -> None:
        await setting_up.by_the_worker(turn, reruns)
        await self.set_up_for_checks(turn, reruns)

    async def _enter(self, turn: ActiveTurn, store: ObjectStore) -> Kept:
        row, base = turn.row, turn.assignment.base
        start = base.resumes_at or base.move.start or base.commit
        fresh = Checkout(name=base.name, node=row.task.node, worker=row.task.worker, base=base, commit=start)
        kept = checkouts.find(self._store.reader, row.scope, base.name) or Kept(row.scope, Stage.NEW, fresh)
        _require_own(kept.checkout, fresh)
        kept.checkout.task_id = turn.task_id
        turn.checkout = folder = self._checkouts.folder(row.scope, base)
        reopen(folder)
        if base.generation > kept.checkout.base.generation:
            await moving.begin_anew(turn, self._checkouts, kept, fresh)
        elif base.move.number > kept.checkout.base.move.number:
            await moving.move(turn, store, self._checkouts, kept)
        if kept.stage in (Stage.NEW, Stage.PRUNED) or not os.path.isdir(folder):
            await self._checkouts.save(kept, Stage.NEW)
            await turn.host.folders.trash.remove(folder)
            try:
                await _check_out(turn, store, kept.checkout.commit, folder)
            except Exception:
                turn.host.shortages.look()
                await turn.host.folders.trash.remove(folder)
                raise
            await self._checkouts.save(kept, Stage.MADE)
        elif row.task.children:
            await self._show_children(turn)
        return kept

    async def _show_children(self, turn: ActiveTurn) -> None:
        """Their commits are in the store that this checkout borrows from, so a ref is all that it lacks."""
        checkout = Touched(turn.workspace, confinement(turn))
        for child in rows.select(self._store.reader, "WHERE parent = ?", turn.row.seq):
            if child.ended and (work := child.task.worktree).commit:
                with unless_shortage(CoveyError):
                    await checkout.add_branch(work.branch, work.commit)

    async def _capture_even_if_stopped(self, turn: ActiveTurn, store: ObjectStore, kept: Kept, of: Capture) -> None:
        capture = asyncio.create_task(self._capture(turn, store, kept, of))
        with turn.clock_stopped():
            last_chance = None
            while not capture.done():
                if turn.stop_cause and not last_chance:
                    # Whoever asked for the stop does not wait out a shortage. The work stays in the checkout.
                    is_hopeless = turn.host.shortages.lacking and turn.stop_cause != CancelCause.DEADLINE
                    last_chance = turn.host.clock.call_later(
                        0 if is_hopeless else _CAPTURE_AFTER_STOP_S, capture.cancel
                    )
                # A stop is remembered by the turn, so its cancellation need not be passed on.
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([capture])
            if last_chance:
                last_chance.cancel()
        capture.result()

    async def _capture(self, turn: ActiveTurn, store: ObjectStore, kept: Kept, capture: Capture) -> None:
        base = turn.assignment.base
        try:
            work, notices = await turn.outlasted(capture.take)
            work.diffstat = await turn.outlasted(partial(store.diffstat, base.commit, work.commit))
            work.conflicts = await turn.outlasted(partial(conflicts.left_in, store, kept.checkout.base, work.commit))
        except asyncio.CancelledError:
            _note_uncaptured(turn, "the task was stopped first")
            raise
        except (CoveyError, OSError) as error:
            raise TurnFailed("capture_failed", _note_uncaptured(turn, error)) from None
        try:
            await turn.outlasted(partial(store.require_whole, base, work.commit))
        except CoveyError as error:
            work.omitted = work.omitted or error.message
        kept.checkout.commit = work.commit
        await self._checkouts.save(kept, Stage.READY)
        notices.append(work.omitted and f"the branch is incomplete: {work.omitted}")
        turn.findings.append(partial(_record, work, notices))
        notices.append(await turn.outlasted(partial(deliver, store, base, work, self._stores.max_bytes)))


def _note_uncaptured(turn: ActiveTurn, why: object) -> str:
    reason = f"its work could not be captured, and is still in {turn.workspace}: {why}"
    log.warning("Task %s: %s", turn.task_id, reason)
    turn.findings.append(partial(_record, Worktree(omitted=reason), []))
    return reason


def _record(work: Worktree, notices: list[str], tx: Tx, row: Row) -> None:
    row.task.worktree.MergeFrom(work)
    row.task.worktree.omitted, row.task.worktree.delivered = work.omitted, work.delivered
    row.task.worktree.conflicts = work.conflicts
    row.task.notices[:] = [notice for notice in row.task.notices if not notice.startswith(_OF_ONE_TURN)]
    row.task.notices.extend([notice for notice in notices if notice and notice not in row.task.notices])


def _require_own(kept: Checkout, fresh: Checkout) -> None:
    """A node of another version may pass on less of a base, and it is still the same."""
    old, new = kept.base, fresh.base
    if old.move.number > new.move.number:
        raise TurnFailed("worktree_conflict", f"the worktree {new.name} has since moved to a new base: follow it up")
    if old.generation > new.generation:
        raise TurnFailed("worktree_conflict", f"the worktree {new.name} has since gone to {kept.worker}")
    is_its_worker = kept.worker == fresh.worker or old.generation < new.generation
    is_same = is_its_worker and (old.node, old.path) == (new.node, new.path)
    if not (is_same and (old.commit == new.commit or old.move.number < new.move.number)):
        raise TurnFailed("worktree_conflict", f"the worktree {new.name} belongs to other work")


async def _check_out(turn: ActiveTurn, store: ObjectStore, commit: str, folder: Path) -> None:
    base, task = turn.assignment.base, turn.row.task
    worker = f"{task.worker}@{task.node}"
    await store.check_out(commit, folder, BRANCH_PREFIX + base.name, worker, base.habits, store.outline(base))
    # The user may stand in a folder that has nothing committed yet.
    with contextlib.suppress(NotADirectoryError), folder_in(folder, PurePath(base.folder).parts, create=True):
        pass


def _start_in(checkout: Path, folder: str) -> str:
    """The nearest folder that is still there, should a worker have removed the one that the task was sent from."""
    while folder and not (_leads_straight(checkout, folder) and os.path.isdir(checkout / folder)):
        folder = os.path.dirname(folder)
    return folder


def _leads_straight(checkout: Path, folder: str) -> bool:
    return real_path(checkout / folder) == real_path(checkout) / folder
