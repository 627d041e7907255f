"""Decides what a confined turn sees of the file system, and says it in bubblewrap's options."""

import contextlib
import enum
import errno
import functools
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from covey.shortage import Resource, Shortage, blamed_in, raise_if_shortage, unless_shortage
from covey_node.workspaces import system
from covey_node.workspaces.linux import has_pidfds
from covey_node.workspaces.network.rules import SEALED, Network
from covey_node.workspaces.offers import Offer, homes, links_on_the_way, upward
from covey_node.workspaces.toolchains import installations

T = TypeVar("T")

# Out of sight even inside a folder that is shown, unless a setting names one itself.
CREDENTIALS: tuple[str, ...] = (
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
_MAX_COPIES, _MAX_COPY_BYTES = 64, 256 * 1024
_KIND_AND_RUNS = 0o170111


@dataclass(frozen=True)
class Confinement:
    """What is seen besides the system and Covey itself. The deepest path decides; at a tie, `hidden` does."""

    writable: tuple[Path, ...]
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    # Files that are seen with the content of another, unless they are hidden.
    replaced: Mapping[Path, Path] = field(default_factory=dict)
    # What toolchains need. It counts only where none of the paths above says otherwise.
    offers: tuple[Offer, ...] = ()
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
_OUT_OF_SIGHT = (Sight.HIDDEN, Sight.PRIVATE)


class View:
    """The mounts that give a confinement its effect, for the file system as it is now.

    `places` is the decision: real paths, each folder ahead of all that is in it, of which the deepest decides.
    The root is hidden, so nothing else is there. `copies` has what is seen in the place of each replaced file, and
    `links` the links that have to be made anew.

    Every turn makes one, so it works on text: `Path` objects would cost more than the system calls.
    """

    def __init__(self, confinement: Confinement) -> None:
        for path in confinement.writable:
            if not os.path.exists(path):
                raise FileNotFoundError(errno.ENOENT, "This writable path does not exist", str(path))
        self._account = _ANOTHER_ACCOUNT if confinement.not_root and os.geteuid() == 0 else ()
        self._network = ("--unshare-net",) if confinement.network else ()
        named = {
            os.path.realpath(path): sight
            for paths, sight in (
                (confinement.readable, Sight.READABLE),
                (confinement.writable, Sight.WRITABLE),
                (confinement.hidden, Sight.HIDDEN),
            )
            for path in paths
            if os.path.exists(path)
        }
        own = {"/": Sight.HIDDEN, "/proc": Sight.PROC, "/dev": Sight.DEV, os.path.realpath("/tmp"): Sight.PRIVATE}
        self._named, self._mounts = named, own | named
        offers = (system.offer(), installations.of_covey(), *confinement.offers)
        self._take(offers, named, insisted=offers[1])
        self._hide_sockets(named)
        for place in [place for place, mount in self._mounts.items() if mount is Sight.HIDDEN]:
            self._settle_hidden(place)
        self.copies = {os.path.realpath(path): str(copy) for path, copy in confinement.replaced.items()}
        for place in self.copies:
            if _over(named, place) is not Sight.HIDDEN and os.path.isfile(place):
                self._mounts[place] = Sight.REPLACED
                self._settle_hidden(place)
        # A path must also work as it was spelt, when a link on the way to it lies out of sight.
        spelt = (str(path.absolute()) for path in (*confinement.writable, *confinement.readable, *confinement.replaced))
        links = {link: to for offer in offers for link, to in offer.links.items() if _over(named, link) is None}
        links |= offers[1].links
        for way in filter(os.path.exists, (*spelt, os.path.expanduser("~"))):
            links |= {link: os.path.realpath(link) for link in links_on_the_way(way)}
        self.links = {link: to for link, to in links.items() if self._mount_over(link) in _OUT_OF_SIGHT}
        self.places: Mapping[str, Sight] = dict(sorted(self._mounts.items()))

    def shows(self, path: Path | str) -> bool:
        """Whether the machine's file or folder at `path` is there inside, at its real path."""
        return self._mount_over(os.path.realpath(path)) in _SHOWN

    def reaches(self, path: Path) -> bool:
        """Whether it is also found as it is spelt."""
        on_the_way = links_on_the_way(str(path))
        return self.shows(path) and all(link in self.links or self._mount_over(link) in _SHOWN for link in on_the_way)

    def sight_of(self, path: str) -> Sight:
        """For a path as a command spelt it. It looks at nothing on the machine."""
        link = next((step for step in upward(path) if step in self.links), None)
        return self._mount_over(self.links[link] + path.removeprefix(link) if link else path)

    def start(self, launch: Callable[[list[str], list[int]], T]) -> T:
        """Calls `launch` with bubblewrap's options, and the descriptors that those name."""
        try:
            with contextlib.ExitStack() as files:
                opened = self._open_small_files(files)
                return launch(self.options(opened), [*opened.values()])
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
        return launch(self.options(), [])

    def _open_small_files(self, stack: contextlib.ExitStack) -> dict[str, int]:
        """A copy costs bubblewrap far less time than a mount, but takes a descriptor."""
        opened: dict[str, int] = {}
        for place, mount in self.places.items():
            # A file that a setting names is seen as it changes. Only a hidden folder keeps a copy from being written.
            if mount is Sight.REPLACED or (mount is Sight.READABLE and place not in self._named):
                source = self.copies[place] if mount is Sight.REPLACED else place
                if len(opened) < _MAX_COPIES and self._mount_over(place.rpartition("/")[0]) is Sight.HIDDEN:
                    with unless_shortage(OSError):
                        facts = os.stat(source)
                        if facts.st_mode & _KIND_AND_RUNS == stat.S_IFREG and facts.st_size <= _MAX_COPY_BYTES:
                            opened[place] = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
                            stack.callback(os.close, opened[place])
        return opened

    def options(self, opened: Mapping[str, int] | None = None) -> list[str]:
        options, sealing = [*_ISOLATION, *self._account, *self._network], []
        for place, mount in self.places.items():
            match mount:
                case _ if opened and place in opened:
                    options += ["--perms", "0644", "--file", str(opened[place]), place]
                case Sight.READABLE:
                    # What was only offered may have been uninstalled since.
                    options += ["--ro-bind" if place in self._named else "--ro-bind-try", place, place]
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
                case Sight.HIDDEN if place == "/":
                    sealing += ["--remount-ro", place]  # bubblewrap starts from an empty one.
                case Sight.HIDDEN if os.path.isdir(place):
                    options += ["--tmpfs", place]
                    # Last of all, because deeper mounts have to make their mount points in it.
                    sealing += ["--remount-ro", place]
                case Sight.HIDDEN:
                    # Such a bind forbids devices, so the file opens for neither reading nor writing.
                    options += ["--ro-bind", os.devnull, place]
        for link, target in self.links.items():
            options += ["--symlink", target, link]
        for home in homes()[:1]:
            options += ["--dir", home] * (self._mount_over(home) in _OUT_OF_SIGHT)
        return options + sealing

    def _take(self, offers: tuple[Offer, ...], named: Mapping[str, Sight], insisted: Offer) -> None:
        """Covey's own code is shown even inside a hidden folder."""
        shown = {place for offer in offers for place, is_shown in offer.places.items() if is_shown}
        for place in sorted({place for offer in offers for place in offer.places} - self._mounts.keys()):
            over = _over(named, place)
            is_open = over is None or (over is Sight.HIDDEN and insisted.places.get(place))
            # Each mount takes time, so only one that changes something is made.
            if is_open and (place in shown) != (self._mount_over(place) in _SHOWN):
                self._mounts[place] = Sight.READABLE if place in shown else Sight.HIDDEN

    def _hide_sockets(self, named: Mapping[str, Sight]) -> None:
        """A read-only mount does not stop a connection. Those that are named stay, and those in the node's home."""
        hidden = {place: sight for place, sight in named.items() if sight is Sight.HIDDEN}
        for place in system.sockets() - named.keys():
            if self._mount_over(place) in _SHOWN and not _over(hidden, place) and system.is_socket(place):
                self._mounts[place] = Sight.HIDDEN

    def _mount_over(self, path: str) -> Sight:
        return _over(self._mounts, path) or Sight.HIDDEN

    def _settle_hidden(self, path: str) -> None:
        _, *parents = upward(path)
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
        return tried_bubblewrap()
    return None


@functools.cache
def tried_bubblewrap() -> str | None:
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


def _over(places: Mapping[str, Sight], path: str) -> Sight | None:
    while path not in places and path:
        path = path.rpartition("/")[0]
    return places.get(path or "/")
