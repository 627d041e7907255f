"""The record of the checkouts on this node, and their removal."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from covey.errors import CoveyError, GitFailed, NotFound, WrongState
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import Checkout, PruneWorktreeRequest
from covey_node.store import aside
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.workers.folders import user_folder
from covey_node.workers.surroundings import confine
from covey_node.workers.turn import Host, TurnFailed
from covey_node.worktrees import repair, survey
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.sidecar import Record, Sidecar
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.touched import Touched


class Stage(StrEnum):
    NEW = "new"
    MADE = "made"
    READY = "ready"
    PRUNED = "pruned"


class Condition(StrEnum):
    IN_USE = "in_use"
    CLEAN = "clean"
    UNSAVED = "unsaved"
    UNREADABLE = "unreadable"
    PRUNED = "pruned"


_OBJECTIONS = {
    Condition.IN_USE: "has an open task",
    Condition.UNSAVED: "holds work that is not on its branch",
    Condition.UNREADABLE: "is in a state that git cannot read",
}


@dataclass(slots=True)
class Kept:
    scope: str
    stage: Stage
    checkout: Checkout


def find(db: Reader, scope: str, name: str) -> Kept | None:
    """For a turn, which must not take a checkout that it knows nothing of for a new one."""
    if (kept := _find(db, scope, name)) and not kept.checkout.base.commit:
        raise WrongState(f"what was stored of the checkout {name} cannot be read", "Send a new task.")
    return kept


def _find(db: Reader, scope: str, name: str) -> Kept | None:
    found = db.one("SELECT stage, record FROM checkouts WHERE scope = ? AND name = ?", scope, name)
    return _kept(db, scope, name, *found) if found else None


def _kept(db: Reader, scope: str, name: str, stage: str, record: bytes) -> Kept:
    checkout = aside.parsed(db, Checkout, record, f"checkout {name}", scope)
    return Kept(scope, Stage(stage), checkout or Checkout(name=name, base=Base(name=name)))


class Checkouts:
    def __init__(self, store: Store, host: Host, stores: Stores) -> None:
        self._store, self._host, self._stores = store, host, stores
        # By scope and name. A turn holds it from start to end, and so does a prune.
        self.lock = Locks()

    def folder(self, scope: str, base: Base) -> Path:
        return self._host.folders.home.path / "worktrees" / user_folder(scope) / base.name

    async def save(self, kept: Kept, stage: Stage) -> None:
        kept.stage = stage
        sql = """INSERT INTO checkouts VALUES (NULL, ?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET stage = ?3, record = ?4"""

        def save(tx: Tx) -> None:
            tx.run(sql, kept.scope, kept.checkout.name, stage, kept.checkout.SerializeToString())

        await self._store.write_until_stored(save)

    def vacated(self, tx: Tx, row: Row) -> None:
        """A turn that was put back may have made one, in which nothing has been done."""
        if row.executor or not row.task.worktree.branch:
            return
        kept = _find(tx, row.scope, (base := row.assignment(tx).base).name)
        if kept and (kept.checkout.task_id, kept.checkout.commit) == (row.task.task_id, base.commit):
            tx.run("DELETE FROM checkouts WHERE scope = ? AND name = ?", row.scope, base.name)
            for each in (folder := self.folder(row.scope, base), Sidecar(folder).path):
                tx.after_commit(partial(self._host.folders.trash.put, each))

    async def of_user(self, scope: str) -> list[Checkout]:
        sql = "SELECT name, stage, record FROM checkouts WHERE scope = ? AND stage != 'pruned' ORDER BY seq"
        listed = []
        for kept in await self._store.scan(lambda db: [_kept(db, scope, *found) for found in db.all(sql, scope)]):
            listed.append(checkout := kept.checkout)
            checkout.state, checkout.unsaved = await self._condition(kept)
            checkout.path = str(self.folder(scope, checkout.base))
        return listed

    async def prune(self, scope: str, request: PruneWorktreeRequest) -> Checkout:
        name = request.name
        if self._is_in_use(scope, name):
            raise WrongState(f"{name} {_OBJECTIONS[Condition.IN_USE]}", "Wait for it, or cancel it.")
        async with self.lock(scope, name):
            if not (kept := _find(self._store.reader, scope, name)):
                raise NotFound(f"there is no worktree {name!r}", "`covey worktree list` shows yours.")
            checkout = kept.checkout
            if kept.stage != Stage.PRUNED and not request.discard:
                remedy = f"To lose what it holds: covey worktree prune --discard {name}"
                condition, unsaved = await self._condition(kept)
                if objection := _OBJECTIONS.get(condition):
                    raise WrongState(f"{name} {objection}{unsaved and ': '}{unsaved}", remedy)
                if checkout.commit not in (checkout.base.commit, request.merged):
                    raise WrongState(f"{name} holds work that is unmerged", f"Merge its branch first. {remedy}")
            await self.save(kept, Stage.PRUNED)
            folder = self.folder(scope, checkout.base)
            for each in (folder, Sidecar(folder).path, *Sidecar(folder).earlier_folders()):
                await self._host.folders.trash.remove(each)
        checkout.state = Condition.PRUNED
        return checkout

    def _is_in_use(self, scope: str, name: str) -> bool:
        sql = f"SELECT 1 FROM checkout_tasks JOIN tasks ON seq = task WHERE name = ? AND scope = ? AND {OPEN_SQL}"
        return bool(self._store.reader.one(sql, name, scope))

    async def _condition(self, kept: Kept) -> tuple[Condition, str]:
        """Also says what an unsaved one holds."""
        if self._is_in_use(kept.scope, kept.checkout.name):
            return Condition.IN_USE, ""
        if not kept.checkout.base.commit:
            return Condition.UNREADABLE, ""
        sidecar = Sidecar(self.folder(kept.scope, kept.checkout.base))
        aside = [f"the damaged git folders in {sidecar.set_aside}"] if sidecar.set_aside.exists() else []
        aside += [f"its files from before a move, in {folder}" for folder in sidecar.earlier_folders()]
        try:
            unsaved = "; ".join([*aside, *await self.unsaved(kept)])
        except (CoveyError, TurnFailed, OSError):
            return Condition.UNREADABLE, ""
        return Condition.UNSAVED if unsaved else Condition.CLEAN, unsaved

    async def unsaved(self, kept: Kept) -> list[str]:
        """In words, what only its folder has."""
        checkout = kept.checkout
        sidecar = Sidecar(folder := self.folder(kept.scope, checkout.base))
        if kept.stage != Stage.READY or not folder.exists():
            return []
        if not repair.has_git_folder(folder):
            raise GitFailed("its .git folder is gone")
        store = await self._stores.open(kept.scope, checkout.base)
        worker = self._host.catalog.worker_settings().get(checkout.worker)
        confinement = confine(self._host, worker, writable=(), readable=(folder, store.path))
        touched = Touched(folder, confinement)
        refs, record = await survey.refs_of(touched), sidecar.load()
        async with sidecar.lock():
            git = sidecar.git(confinement, refs.head or checkout.commit) if record else touched
            return await survey.unsaved(touched, git, record or Record(), refs, checkout.commit)
