"""Copies each candidate afresh and runs its profile there, one at a time."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from covey.errors import CoveyError
from covey.git import BRANCH_PREFIX
from covey.ids import new_id
from covey.shortage import Resource, raise_if_shortage, shortage_in
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task
from covey.words import CancelCause
from covey_node.checks import baselines, commands, decisions, histories, protection, seals, snapshots, toolchains
from covey_node.checks.caching import Cache
from covey_node.checks.commands import Bench
from covey_node.checks.decisions import Ending, Finding, Status
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import Profile
from covey_node.checks.snapshots import NotCheckable, Snapshot
from covey_node.shortages import Say
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.trees.reaching import provide
from covey_node.users.callers import OWNER
from covey_node.workers import networks
from covey_node.workers.folders import user_folder
from covey_node.workers.occupancy import Use, eviction_words
from covey_node.workers.reruns import MAX_FAIR_RUNS, Reruns
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.surroundings import caches, confine
from covey_node.workers.turn import Host, TurnFailed
from covey_node.workspaces import unseen
from covey_node.workspaces.toolchains import Room
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.sidecar import Record, Sidecar
from covey_node.worktrees.stores import ObjectStore
from covey_node.worktrees.survey import is_accounted_for
from covey_node.worktrees.touched import Touched
from covey_node.worktrees.transfers import Transfers

_EXCERPT_BYTES = 4000


class OutOfDate(Exception):
    """The workspace is no longer what its worker left."""


class Evicted(Exception):
    """The node's owner has stopped the check."""


@dataclass(eq=False, slots=True)
class Case:
    row: Row
    decision: Decision
    profile: Profile
    base: Base
    # Both are None for a branch that came from a peer.
    worker: WorkerSettings | None
    workspace: Path | None
    # The folder of the copy that the profile is about. A workspace is copied as that folder.
    within: PurePosixPath
    copied: asyncio.Event = field(default_factory=asyncio.Event)
    # A shortage has cut its try short.
    is_put_off: bool = False
    # While it is in line.
    use: Use | None = None


