"""At an executor: clears a checkout's folder for a new base or generation. It is made anew, and `setup` runs again.

A kill before the record is saved repeats all of this, and loses nothing.
"""

import os
from functools import partial

from covey.errors import CoveyError
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import Checkout
from covey_node.store.transaction import Tx
from covey_node.tasks import starts
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.worktrees import conflicts, merging
from covey_node.worktrees.checkouts import Checkouts, Kept, Stage
from covey_node.worktrees.sidecar import Sidecar
from covey_node.worktrees.stores import ObjectStore


async def move(turn: ActiveTurn, store: ObjectStore, checkouts: Checkouts, kept: Kept) -> None:
    checkout, base = kept.checkout, Base.FromString(turn.assignment.base.SerializeToString())
    if checkout.commit != base.move.replaces:
        # Another follow-up has worked here since the start was made.
        merged = await merging.replay(store, base.commit, checkout.base.commit, checkout.commit)
        message = await store.run("log", "-1", "--format=%B", base.move.start, "--")
        base.move.start = await merging.commit(store, merged.tree, [base.commit], message, base.habits)
        # That one may have left the markers which it was handed.
        base.conflicts = conflicts.named(merged.conflicts) or checkout.base.conflicts
        await store.keep([base.move.start])
    await _put_aside(turn, checkouts, kept)
    checkout.base.CopyFrom(base)
    checkout.commit = base.move.start
    await checkouts.save(kept, Stage.NEW)


async def begin_anew(turn: ActiveTurn, checkouts: Checkouts, kept: Kept, fresh: Checkout) -> None:
    """The work has been at another place since, so what it had come to here counts for nothing."""
    await _put_aside(turn, checkouts, kept)
    kept.checkout.CopyFrom(fresh)
    kept.checkout.task_id = turn.task_id
    await checkouts.save(kept, Stage.NEW)


async def _put_aside(turn: ActiveTurn, checkouts: Checkouts, kept: Kept) -> None:
    aside = Sidecar(turn.workspace).earlier_folder(sum(starts.era_of(turn.assignment.base)))
    if await _holds_more(checkouts, kept):
        turn.workspace.rename(aside)
    if os.path.lexists(aside):
        turn.findings.append(partial(_note, f"what its checkout had beside the branch before it moved is in {aside}"))


async def _holds_more(checkouts: Checkouts, kept: Kept) -> bool:
    try:
        return bool(await checkouts.unsaved(kept))
    except (CoveyError, TurnFailed, OSError) as error:
        raise_if_shortage(error)
        return True


def _note(notice: str, tx: Tx, row: Row) -> None:
    if notice not in row.task.notices:
        row.task.notices.append(notice)
