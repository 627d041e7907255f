"""Takes a case through its steps: its turn in line, a fresh copy, the screening, a bench, and the run."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path, PurePosixPath

from covey.errors import CoveyError
from covey.ids import new_id
from covey.shortage import shortage_in
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task
from covey.words import CancelCause
from covey_node.checks import benches, copies, decisions, excuses, running, screening, seals, snapshots
from covey_node.checks.caching import Cache
from covey_node.checks.cases import Case, Record
from covey_node.checks.commands import Bench
from covey_node.checks.copies import OutOfDate
from covey_node.checks.decisions import Finding, Status
from covey_node.checks.line import Evicted, Line
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import Profile
from covey_node.checks.setups.running import Setup
from covey_node.checks.setups.shelf import Shelf
from covey_node.checks.snapshots import NotCheckable
from covey_node.shortages import Say
from covey_node.store.database import Store
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER
from covey_node.workers.occupancy import eviction_words
from covey_node.workers.reruns import Reruns
from covey_node.workers.surroundings import caches
from covey_node.workers.turn import Host, TurnFailed
from covey_node.workspaces.toolchains import Room
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.transfers import Transfers


class Examiner:
    def __init__(
        self,
        store: Store,
        host: Host,
        profiles: Profiles,
        line: Line,
        stores: Stores,
        transfers: Transfers,
        kept: Checkouts,
        shelf: Shelf,
    ) -> None:
        self._store, self._host, self._profiles, self._line = store, host, profiles, line
        self._stores, self._transfers, self._checkouts, self._shelf = stores, transfers, kept, shelf
        self._folder = host.folders.home.path / "checks"
        self.trash = host.folders.trash
        self._leftovers = list(self._folder.glob("copies/*"))

    def case(self, row: Row, decision: Decision, profile: Profile) -> Case:
        base = row.assignment(self._store.reader).base
        site = Site.of_base(base, row.task.origin if row.executor else row.task.node)
        within = self._profiles.folder_of(profile, site) if base.name else PurePosixPath()
        if row.executor:
            return Case(row, decision, profile, base, None, None, within)
        worker = self._host.catalog.worker_settings().get(row.task.worker)
        workspace = self._host.folders.workspace(row, worker) if worker else None
        if base.name:
            workspace = self._checkouts.folder(row.scope, base)
        return Case(row, decision, profile, base, worker, workspace, within)

    def outputs(self, decision_id: str) -> Path:
        return self._folder / "output" / decision_id

    def outputs_of(self, case: Case) -> Path:
        return case.outputs or self.outputs(case.decision.id)

    @contextlib.asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        (folder := self._folder / "copies" / new_id()).mkdir(parents=True)
        try:
            yield folder
        finally:
            await self.trash.remove(folder)

    async def remove_leftovers(self) -> None:
        """The copies of checks that a crash cut off."""
        for folder in self._leftovers:
            self.trash.put(folder)

    async def examine(self, case: Case, record: Record, say: Say = lambda _: None) -> Finding:
        if case.decision.declared and (excuse := excuses.of_declared(self._host.catalog, case.row.scope, case.worker)):
            return decisions.cannot_run(excuse)
        shortages, reruns = self._host.shortages, Reruns(self._host)
        try:
            objects = await shortages.outlasted(partial(self.objects_of, case), say) if case.base.commit else None
            async with self._line.joined(case):
                return await reruns.outlasted(partial(self._try, case, objects, reruns, record), say)
        except Evicted:
            why = eviction_words(self._host.catalog.node, "check; a retry repeats the check alone")
            return Finding(Status.INTERRUPTED, CancelCause.EVICTED, why)
        except OutOfDate:
            return Finding(Status.OUT_OF_DATE, "not_checkable", "the workspace changed before its check began")
        except NotCheckable as error:
            return decisions.not_checkable(error)
        except (CoveyError, TurnFailed, OSError) as error:
            return decisions.cannot_run(error)

    async def objects_of(self, case: Case) -> ObjectStore:
        if case.trial or not case.row.seq:
            return await self._stores.open(case.row.scope, case.base, on_loan=True)
        return await self._transfers.result_of(case.row, case.commit)

    async def finds_as_left(self, row: Row) -> bool:
        """Whether a workspace that is no worktree still has the files that the task's last turn left."""
        seal, worker = (
            seals.of_answer(self._store.reader, row),
            self._host.catalog.worker_settings().get(row.task.worker),
        )
        if not (seal and worker):
            return False
        workspace = self._host.folders.workspace(row, worker)
        try:
            seen = await snapshots.filter_for(copies.read_only(self._host, worker, workspace))
            return (await snapshots.take(workspace, seen)).digest == seal.digest
        except NotCheckable:
            return False

    @contextlib.asynccontextmanager
    async def empty_bench(self, profile: Profile) -> AsyncIterator[Bench]:
        """As the owner's next check would get it, but with no candidate, and without waiting for others."""
        workers = self._host.catalog.worker_settings().values()
        worker = next((worker for worker in workers if worker.role in profile.roles), None)
        case = Case(Row(Task(), OWNER), Decision(), profile, Base(), worker)
        folder = self._folder / "copies" / new_id()
        try:
            for name in ("work", "report", "tools", "caches"):
                (folder / name).mkdir(parents=True)
            room = Room(folder / "caches", folder / "tools")
            yield await benches.make(self._host, case, self._profiles.repository(profile), None, folder, room, 0)
        finally:
            await self.trash.remove(folder)

    async def _try(self, case: Case, objects: ObjectStore | None, reruns: Reruns, record: Record) -> Finding:
        """While it waits out a shortage it has no copy, and other checks go ahead."""
        folder = self._folder / "copies" / new_id()
        async with self._line.lane(case) as lane:
            self._host.shortages.require_none()
            try:
                found = await self._judge(case, objects, folder, lane, reruns, record)
                if found.status == Status.ACCEPTED:
                    # Its packages can take longer to remove than its tests took to run.
                    self.trash.put(folder)
                return found
            except Exception as error:
                if not shortage_in(error):
                    raise
                case.copied.clear()
                case.is_put_off = True
                if case.decision.checks:
                    case.decision.status = Status.WAITING
                    del case.decision.checks[:]
                    self._store.post(record)
                raise
            finally:
                await self.trash.remove(folder)

    async def _judge(
        self, case: Case, objects: ObjectStore | None, folder: Path, lane: int, reruns: Reruns, record: Record
    ) -> Finding:
        host, copy = self._host, folder / "work"
        for name in ("report", "tools"):
            (folder / name).mkdir(parents=True)
        snapshot = await (
            copies.of_commit(host, case, objects, copy) if objects else copies.of_workspace(host, case, copy)
        )
        # Other tags or branches may give the same files another verdict.
        case.decision.digest = snapshot.digest_with(case.base.outline)
        case.copied.set()
        if not case.trial and (finding := await screening.objection(self._store.reader, case, objects, snapshot)):
            return finding
        # The output of a decision that is not stored goes with its copy.
        outputs = self.outputs_of(case) if case.outputs or case.decision.task_id else folder / "output"
        downloads = Cache(caches(host, case.row.scope, f"checks/{benches.downloads_name(case)}"), lane, self.trash)
        await downloads.open()
        setup = None
        try:
            repository, room = self._profiles.repository(case.profile), Room(downloads.path, folder / "tools")
            bench = await benches.make(host, case, repository, objects, folder, room, lane)
            setup = Setup(host, self._shelf, case, bench, objects)
            found = await running.run(self._store, host.shortages, case, bench, setup, outputs, reruns, record)
            if found.status == Status.ACCEPTED or case.is_excused(found):
                setup.keep()
            if _may_share_caches(case, found):
                await downloads.share()
            else:
                case.has_lost_downloads = await downloads.put_back() or await setup.lacks_downloads()
        except BaseException:
            await downloads.discard()
            raise
        finally:
            if setup:
                setup.close()
        return found


def _may_share_caches(case: Case, found: Finding) -> bool:
    """With no worktree, accepted work stays in the workspace, and so has a part in its later checks anyway."""
    if not case.base.commit:
        return found.status == Status.ACCEPTED
    return case.commit == case.users_commit and decisions.has_finished(case.decision, found)