class Examiner:
    def __init__(self, store: Store, host: Host, profiles: Profiles, transfers: Transfers, kept: Checkouts) -> None:
        self._store, self._host, self._profiles = store, host, profiles
        self._transfers, self._checkouts = transfers, kept
        self._folder = host.folders.home.path / "checks"
        self.trash = host.folders.trash
        self._one_at_a_time = asyncio.Lock()
        self._line: list[Case] = []
        self.on_line_changed: list[Callable[[], None]] = []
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

    def uses(self) -> list[Use]:
        return [case.use for case in self._line if case.use]

    def outputs(self, decision_id: str) -> Path:
        return self._folder / "output" / decision_id

    async def remove_leftovers(self) -> None:
        """The copies of checks that a crash cut off."""
        for folder in self._leftovers:
            self.trash.put(folder)

    async def let_copy(self, workspace: Path) -> None:
        """A check that is about to copy a workspace goes ahead of the next turn there. One that queues does not."""
        for case in [case for at, case in enumerate(self._line) if case.is_put_off or not at]:
            if case.workspace == workspace:
                await case.copied.wait()

    async def examine(self, case: Case, record: Callable[[Tx], None], say: Say = lambda _: None) -> Finding:
        """`record` stores the decision as it stands, which is done before each command starts."""
        shortages, reruns = self._host.shortages, Reruns(self._host)
        try:
            fetch = partial(self._transfers.result_of, case.row, case.decision.commit)
            objects = await shortages.outlasted(fetch, say) if case.base.name else None
            async with self._in_line(case):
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
            seen = await snapshots.filter_for(self._read_only(worker, workspace))
            return (await snapshots.take(workspace, seen)).digest == seal.digest
        except NotCheckable:
            return False

    @contextlib.asynccontextmanager
    async def empty_bench(self, profile: Profile) -> AsyncIterator[Bench]:
        """As the owner's next check would get it, but with no candidate, and without waiting for others."""
        workers = self._host.catalog.worker_settings().values()
        worker = next((worker for worker in workers if worker.role in profile.roles), None)
        case = Case(Row(Task(), OWNER), Decision(), profile, Base(), worker, None, PurePosixPath())
        folder = self._folder / "copies" / new_id()
        try:
            for name in ("work", "report", "tools", "caches"):
                (folder / name).mkdir(parents=True)
            yield await self._bench(case, None, folder, Room(folder / "caches", folder / "tools"))
        finally:
            await self.trash.remove(folder)

    @contextlib.asynccontextmanager
    async def _in_line(self, case: Case) -> AsyncIterator[None]:
        task, stay = asyncio.current_task(), asyncio.timeout(None)

        def evict() -> asyncio.Task[object] | None:
            if case in self._line and not stay.expired():
                stay.reschedule(0)
            return task

        case.use = Use(case.row, self._host.clock.now(), True, evict)
        self._line.append(case)
        self._tell_of_line()
        try:
            async with stay:
                yield
        except TimeoutError:
            if stay.expired():
                raise Evicted from None
            raise
        finally:
            self._line.remove(case)
            case.copied.set()
            self._tell_of_line()

    def _tell_of_line(self) -> None:
        for listener in self.on_line_changed:
            listener()

    async def _try(
        self, case: Case, objects: ObjectStore | None, reruns: Reruns, record: Callable[[Tx], None]
    ) -> Finding:
        """While it waits out a shortage it has no copy, and other checks go ahead."""
        folder = self._folder / "copies" / new_id()
        async with self._one_at_a_time:
            self._host.shortages.require_none()
            try:
                return await self._judge(case, objects, folder, reruns, record)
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
        self, case: Case, objects: ObjectStore | None, folder: Path, reruns: Reruns, record: Callable[[Tx], None]
    ) -> Finding:
        for name in ("report", "tools"):
            (folder / name).mkdir(parents=True)
        copy = folder / "work"
        snapshot = await (self._copy_commit(case, objects, copy) if objects else self._copy_workspace(case, copy))
        # Other tags or branches may give the same files another verdict.
        case.decision.digest = snapshot.digest_with(case.base.outline)
        case.copied.set()
        await self._refuse_new_links_out(case, objects, snapshot)
        if finding := await self._protected(case, objects, snapshot) or self._unchanged(case):
            return finding
        downloads = Cache(caches(self._host, case.row.scope, f"checks/{case.profile.name}"), self.trash)
        await downloads.open()
        found = None
        try:
            bench = await self._bench(case, objects, folder, Room(downloads.path, folder / "tools"))
            found = await self._run(case, bench, reruns, record)
        finally:
            if found and found.status == Status.ACCEPTED:
                downloads.keep()
            else:
                await downloads.discard()
        return found

    def _read_only(self, worker: WorkerSettings | None, workspace: Path, *borrowed: Path) -> Touched:
        return Touched(workspace, confine(self._host, worker, writable=(), readable=(workspace, *borrowed)))

    async def _copy_workspace(self, case: Case, copy: Path) -> Snapshot:
        if not case.workspace:
            raise NotCheckable("its worker was removed")
        confinement = confine(self._host, case.worker, writable=(), readable=(case.workspace,))
        seen = await snapshots.filter_for(Touched(case.workspace, confinement))
        left = await snapshots.take(case.workspace, seen, copy)
        if left.digest != case.decision.workspace_digest:
            raise OutOfDate
        await histories.lend(case.workspace, partial(Touched, confinement=confinement), copy)
        return left

    async def _copy_commit(self, case: Case, objects: ObjectStore, copy: Path) -> Snapshot:
        """The commit is what the user gets, so that is what is judged, whatever has become of the checkout."""
        try:
            await objects.require_whole(case.base, case.decision.commit)
        except CoveyError as error:
            raise_if_shortage(error)
            raise NotCheckable(error.message) from None
        branch, outline = BRANCH_PREFIX + case.base.name, objects.outline(case.base)
        await objects.check_out(case.decision.commit, copy, branch, "covey", case.base.habits, outline)
        snapshot = await snapshots.take(copy, lambda path, _: path.rpartition("/")[2] != ".git")
        if not case.workspace:
            return snapshot
        return await _with_env_files(snapshot, self._read_only(case.worker, case.workspace, objects.path), copy)

    async def _refuse_new_links_out(self, case: Case, objects: ObjectStore | None, snapshot: Snapshot) -> None:
        """The user's own links are as they want them. Through one of the worker's, other files would be judged."""
        if not snapshot.links_out:
            return
        if objects:
            changes = await protection.between_commits(objects, case.base.commit, case.decision.commit)
        else:
            before = baselines.of_task(self._store.reader, case.row) or {}
            changes = list(protection.between_snapshots(before, snapshot.files))
        for path, _ in changes:
            if how := snapshot.links_out.get(path):
                raise NotCheckable(f"the link {path!r} {how}")

    async def _protected(self, case: Case, objects: ObjectStore | None, snapshot: Snapshot) -> Finding | None:
        if not (patterns := case.profile.protected):
            return None
        if objects:
            from_the_top = await protection.between_commits(objects, case.base.commit, case.decision.commit)
            changes = [(os.path.relpath(f"/{path}", f"/{case.within}"), how) for path, how in from_the_top]
        elif (baseline := baselines.of_task(self._store.reader, case.row)) is None:
            raise NotCheckable("its protected paths could not be read before the task began")
        elif inherited := self._inherited(case, snapshot):
            return inherited
        else:
            changes = list(protection.between_snapshots(baseline, snapshot.files))
        objection = protection.objection_to(patterns, changes)
        return Finding(Status.REJECTED, objection.code, objection.reason) if objection else None

    def _inherited(self, case: Case, snapshot: Snapshot) -> Finding | None:
        """Sent back, the worker might undo a change that the user means to keep."""
        assert case.workspace
        db, row = self._store.reader, case.row
        if baselines.is_tampering_unknown(db, case.workspace, case.profile):
            reason = "the record of earlier changes to protected files is damaged; see the owner's `covey doctor`"
            return Finding(Status.BLOCKED, "protected_path", reason)
        for path, by in baselines.tampering_in(db, case.workspace, case.profile, snapshot.files).items():
            if (by.scope, by.task_id) != (row.scope, row.task.task_id):
                who = f"the task {by.task_id}" if by.scope == row.scope else "another task"
                reason = f"{who} touched the protected {path!r}. Put it back or, to keep it, commit or edit it"
                return Finding(Status.BLOCKED, "protected_path", reason)
        return None

    def _unchanged(self, case: Case) -> Finding | None:
        if earlier := decisions.earlier_rejection(self._store.reader, case.row.scope, case.decision):
            reason = f"these same files were rejected before, and are not checked again: {earlier.reason}"
            return Finding(Status.REJECTED, "unchanged", reason)
        return None

    async def _bench(self, case: Case, objects: ObjectStore | None, folder: Path, room: Room) -> Bench:
        profile, folders = case.profile, self._host.folders
        own_cache = self._folder / "caches" / user_folder(case.row.scope) / profile.name
        if profile.cache and case.row.scope == OWNER:
            (cache := folders.path(profile.cache)).mkdir(parents=True, exist_ok=True)
        else:
            cache = provide(own_cache)
        named = self._profiles.repository(profile)
        top = named.parents[len(case.within.parts) - 1] if named and case.within.parts else named
        originals = [*filter(None, [top]), *([Path(case.base.path)] * case.base.deliver)]
        if case.workspace and not objects:
            originals.append(case.workspace)
        tools = await asyncio.to_thread(toolchains.find, profile, originals, case.within)
        # Of the user's own repository it sees only what it borrows. The copy's history is in one of these.
        history = objects.path if objects else case.workspace
        readable = (*filter(None, [history]), *map(folders.path, profile.readable))
        writable = (folder / "work", folder / "report", cache, room.caches, room.session)
        script = "\n".join([profile.setup, *profile.commands.values()])
        network = networks.of_check(self._host, case.worker, profile.env, script, partial(_note, case.decision))
        confinement = confine(
            self._host,
            case.worker,
            writable=writable,
            readable=readable,
            programs=tools.needed,
            env=tools.env,
            network=network,
        )
        if confinement:
            projects = dict.fromkeys(path / below for path in originals for below in (PurePosixPath(), case.within))
            sources = (
                path / "src" for path in projects if (path / "pyproject.toml").exists() or (path / "setup.py").exists()
            )
            hidden = (*confinement.hidden, *sources, *tools.original_code)
            confinement = replace(confinement, hidden=hidden, offers=(*confinement.offers, tools.borrowed))
        report_file = folder / "report" / ("report.json" if profile.report == "vitest-json" else "report.xml")
        copy = folder / "work"
        limits = self._host.catalog.limits(case.row.task.worker, case.worker)
        return Bench(
            profile, copy, report_file, cache, confinement, tools.import_roots, room, copy / case.within, limits
        )

    async def _run(self, case: Case, bench: Bench, reruns: Reruns, record: Callable[[Tx], None]) -> Finding:
        decision, profile = case.decision, case.profile
        steps = ({"setup": profile.setup} if profile.setup else {}) | profile.commands
        checks = [decision.checks.add(name=name, ending=Ending.NOT_RUN) for name in steps]
        self.outputs(decision.id).mkdir(parents=True, exist_ok=True)
        for check, command in zip(checks, steps.values(), strict=True):
            if check is not checks[0] and self._is_full():
                return _filled_the_disk(reruns)
            self._host.shortages.require_none()
            decision.status, check.ending = Status.RUNNING, Ending.RUNNING
            await self._store.write_until_stored(record)
            is_setup = check.name not in profile.commands
            report = profile.report if isinstance(profile.command, str) and not is_setup else None
            output_file = self.outputs(decision.id) / check.name
            bench.limits.met = ""
            try:
                objection = await commands.run(bench, command, check, output_file, report)
            except OSError:
                if not self._is_full(Resource.DISK):
                    raise
                check.ending = Ending.FAILED
                return _filled_the_disk(reruns)
            if objection:
                if not bench.limits.met:
                    reruns.doubt(await asyncio.to_thread(commands.lack_named_in, output_file))
                excerpt = _end_of(output_file)
                if cause := bench.limits.cause(f"{excerpt} {objection.reason}"):
                    objection = replace(objection, reason=f"{objection.reason}, and {cause}")
                advice = unseen.advice(excerpt, bench.confinement, _whose_settings(case))
                if is_setup:
                    return Finding(
                        Status.BLOCKED, "setup_failed", f"the profile's {objection.reason}: {excerpt[-600:]}{advice}"
                    )
                if program := commands.missing_program(command, check, excerpt):
                    reason = f"the check could not run: {program} was not found. See `setup`, `env` and `readable`"
                    return Finding(Status.BLOCKED, "check_cannot_run", reason)
                return Finding(Status.REJECTED, objection.code, objection.reason + advice, objection.explain(excerpt))
        return Finding(Status.ACCEPTED)

    def _is_full(self, *suspects: Resource) -> bool:
        return not {Resource.DISK, Resource.INODES}.isdisjoint(self._host.shortages.look(*suspects))


