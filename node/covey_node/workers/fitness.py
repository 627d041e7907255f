"""What a worker's processes need besides their program: a sandbox that starts, a workspace, a setup that can run."""

import os
from collections.abc import AsyncIterator, Iterator

from covey.v1.probe_pb2 import Probe
from covey_node.workers.folders import Folders
from covey_node.workers.programs import MISSING, Place
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.surroundings import confinement, environment
from covey_node.workers.turn import ActiveTurn, TurnFailed

_ROLES_THAT_READ = ("planner", "researcher", "reviewer", "security_guard")


def place_of(turn: ActiveTurn) -> Place:
    return Place(turn.workspace, environment(turn), confinement(turn))


def works_on_code(worker: WorkerSettings) -> bool:
    return worker.role == "coder" or bool(worker.setup)


def absent_workspace(worker: WorkerSettings, folders: Folders) -> Probe | None:
    """A turn would make it, which is meant only in the node's home. Elsewhere that would hide a mistake."""
    folder = folders.path(worker.workspace)
    if os.path.isdir(folder) or folder.is_relative_to(folders.home.path):
        return None
    what = "is not a folder" if os.path.lexists(folder) else "does not exist"
    return Probe(result="fail", text=f"its workspace {folder} {what}")


async def faults(turn: ActiveTurn) -> AsyncIterator[Probe]:
    worker, place = turn.settings, place_of(turn)
    status, said = await place.run("/bin/sh", "-c", "test -w .")
    if status and said:
        raise TurnFailed("cannot_start", said.strip())
    if status and worker.role not in _ROLES_THAT_READ:
        yield Probe(result="fail", text=f"it cannot write in its workspace {turn.workspace}")
    if works_on_code(worker) and await place.lacks(["git"]):
        yield Probe(result="fail", text=f"git, which a task with --worktree needs, {MISSING}")
    missing, certain = await place.lacks_for(worker.setup)
    if missing:
        yield lacking("its setup", missing, certain)
    for fault in _paths_without_effect(turn):
        yield fault


def _paths_without_effect(turn: ActiveTurn) -> Iterator[Probe]:
    worker, host = turn.settings, turn.host
    hidden = host.catalog.node_settings().hidden if worker.hidden is None else worker.hidden
    for key, paths in (("readable", worker.readable), ("hidden", hidden)):
        for written in paths:
            is_for_a_shell = any(sign in written for sign in "$*?")
            # It is sound to hide what is not there yet.
            if (is_for_a_shell or key == "readable") and not os.path.exists(path := host.folders.path(written)):
                why = ": a path may begin with ~, but has no variables or patterns" * is_for_a_shell
                yield Probe(result="warn", text=f"`{key}` names {str(path)!r}, which does not exist{why}")


def lacking(what: str, missing: str, certain: bool) -> Probe:
    text = f"{what} needs {missing.removesuffix(',')}, which {MISSING}"
    return (
        Probe(result="fail", text=text)
        if certain
        else Probe(result="warn", text=f"{text}, unless it is installed first")
    )
