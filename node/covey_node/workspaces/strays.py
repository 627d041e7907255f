"""Finds and kills the processes that an earlier run of the node left behind."""

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from covey_node.trees.reaching import real_path
from covey_node.workspaces.processes import MARKER

# Only the end of its path, since the earlier run may have been of another installation.
_KEEPER = "/covey_node/workspaces/keeper.py"
_CHECK_INTERVAL_S = 0.005


def kill_strays(marker_dir: Path) -> int:
    """Kills what an earlier node left running for sessions below `marker_dir`; returns how many."""
    root = os.path.realpath(marker_dir)
    myself = psutil.Process()
    spared = {myself.pid, *(parent.pid for parent in myself.parents())}
    strays: dict[int, psutil.Process] = {}
    # All are frozen before any is killed, or a child with no marker could slip away as an orphan.
    while found := [
        process
        for process in psutil.process_iter()
        if process.pid not in spared and process.pid not in strays and _freeze_stray(process, root, strays)
    ]:
        strays.update((process.pid, process) for process in found)
    for process in strays.values():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for process in strays.values():
        # These are not the node's children, and an unreaped one must count as gone.
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_CHECK_INTERVAL_S)
    return len(strays)


def _freeze_stray(process: psutil.Process, root: str, strays: Mapping[int, psutil.Process]) -> bool:
    try:
        if process.ppid() not in strays:
            is_keeper = any(word.endswith(_KEEPER) for word in process.cmdline())
            marker = process.cwd() if is_keeper else process.environ().get(MARKER, "")
            if not (os.path.isabs(marker) and real_path(Path(marker)).is_relative_to(root)):
                return False
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        process.suspend()
    except (psutil.Error, OSError):
        return False
    return True
