"""Makes the fresh copy in which a case's commands run."""

from functools import partial
from pathlib import Path

from covey.errors import CoveyError
from covey.git import BRANCH_PREFIX
from covey.shortage import raise_if_shortage
from covey_node.checks import histories, snapshots
from covey_node.checks.cases import Case
from covey_node.checks.snapshots import NotCheckable, Snapshot
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.surroundings import confine
from covey_node.workers.turn import Host
from covey_node.worktrees.sidecar import Record, Sidecar
from covey_node.worktrees.stores import ObjectStore
from covey_node.worktrees.survey import is_accounted_for
from covey_node.worktrees.touched import Touched


class OutOfDate(Exception):
    """The workspace is no longer what its worker left."""


def read_only(host: Host, worker: WorkerSettings | None, workspace: Path, *borrowed: Path) -> Touched:
    return Touched(workspace, confine(host, worker, writable=(), readable=(workspace, *borrowed)))


async def of_workspace(host: Host, case: Case, copy: Path) -> Snapshot:
    if not case.workspace:
        raise NotCheckable("its worker was removed")
    confinement = confine(host, case.worker, writable=(), readable=(case.workspace,))
    seen = await snapshots.filter_for(Touched(case.workspace, confinement))
    left = await snapshots.take(case.workspace, seen, copy)
    if left.digest != case.decision.workspace_digest:
        raise OutOfDate
    await histories.lend(case.workspace, partial(Touched, confinement=confinement), copy)
    return left


async def of_commit(host: Host, case: Case, objects: ObjectStore, copy: Path) -> Snapshot:
    """The commit is what the user gets, so that is what is judged, whatever has become of the checkout."""
    try:
        await objects.require_whole(case.base, case.commit)
    except CoveyError as error:
        raise_if_shortage(error)
        raise NotCheckable(error.message) from None
    branch, outline = BRANCH_PREFIX + (case.base.name or "trial"), objects.outline(case.base)
    await objects.check_out(case.commit, copy, branch, "covey", case.base.habits, outline)
    snapshot = await snapshots.take(copy, lambda path, _: path.rpartition("/")[2] != ".git")
    if not case.workspace:
        return snapshot
    return await _with_env_files(snapshot, read_only(host, case.worker, case.workspace, objects.path), copy)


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
