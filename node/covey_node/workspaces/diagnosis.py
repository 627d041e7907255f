"""Says what holds a command on this machine, what does not, and the step that would change that."""

import os
import sys
from collections.abc import Iterator

from covey.v1.probe_pb2 import Probe
from covey_node.workspaces import cgroups
from covey_node.workspaces.limits import Limits, bubblewrap_takes_sizes, can_rank, counts_by_namespace
from covey_node.workspaces.sandbox import bubblewrap_fault

_DELEGATE = (
    "Give the node a cgroup: `Delegate=yes` in its unit, or `systemd-run --user --scope -p Delegate=yes covey serve`. "
    "In a container, set the container's own limits."
)


def of_limits(limits: Limits) -> Iterator[Probe]:
    """Only the node itself can tell, and may move into a cgroup of its own to do so."""
    if sys.platform != "linux":
        yield Probe(check="limits", result="warn", text="none hold on a command's memory or processes: they need Linux")
        return
    parents, in_bubblewrap = cgroups.parents(), not bubblewrap_fault()
    if parent := parents.get(cgroups.MEMORY):
        memory = f"{limits.memory_mib:,} MiB for each command, by cgroup v{parent.version}"
    else:
        memory = "no cgroup, so a `max_memory_mib` holds only where it is set, and for each process alone"
    if can_rank():
        memory += ". Commands are killed ahead of the node"
    yield _limit("memory", memory, holds=bool(parent) or can_rank(), remedy="" if parent else _DELEGATE)

    processes = f"{limits.pids:,} for each command"
    if parent := parents.get(cgroups.PIDS):
        yield _limit("processes", f"{processes}, by cgroup v{parent.version}")
    elif not os.getuid():
        yield _limit("processes", "none: there is no cgroup, and RLIMIT_NPROC exempts root", False, _DELEGATE)
    elif in_bubblewrap and counts_by_namespace():
        yield _limit("processes", f"{processes} in a sandbox, by RLIMIT_NPROC")
    else:
        text = f"{limits.pids:,} more than the machine has when a command starts, by RLIMIT_NPROC, which commands share"
        yield _limit("processes", text, remedy=_DELEGATE)

    if in_bubblewrap and bubblewrap_takes_sizes():
        yield _limit("tmp", f"{limits.tmp_mib:,} MiB in a sandbox's /tmp, and as much in its /dev/shm")
    elif in_bubblewrap:
        text = "only the kernel's, half of the machine's memory: this bubblewrap cannot set a size"
        yield _limit("tmp", text, cgroups.MEMORY in parents, "Install bubblewrap 0.7 or later.")


def _limit(what: str, text: str, holds: bool = True, remedy: str = "") -> Probe:
    return Probe(check=f"{what} limit", result="ok" if holds else "warn", text=text, remedy=remedy)
