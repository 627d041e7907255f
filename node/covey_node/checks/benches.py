"""The sandbox, the caches and the toolchains that a case's commands get."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from covey.v1.check_pb2 import Decision
from covey_node.checks import toolchains
from covey_node.checks.cases import Case
from covey_node.checks.commands import Bench
from covey_node.checks.settings import Profile
from covey_node.trees.reaching import provide
from covey_node.users.callers import OWNER
from covey_node.workers import networks
from covey_node.workers.folders import user_folder
from covey_node.workers.surroundings import confine
from covey_node.workers.turn import Host
from covey_node.workspaces.toolchains import Room
from covey_node.worktrees.stores import ObjectStore

# It names no path, variable or address.
_SILENT = Profile.model_construct(name="", command=())


def named_cache(case: Case) -> str:
    return case.profile.cache if case.row.scope == OWNER and not case.decision.declared else ""


def caches_of(case: Case) -> tuple[str, str]:
    """The same for the cases that use the same caches. No repository shares those of another, or of the node's own."""
    if not case.decision.declared:
        return case.row.scope, case.profile.name
    source = hashlib.sha256(f"{case.base.node}\n{case.base.path}".encode()).hexdigest()[:12]
    return case.row.scope, f"{case.profile.name}+{source}"


def cache_name(case: Case, lane: int) -> str:
    """Checks that run side by side share no cache, or one that is rejected could have made the other pass."""
    return caches_of(case)[1] + (f".{lane}" if lane else "")


def downloads_name(case: Case) -> str:
    """Of its toolchains' caches. A profile may cover many repositories and workspaces, and they share none."""
    source = (case.base.node, case.base.path) if case.base.commit else case.workspace
    return f"{case.profile.name}+{hashlib.sha256(ascii((case.decision.declared, source)).encode()).hexdigest()[:12]}"


async def make(
    host: Host, case: Case, repository: Path | None, objects: ObjectStore | None, folder: Path, room: Room, lane: int
) -> Bench:
    """`repository` is the one that the profile names."""
    profile, folders = case.profile, host.folders
    if named_cache(case):
        (cache := folders.path(profile.cache)).mkdir(parents=True, exist_ok=True)
    else:
        cache = provide(folders.home.path / "checks/caches" / user_folder(case.row.scope) / cache_name(case, lane))
    top = repository.parents[len(case.within.parts) - 1] if repository and case.within.parts else repository
    originals = [*filter(None, [top]), *([Path(case.base.path)] * case.base.deliver)]
    if case.workspace and not objects:
        originals.append(case.workspace)
    # Only what the node's owner wrote can open a way out of the sandbox.
    trusted = _SILENT if case.decision.declared else profile
    unlent = await _of_the_repository(case, objects, originals) if case.decision.declared else ()
    tools = await asyncio.to_thread(toolchains.find, trusted, originals, case.within, unlent)
    # Of the user's own repository it sees only what it borrows. The copy's history is in one of these.
    history = objects.path if objects else case.workspace
    readable = (*filter(None, [history]), *map(folders.path, trusted.readable))
    writable = (folder / "work", folder / "report", cache, room.caches, room.session)
    script = "\n".join([trusted.setup, *trusted.commands.values()])
    network = networks.of_check(host, case.worker, trusted.env, script, partial(_note, case.decision))
    confinement = confine(
        host,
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
    limits = host.catalog.limits(case.row.task.worker, case.worker)
    start = copy / case.within
    return Bench(profile, copy, report_file, cache, confinement, tools.import_roots, room, start, limits, case.roll)


async def _of_the_repository(case: Case, objects: ObjectStore | None, originals: Sequence[Path]) -> list[str]:
    """Those of the original's toolchains that a commit could have put there, and made to lead anywhere."""
    if not (objects and originals):
        return []
    tracked = await objects.run("ls-tree", "--name-only", case.base.commit, "--", *toolchains.LENT)
    return [*tracked.split(), *(name for name in toolchains.LENT for top in originals if (top / name).is_symlink())]


def _note(decision: Decision, notice: str) -> None:
    if notice not in decision.notices:
        decision.notices.append(notice)
