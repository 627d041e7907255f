"""Decides what a confined turn sees of the file system, and says it in bubblewrap's options."""

import contextlib
import enum
import errno
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from covey.shortage import Resource, Shortage, blamed_in, raise_if_shortage
from covey_node.workspaces.linux import has_pidfds
from covey_node.workspaces.network.rules import SEALED, Network

DEFAULT_HIDDEN: tuple[str, ...] = (
    "~/.ssh",
    "~/.gnupg",
    "~/.password-store",
    "~/.local/share/keyrings",
    "~/.aws",
    "~/.azure",
    "~/.config/gcloud",
    "~/.kube",
    "~/.docker",
    "~/.vault-token",
    "~/.netrc",
    "~/.pgpass",
    "~/.git-credentials",
    "~/.config/git/credentials",
    "~/.config/gh",
    "~/.pypirc",
    "~/.covey",
    "~/.claude",
    "~/.claude.json",
    "~/.codex",
    "~/.gemini",
    "~/.local/share/opencode/auth.json",
    # A read-only mount does not stop a connection to a socket, and these run commands for their callers.
    "/run/user",
    "/run/dbus",
    "/run/systemd/private",
    "/run/containerd",
    "/run/podman",
    "/run/docker.sock",
    "/var/run/docker.sock",
)

# A killed node takes the whole tree along only with both of the first two.
_ISOLATION = ("--unshare-pid", "--die-with-parent", "--unshare-ipc", "--new-session", "--cap-drop", "ALL")
_ANOTHER_ACCOUNT = ("--unshare-user", "--uid", "65534", "--gid", "65534")
_PROBE_TIMEOUT_S = 30


@dataclass(frozen=True)
class Confinement:
    """The exceptions to a read-only file system. The deepest path decides; at a tie, `hidden` does."""

    writable: tuple[Path, ...]
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    # Files that are seen with the content of another, unless they are hidden.
    replaced: Mapping[Path, Path] = field(default_factory=dict)
    # Root without capabilities cannot make a sandbox inside this one, as any other account can.
    not_root: bool = False
    # None for the machine's own.
    network: Network | None = SEALED


class Sight(enum.Enum):
    """How a path, and all below it that has no entry of its own, looks from inside."""

    READABLE = enum.auto()
    WRITABLE = enum.auto()
    HIDDEN = enum.auto()
    REPLACED = enum.auto()
    PRIVATE = enum.auto()
    PROC = enum.auto()
    DEV = enum.auto()


_SHOWN = (Sight.READABLE, Sight.WRITABLE)


