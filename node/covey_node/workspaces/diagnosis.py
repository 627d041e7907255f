"""Says what holds a command on this machine, what does not, and the step that would change that."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from covey.v1.probe_pb2 import Probe
from covey_node.workspaces import cgroups, levels
from covey_node.workspaces.limits import Limits, bubblewrap_takes_sizes, can_rank, counts_by_namespace
from covey_node.workspaces.sandbox import bubblewrap_fault

_DELEGATE = (
    "Give the node a cgroup: `Delegate=yes` in its unit, or `systemd-run --user --scope -p Delegate=yes covey serve`. "
    "In a container, set the container's own limits."
)
_INSTALL = "Install bubblewrap (`apt install bubblewrap`), and restart the node."
# The file that tells of each hindrance, what it then holds, and the step past it.
_HINDRANCES = (
    (
        "/proc/self/environ",
        b"KUBERNETES_SERVICE_HOST=",
        "Set `sandbox.enabled: true` in the chart. That gives the pod `hostUsers: false`, `procMount: Unmasked`, and "
        "unconfined seccomp and AppArmor profiles.",
    ),
    (
        "/.dockerenv",
        b"",
        "Run the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined`.",
    ),
    ("/run/.containerenv", b"", "Run the container with `--security-opt unmask=ALL --security-opt label=disable`."),
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        b"1",
        "Let AppArmor allow it: write `abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}` to "
        "/etc/apparmor.d/bwrap, run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`, and restart the node.",
    ),
)
_NAMESPACES = (
    "Let this account make user namespaces (`sysctl user.max_user_namespaces=15000`, and where it exists "
    "`kernel.unprivileged_userns_clone=1`; no `RestrictNamespaces` in its unit), and restart the node."
)


def of_sandbox() -> Probe:
    if not (fault := bubblewrap_fault()):
        return Probe(check="bubblewrap", result="ok", text="makes sandboxes here")
    abi, why_not = levels.tried_landlock()
    in_force = f"Landlock (ABI {abi}) is in force. It does not hold: {'; '.join(_not_held(abi))}." if abi else why_not
    if levels.level() in levels.UNSAFE:
        in_force += " So by default only the owner may use a worker that runs a process."
    return Probe(check="bubblewrap", result="warn", text=f"{fault} {in_force}", remedy=step_to_bubblewrap())


def step_to_bubblewrap() -> str:
    if sys.platform != "linux":
        return "Run the node on Linux."
    steps = [] if (bwrap := shutil.which("bwrap")) else [_INSTALL]
    for file, sign, step in _HINDRANCES:
        with contextlib.suppress(OSError):
            if sign in Path(file).read_bytes():
                return " ".join([*steps, step.format(bwrap=os.path.realpath(bwrap or "/usr/bin/bwrap"))])
    return steps[0] if steps else _NAMESPACES


def _not_held(abi: int) -> Iterator[str]:
    from covey_node.workspaces.landlock import ruleset

    if abi < ruleset.SCOPE_ABI:
        yield "signals and Unix sockets, so a turn can kill the node or call Docker (held from Linux 6.12)"
    if abi < ruleset.TCP_ABI:
        yield "loopback ports against a program that tries to get past (held from Linux 6.7)"
    if abi < ruleset.TRUNCATE_ABI:
        yield "the truncation of files (held from Linux 6.2)"
    yield "whether a file exists, and its size"
    yield "the names of the programs that run"
    yield "port numbers, which turns share with the machine"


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
        yield _limit("tmp", text, cgroups.MEMORY in parents, "Install bubblewrap 0.7 or later, not setuid.")


def _limit(what: str, text: str, holds: bool = True, remedy: str = "") -> Probe:
    return Probe(check=f"{what} limit", result="ok" if holds else "warn", text=text, remedy=remedy)
