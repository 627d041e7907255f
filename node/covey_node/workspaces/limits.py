"""Bounds the memory and the processes of a command, and says which bound it has met."""

import contextlib
import functools
import os
import re
import resource
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.limits import MIB
from covey.shortage import Resource, named_in
from covey_node.workspaces import cgroups
from covey_node.workspaces.cgroups import MEMORY, PIDS

DEFAULT_PIDS = 4096

# How programs end when an allocation is refused. The numbers are those of SIGABRT and SIGSEGV.
_REFUSED_MEMORY = re.compile(r"memory (?:alloc|exhaust)|OutOfMemory|bad_alloc|alloc\w* fail|ENOMEM|status 13[49]", re.I)
_SEARCHED_CHARS = 4000
_OOM_RANK = "/proc/self/oom_score_adj"
_JOIN = 'while [ "$1" != -- ]; do echo "$2" >"$1" || exit 125; shift 2; done; shift; exec "$@"'


@dataclass(slots=True)
class Limits:
    """For each command that is run under them. None is the default."""

    max_memory_mib: int | None = None
    max_pids: int | None = None
    max_tmp_mib: int | None = None
    # The table of covey.toml that can change them.
    section: str = "node"
    # What the kernel has counted against one of them.
    met: str = ""
    # Those that have held a command with no such count.
    uncounted: frozenset[Resource] = frozenset()

    @property
    def memory_mib(self) -> int:
        return self.max_memory_mib or cgroups.memory_bytes() * 3 // 4 // MIB

    @property
    def pids(self) -> int:
        return self.max_pids or DEFAULT_PIDS

    @property
    def tmp_mib(self) -> int:
        return self.max_tmp_mib or self.memory_mib // 2

    def words_for(self, lacking: Resource) -> str:
        amount, key = {
            Resource.MEMORY: (f"{self.memory_mib:,} MiB of memory", "max_memory_mib"),
            Resource.PROCESSES: (f"{self.pids:,} processes and threads", "max_pids"),
            Resource.DISK: (f"{self.tmp_mib:,} MiB in /tmp or in /dev/shm", "max_tmp_mib"),
        }[lacking]
        return f"its limit of {amount} (`{self.section}.{key}`)"

    def explain(self, reason: str, output: str = "") -> str:
        return f"{cause}: {reason}" if (cause := self.cause(f"{output} {reason}")) else reason

    def cause(self, last_words: str) -> str:
        """Of a failure: the limit that the kernel has counted, or one that its words point to."""
        if self.met:
            return self.met
        said = last_words[-_SEARCHED_CHARS:]
        lacking = named_in(said) or (Resource.MEMORY if _REFUSED_MEMORY.search(said) else None)
        return f"it may have met {self.words_for(lacking)}" if lacking in self.uncounted else ""


class Hold:
    """Limits as they are put on one command: by a cgroup, or else by rlimits."""

    def __init__(self, limits: Limits, *, in_bubblewrap: bool) -> None:
        self._limits, self._group, self.in_bubblewrap = limits, None, in_bubblewrap
        # What its first process writes, and where, before it becomes the command.
        self.writes: list[tuple[str, str]] = []
        self.rlimits: list[tuple[int, int]] = []
        if sys.platform != "linux":
            return
        # When the machine runs out of memory, the kernel kills these ahead of the node.
        self.writes += [(_OOM_RANK, "1000")] * can_rank()
        with cgroups.if_allowed():
            self._group = cgroups.Group({MEMORY: limits.memory_mib * MIB, PIDS: limits.pids})
            self.writes += [(door, "0") for door in self._group.doors]
        # Only on request, since sanitizers and some runtimes map far more than they use. RLIMIT_AS would
        # also count what Node, Go and the JVM merely reserve.
        if limits.max_memory_mib and not self._holds(MEMORY):
            self._limit(Resource.MEMORY, resource.RLIMIT_DATA, limits.max_memory_mib * MIB)
        # The kernel exempts root, but not the root of a user namespace.
        if not self._holds(PIDS):
            others = 0 if in_bubblewrap and counts_by_namespace() else _threads_of_the_machine()
            self._limit(Resource.PROCESSES, resource.RLIMIT_NPROC, others + limits.pids)
        if in_bubblewrap:
            limits.uncounted |= {Resource.DISK}

    def launcher(self) -> list[str]:
        """Words that go ahead of a program, to make `writes` for it."""
        return ["/bin/sh", "-c", _JOIN, "sh", *(word for write in self.writes for word in write), "--"]

    def mounts(self, options: Sequence[str]) -> list[str]:
        """bubblewrap's options, with a size for each tmpfs. That of /dev takes none, so it is made read-only."""
        tmpfs = ["--size", str(self._limits.tmp_mib * MIB), "--tmpfs"] if bubblewrap_takes_sizes() else ["--tmpfs"]
        bounded: list[str] = []
        for word in options:
            bounded += tmpfs if word == "--tmpfs" else [word]
            if bounded[-2:] == ["--dev", "/dev"]:
                bounded += ["--perms", "1777", *tmpfs, "/dev/shm"]
        return [*bounded, "--remount-ro", "/dev"]

    def limit(self, pid: int) -> None:
        for kind, value in self.rlimits:
            resource.prlimit(pid, kind, (value, value))

    def release(self) -> None:
        """Once all its processes are gone. From then on, its limits say what it has met."""
        if not self._group:
            return
        with contextlib.suppress(OSError, ValueError, MemoryError):
            if self._group.met(MEMORY):
                self._limits.met = f"a process was killed at {self._limits.words_for(Resource.MEMORY)}"
            elif self._group.met(PIDS):
                self._limits.met = f"a process could not start at {self._limits.words_for(Resource.PROCESSES)}"
        self._group.remove()
        self._group = None

    def _holds(self, controller: str) -> bool:
        return bool(self._group and self._group.holds(controller))

    def _limit(self, what: Resource, kind: int, value: int) -> None:
        soft, _ = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY or value < soft:
            self.rlimits.append((kind, value))
            self._limits.uncounted |= {what}


@functools.cache
def can_rank() -> bool:
    with cgroups.if_allowed():
        os.close(os.open(_OOM_RANK, os.O_WRONLY))
        return True
    return False


@functools.cache
def bubblewrap_takes_sizes() -> bool:
    """Since 0.7, unless it is installed setuid."""
    program = shutil.which("bwrap") or "bwrap"
    knows_how = b"--size" in subprocess.run([program, "--help"], capture_output=True).stdout
    return knows_how and not os.stat(program).st_mode & stat.S_ISUID


def counts_by_namespace() -> bool:
    """Since Linux 5.14, RLIMIT_NPROC in a user namespace counts only the processes in it."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)


def _threads_of_the_machine() -> int:
    """RLIMIT_NPROC counts all of the account's, also in other containers. They are no more than this."""
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