class View:
    """The mounts that give a confinement its effect, for the file system as it is now.

    `places` is the decision: real paths, each folder ahead of all that is in it, of which the deepest decides.
    `copies` has what is seen in the place of each replaced file, and `links` the links that have to be made anew.

    Every turn makes one, so it works on text: `Path` objects would cost more than the system calls.
    """

    def __init__(self, confinement: Confinement) -> None:
        for path in confinement.writable:
            if not os.path.exists(path):
                raise FileNotFoundError(errno.ENOENT, "This writable path does not exist", str(path))
        self._account = _ANOTHER_ACCOUNT if confinement.not_root and os.geteuid() == 0 else ()
        self._network = ("--unshare-net",) if confinement.network else ()
        self._mounts = {
            "/": Sight.READABLE,
            "/proc": Sight.PROC,
            "/dev": Sight.DEV,
            os.path.realpath("/tmp"): Sight.PRIVATE,
        }
        for paths, mount in (
            (confinement.readable, Sight.READABLE),
            (confinement.writable, Sight.WRITABLE),
            (confinement.hidden, Sight.HIDDEN),
        ):
            self._mounts.update({os.path.realpath(path): mount for path in paths if os.path.exists(path)})
        for root in map(os.path.realpath, _python_roots()):
            if self._mount_over(root) not in _SHOWN:
                self._mounts.setdefault(root, Sight.READABLE)
        for place in [place for place, mount in self._mounts.items() if mount is Sight.HIDDEN]:
            self._settle_hidden(place)
        self.copies = {os.path.realpath(path): str(copy) for path, copy in confinement.replaced.items()}
        for place in self.copies:
            if self._mount_over(place) is not Sight.HIDDEN and os.path.isfile(place):
                self._mounts[place] = Sight.REPLACED
                self._settle_hidden(place)
        # A path must also work as it was spelt, when a link on the way to it lies out of sight.
        spelt = [str(path.absolute()) for path in (*confinement.writable, *confinement.readable, *confinement.replaced)]
        self.links = {
            link: os.path.realpath(link)
            for path in (*spelt, *_python_roots())
            if os.path.exists(path)
            for link in _links_on_the_way(path)
            if self._mount_over(link) in (Sight.HIDDEN, Sight.PRIVATE)
        }
        self.places: Mapping[str, Sight] = dict(sorted(self._mounts.items()))

    def shows(self, path: Path | str) -> bool:
        """Whether the machine's file or folder at `path` can be reached from inside."""
        return self._mount_over(os.path.realpath(path)) in _SHOWN

    def options(self) -> list[str]:
        options, sealing = [*_ISOLATION, *self._account, *self._network], []
        for place, mount in self.places.items():
            match mount:
                case Sight.READABLE:
                    options += ["--ro-bind", place, place]
                case Sight.WRITABLE:
                    options += ["--bind", place, place]
                case Sight.REPLACED:
                    options += ["--ro-bind", self.copies[place], place]
                case Sight.PRIVATE:
                    options += ["--perms", "1777", "--tmpfs", place]
                case Sight.PROC:
                    options += ["--proc", place]
                case Sight.DEV:
                    options += ["--dev", place]
                case Sight.HIDDEN if os.path.isdir(place):
                    options += ["--tmpfs", place]
                    # Last of all, because deeper mounts have to make their mount points in it.
                    sealing += ["--remount-ro", place]
                case Sight.HIDDEN:
                    # Such a bind forbids devices, so the file opens for neither reading nor writing.
                    options += ["--ro-bind", os.devnull, place]
        for link, target in self.links.items():
            options += ["--symlink", target, link]
        return options + sealing

    def _mount_over(self, path: str) -> Sight:
        return next(self._mounts[place] for place in _upward(path) if place in self._mounts)

    def _settle_hidden(self, path: str) -> None:
        _, *parents = _upward(path)
        if parents and self._mount_over(parents[0]) is Sight.HIDDEN and self._mounts[path] is Sight.HIDDEN:
            del self._mounts[path]  # Its mount point would only give its name away.
            return
        # A mount point cannot be renamed. Any other folder above could be, which would carry the
        # secret to a path that the next turn does not hide.
        for parent in parents:
            if self._mount_over(parent) is Sight.WRITABLE:
                self._mounts[parent] = Sight.WRITABLE


def bubblewrap_fault() -> str | None:
    """None if a sandbox starts on this machine, else a sentence on why it does not.

    A shortage leaves that open. Until it is settled there is taken to be one, so that no worker runs without.
    """
    with contextlib.suppress(Shortage):
        return _tried_bubblewrap()
    return None


@functools.cache
def _tried_bubblewrap() -> str | None:
    if sys.platform != "linux":
        return "The sandbox needs bubblewrap, which runs only on Linux."
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed: there is no bwrap on PATH."
    if not has_pidfds():
        return "The sandbox needs pidfd_open (Linux 5.3 or later), which is missing or forbidden here."
    try:
        probe = subprocess.run(
            [bubblewrap_program(), *View(Confinement(writable=())).options(), "/usr/bin/env"],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_PROBE_TIMEOUT_S} s"
    except OSError as error:
        raise_if_shortage(error)
        reason = str(error)
    else:
        if probe.returncode == 0:
            return None
        # It needs no disk. Those words come from a machine that allows no namespaces.
        if (lacking := blamed_in(probe.stderr)) and lacking != Resource.DISK:
            raise Shortage(lacking)
        reason = " ".join(probe.stderr.split()).rstrip(".") or f"exit status {probe.returncode}"
    return f"bubblewrap is installed but cannot make a sandbox here ({reason})."


def bubblewrap_program() -> str:
    """Finds bwrap on the node's PATH: a worker's settings must not choose its own jailer."""
    program = shutil.which("bwrap")
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "bubblewrap is not installed", "bwrap")
    return os.path.abspath(program)


@functools.cache
def _python_roots() -> tuple[str, ...]:
    specs = map(importlib.util.find_spec, ("covey", "covey_node"))
    sources = (str(Path(spec.origin).parent.parent) for spec in specs if spec and spec.origin)
    return tuple(dict.fromkeys((sys.prefix, sys.base_prefix, *sources)))


def _upward(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def _links_on_the_way(path: str) -> Iterator[str]:
    for step in filter(os.path.islink, _upward(path)):
        above, name = os.path.split(step)
        folder = os.path.realpath(above)
        yield os.path.join(folder, name)
        yield from _links_on_the_way(str(Path(folder, os.readlink(step))))