async def _with_env_files(snapshot: Snapshot, checkout: Touched, copy: Path) -> Snapshot:
    """Only those of the worker's `setup`. With one that the worker wrote, the branch could pass here alone."""
    record = Sidecar(checkout.path).load() or Record()
    is_the_setups = partial(is_accounted_for, checkout.path, record)
    extra = {path for path in record.stamps.keys() - snapshot.files.keys() if snapshots.is_env_file(path)}
    if not (extra := set(filter(is_the_setups, extra))):
        return snapshot
    folders = {str(folder) for path in extra for folder in Path(path).parents}
    if folders & snapshot.files.keys():
        raise NotCheckable("an ignored .env file lies where the commit has no folder")
    seen = await snapshots.filter_for(checkout)
    added = await snapshots.take(
        checkout.path, lambda path, is_folder: path in (folders if is_folder else extra) and seen(path, is_folder), copy
    )
    if not all(map(is_the_setups, added.files)):
        raise OutOfDate
    return Snapshot({**snapshot.files, **added.files}, snapshot.links_out)


def _note(decision: Decision, notice: str) -> None:
    if notice not in decision.notices:
        decision.notices.append(notice)


def _whose_settings(case: Case) -> str:
    return f"the profile {case.profile.name}" + (f" or the worker {case.row.task.worker}" if case.worker else "")


def _filled_the_disk(reruns: Reruns) -> Finding:
    """For a run that could not go on."""
    reruns.doubt()
    return Finding(Status.REJECTED, "disk_filled", f"its commands filled the disk in each of {MAX_FAIR_RUNS} runs")


def _end_of(file: Path) -> str:
    with file.open("rb") as output:
        output.seek(max(os.fstat(output.fileno()).st_size - _EXCERPT_BYTES, 0))
        return output.read().decode(errors="replace").strip()
