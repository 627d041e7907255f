"""Gives a command a control group of its own, below the node's, where the node is allowed that."""

import contextlib
import errno
import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

MEMORY, PIDS = "memory", "pids"

_NAME = re.compile(r"covey-(\d+)-\d+")
_numbers = itertools.count()
# The kernel may call a group busy for a moment after its last process has gone.
_busy: list[str] = []


@dataclass(frozen=True, slots=True)
class Parent:
    """The node's own group, in the hierarchy that has a controller."""

    path: str
    version: int


class Group:
    """One command's limits: bytes of `MEMORY`, and a number of `PIDS`."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        name = f"covey-{os.getpid()}-{next(_numbers)}"
        self._limits = limits
        self._folders = {controller: f"{parent.path}/{name}" for controller, parent in parents().items()}
        # A process joins by writing 0 there. Moving another, or all threads in v1, waits 10 ms for a kernel lock.
        self.doors = list(
            {
                f"{folder}/{'tasks' if parents()[controller].version == 1 else 'cgroup.procs'}"
                for controller, folder in self._folders.items()
            }
        )
        try:
            for folder in set(self._folders.values()):
                os.mkdir(folder)
            for controller in self._folders:
                self._set(controller)
        except OSError:
            self.remove()
            raise

    def holds(self, controller: str) -> bool:
        return controller in self._folders

    def met(self, controller: str) -> bool:
        """Whether a process was killed or refused for this group's limit, and not for the machine's."""
        if not (folder := self._folders.get(controller)):
            return False
        if controller == PIDS:
            peak = f"{folder}/pids.peak"  # Older kernels have none.
            return _count(f"{folder}/pids.events", "max") > 0 and (
                not os.path.exists(peak) or _count(peak) >= self._limits[PIDS]
            )
        if parents()[MEMORY].version == 2:
            return all(_count(f"{folder}/memory.events", event) for event in ("oom_kill", "oom"))
        return _count(f"{folder}/memory.oom_control", "oom_kill") > 0 and (
            _count(f"{folder}/memory.max_usage_in_bytes") >= self._limits[MEMORY] * 0.9
        )

    def remove(self) -> None:
        _busy[:] = [folder for folder in {*_busy, *self._folders.values()} if not _removed(folder)]

    def _set(self, controller: str) -> None:
        folder, limit = self._folders[controller], self._limits[controller]
        if controller == PIDS:
            _write(f"{folder}/pids.max", limit)
            return
        is_v1 = parents()[MEMORY].version == 1
        _write(f"{folder}/memory.{'limit_in_bytes' if is_v1 else 'max'}", limit)
        # Else it would go on into swap. A kernel that does not count swap has no such file.
        with contextlib.suppress(FileNotFoundError):
            _write(f"{folder}/memory.{'memsw.limit_in_bytes' if is_v1 else 'swap.max'}", limit if is_v1 else 0)


@contextlib.contextmanager
def if_allowed() -> Iterator[None]:
    """A shortage is raised. ENOSPC and EAGAIN are none here: they are how a group refuses to have more below it."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise


@functools.cache
def parents() -> Mapping[str, Parent]:
    """By controller, where this process may make groups. What a killed node left there is removed."""
    found = {}
    for controller, parent in _own_groups().items():
        with if_allowed():
            if parent.version == 2:
                _hand_down(parent.path, controller)
            os.mkdir(trial := f"{parent.path}/covey-{os.getpid()}-{next(_numbers)}")
            os.rmdir(trial)
            found[controller] = parent
            for name in filter(None, map(_NAME.fullmatch, os.listdir(parent.path))):
                if name[1] == str(os.getpid()) or not os.path.exists(f"/proc/{name[1]}"):
                    _removed(f"{parent.path}/{name[0]}")
    return found


@functools.cache
def memory_bytes() -> int:
    """What the machine has, or the least that the node's container or service may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if own := _own_groups().get(MEMORY):
        for folder in (Path(own.path), *Path(own.path).parents):
            with if_allowed(), contextlib.suppress(ValueError):
                limits.append(_count(f"{folder}/memory.{'limit_in_bytes' if own.version == 1 else 'max'}"))
    return min(limits)


@functools.cache
def _own_groups() -> Mapping[str, Parent]:
    with if_allowed():
        return groups_in(*(os.fsdecode(Path("/proc/self", name).read_bytes()) for name in ("cgroup", "mountinfo")))
    return {}


def groups_in(memberships: str, mounts: str) -> dict[str, Parent]:
    """Reads a process's `cgroup` and `mountinfo`. A controller that v1 has is not to be had in v2."""
    rows = (line.split(":", 2) for line in memberships.splitlines())
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    found = {}
    for controller, line in itertools.product((MEMORY, PIDS), mounts.splitlines()):
        _, _, _, root, place, *_, kind, _, options = line.split(" ")
        is_v1 = controller in paths
        fits = kind == "cgroup" and controller in options.split(",") if is_v1 else kind == "cgroup2"
        own = Path(paths.get(controller if is_v1 else "", ""))
        if fits and own.is_relative_to(root) and ".." not in own.parts:
            found[controller] = Parent(str(place / own.relative_to(root)), 1 if is_v1 else 2)
    return found


def _hand_down(folder: str, controller: str) -> None:
    """In v2 a group that hands a controller down has no processes, so the node moves into a leaf of it.

    A group with any process but the node and its children, such as a terminal's, is not the node's to rearrange.
    """
    if controller in Path(folder, "cgroup.subtree_control").read_text().split():
        return
    if controller not in Path(folder, "cgroup.controllers").read_text().split():
        raise PermissionError
    members = Path(folder, "cgroup.procs").read_text().split()
    if _is_systemds(folder) or not all(map(_is_the_nodes, members)):
        raise PermissionError
    Path(folder, "covey-node").mkdir(exist_ok=True)
    for pid in members:
        with contextlib.suppress(ProcessLookupError):
            _write(f"{folder}/covey-node/cgroup.procs", pid)
    _write(f"{folder}/cgroup.subtree_control", f"+{controller}")


def _is_systemds(folder: str) -> bool:
    """A service that has no `Delegate=` could no longer be reloaded. Before 251, systemd only changed the owner."""
    if not folder.endswith(".service") or any(name.endswith(".delegate") for name in os.listxattr(folder)):
        return False
    return "/user@" in folder or not os.stat(folder).st_uid


def _is_the_nodes(pid: str) -> bool:
    try:
        parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
    except (FileNotFoundError, ProcessLookupError):
        return pid != "0"  # It has ended, unless it is of another PID namespace.
    # The last is a container's init.
    return os.getpid() in (int(pid), int(parent)) or int(pid) == os.getppid() == 1


def _write(file: str, value: int | str) -> None:
    fd = os.open(file, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def _count(file: str, key: str = "") -> int:
    with open(file, "rb", buffering=0) as opened:
        words = opened.read(4096).decode().split()
    return int(words[words.index(key) + 1 if key else 0])


def _removed(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
