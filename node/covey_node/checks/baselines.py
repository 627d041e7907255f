"""For a task that has no worktree, and so no base commit: what its protected files and its links were before it."""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from covey_node.checks import protection, snapshots
from covey_node.checks.settings import Profile
from covey_node.checks.snapshots import NotCheckable
from covey_node.store import aside
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.heads import head_of
from covey_node.worktrees.touched import Touched

# As in `Snapshot.files`.
Files = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Tampering:
    """A task's change to a protected file. It is the user's own once they have edited the file, or committed."""

    task_id: str
    scope: str
    # Both are None for no file.
    was: str | None
    left: str | None
    head: str


@contextlib.asynccontextmanager
async def kept(store: Store, turn: ActiveTurn, profile: Profile) -> AsyncIterator[None]:
    """Around a turn. What it does to protected files is remembered however it ends, since they stay so for the next."""
    with turn.clock_stopped(), contextlib.suppress(NotCheckable):
        # Once for a task, so that neither a rejection nor a retry makes tampering the new normal.
        if of_task(store.reader, turn.row) is None:
            files, head = await _look(turn, profile)
            await store.write(lambda tx: _begin(tx, turn, profile, files, head))
    try:
        yield
    finally:
        with turn.clock_stopped(), contextlib.suppress(NotCheckable):
            if profile.protected and (baseline := of_task(store.reader, turn.row)) is not None:
                files, head = await turn.outlasted(partial(_look, turn, profile))
                await store.write_until_stored(lambda tx: _end(tx, turn, profile, baseline, files, head))


def forget(tx: Tx, row: Row) -> None:
    tx.run("DELETE FROM baselines WHERE task = ?", row.seq)


def of_task(db: Reader, row: Row) -> Files | None:
    stored = db.one("SELECT files FROM baselines WHERE task = ?", row.seq)
    return dict(json.loads(stored[0])) if stored else None


def tampering_in(db: Reader, workspace: Path, profile: Profile, files: Files) -> dict[str, Tampering]:
    """By path, as far as it still stands in these files."""
    known = _parsed(_stored(db, workspace, profile)) or {}
    return {path: change for path, change in known.items() if change.left == files.get(path)}


def is_tampering_unknown(db: Reader, workspace: Path, profile: Profile) -> bool:
    """From damage to its record until the owner has dismissed that. Any protected file may be a worker's meanwhile."""
    is_damaged = _parsed(_stored(db, workspace, profile)) is None
    return is_damaged or aside.awaits_dismissal(db, aside.Kind.RECORD, _name(workspace))


def _stored(db: Reader, workspace: Path, profile: Profile) -> bytes:
    stored = db.one("SELECT CAST(changes AS BLOB) FROM tampering WHERE place = ?", _place(workspace, profile))
    return bytes(stored[0]) if stored else b"{}"


def _parsed(stored: bytes) -> dict[str, Tampering] | None:
    try:
        return {path: Tampering(*fields) for path, fields in json.loads(stored).items()}
    except (ValueError, TypeError, AttributeError):
        return None


def _name(workspace: Path) -> str:
    return f"changes to protected files in {os.path.realpath(workspace)}"


async def _look(turn: ActiveTurn, profile: Profile) -> tuple[Files, str]:
    seen = await snapshots.filter_for(Touched(turn.workspace, confinement(turn)))
    protected = partial(protection.is_protected, profile.protected)
    return (await snapshots.take(turn.workspace, seen, only=protected)).files, await head_of(turn)


def _begin(tx: Tx, turn: ActiveTurn, profile: Profile, files: Files, head: str) -> None:
    found = tampering_in(tx, turn.workspace, profile, files)
    standing = {path: change for path, change in found.items() if change.head == head}
    _store(tx, turn.workspace, profile, standing)
    originals = {**files, **{path: change.was for path, change in standing.items()}}
    baseline = {path: digest for path, digest in originals.items() if digest}
    tx.run("INSERT INTO baselines VALUES (?, ?)", turn.row.seq, json.dumps(baseline))


def _end(tx: Tx, turn: ActiveTurn, profile: Profile, baseline: Files, files: Files, head: str) -> None:
    standing = tampering_in(tx, turn.workspace, profile, files)
    for path, _ in protection.refused(profile.protected, protection.between_snapshots(baseline, files)):
        first = standing.get(path) or Tampering(turn.task_id, turn.row.scope, baseline.get(path), files.get(path), "")
        standing[path] = replace(first, head=head)
    _store(tx, turn.workspace, profile, standing)


def _store(tx: Tx, workspace: Path, profile: Profile, standing: Mapping[str, Tampering]) -> None:
    if _parsed(old := _stored(tx, workspace, profile)) is None:
        remedy = f"Checks there are blocked. If its protected files are as you want them, run {aside.DISMISS}."
        aside.keep(aside.Entry(aside.Kind.RECORD, _name(workspace), "it cannot be read", remedy, content=old), tx)
    tx.run("DELETE FROM tampering WHERE place = ?", place := _place(workspace, profile))
    if standing:
        changes = json.dumps({path: astuple(change) for path, change in standing.items()})
        tx.run("INSERT INTO tampering VALUES (?, ?)", place, changes)


def _place(workspace: Path, profile: Profile) -> str:
    return json.dumps([os.path.realpath(workspace), profile.version])
