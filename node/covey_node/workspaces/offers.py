"""What a sandbox shows with no setting, gathered so that a few `stat` calls tell whether it still holds.

Every turn asks, so this works on text: `Path` objects would cost more than the system calls.
"""

import fnmatch
import functools
import os
import pwd
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path

from covey.shortage import unless_shortage

# Folders that hold the things of many programs or people.
_COMMON = """/dev /etc /home /media /mnt /opt /proc /root /run /srv /tmp /var /var/lib /var/tmp /var/home
    ~/.local ~/.local/share ~/.local/state ~/.config ~/.cache"""
_MAX_KEPT = 256


class Offer:
    """Unlike a setting, an offer opens nothing that is hidden, and never a home or a folder above one.

    Workers can write the `distrusted` folders, so nothing that is found there chooses what else is shown.
    """

    def __init__(self, distrusted: Iterable[str] = ()) -> None:
        self._distrusted = set(map(os.path.realpath, distrusted))
        # Real paths: true for what is shown, and false for what is kept back inside that.
        self.places: dict[str, bool] = {}
        # The links by which they are reached, with where each ends.
        self.links: dict[str, str] = {}
        self._exists: dict[str, bool] = {}
        self._stamps: dict[str, object] = {}

    def show(self, path: str) -> None:
        if os.path.isabs(path) and self.trusts(path) and not is_too_wide(real := os.path.realpath(path)):
            self.places[real] = True
            self.lead_to(path)

    def trusts(self, path: str) -> bool:
        """Whether it exists, and is reached by no link that a worker may have made."""
        links = links_on_the_way(path) if self._distrusted else ()
        return self.has(path) and all(self._distrusted.isdisjoint(upward(os.path.dirname(link))) for link in links)

    def believes(self, path: str) -> bool:
        """Whether no worker can have written what it says."""
        return self._distrusted.isdisjoint(upward(os.path.realpath(path)))

    def keep_back(self, path: str) -> None:
        if self.has(path) and not os.path.islink(path):
            self.places.setdefault(os.path.realpath(path), False)

    def lead_to(self, path: str) -> None:
        for link in links_on_the_way(path):
            self.watch(link)
            self.links[link] = os.path.realpath(link)

    def has(self, path: str) -> bool:
        """Whether it exists. The offer is out of date once that changes."""
        return self._exists.setdefault(path, _exists(path))

    def watch(self, path: str) -> bool:
        """Whether it exists. The offer is out of date once it is changed or replaced."""
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)
        return self._stamps[path] is not None

    def matching(self, folder: str, pattern: str) -> list[str]:
        """As `glob`, which would take a shortage of descriptors for an empty folder."""
        found = [folder.rstrip("/")]
        for part in pattern.split("/"):
            if "*" in part or "[" in part:
                listed = ((at, names_in(f"{at}/")) for at in found if self.watch(at or "/"))
                found = [f"{at}/{name}" for at, names in listed for name in fnmatch.filter(names, part)]
            else:
                found = [f"{at}/{part}" for at in found]
        return found if "*" in part else list(filter(self.has, found))

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items()) and all(
            _exists(path) == existed for path, existed in self._exists.items()
        )


_kept: dict[Hashable, Offer] = {}


def gathered(gather: Callable[..., None], *arguments: Hashable, distrusted: tuple[str, ...] = ()) -> Offer:
    """What `gather(offer, *arguments)` offers. It runs again only when something that it looked at has changed."""
    offer = _kept.get(key := (gather, arguments, distrusted))
    if not (offer and offer.is_current()):
        gather(offer := Offer(distrusted), *arguments)
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        _kept[key] = offer
    return offer


@functools.cache
def homes() -> tuple[str, ...]:
    named = [os.path.expanduser("~")]
    with unless_shortage(KeyError):
        named.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return tuple(dict.fromkeys(os.path.realpath(home) for home in named if os.path.isabs(home)))


def is_too_wide(real: str) -> bool:
    return real in _common_folders() or os.path.dirname(real) in ("/home", "/var/home")


@functools.cache
def _common_folders() -> frozenset[str]:
    # A system account's home may be /bin or /usr/sbin.
    own = (home for home in homes() if not home.endswith(("/bin", "/sbin")))
    named = [*own, *(os.path.realpath(os.path.expanduser(folder)) for folder in _COMMON.split())]
    return frozenset(above for folder in named for above in upward(folder)) - {"/usr", "/usr/local"}


def names_in(folder: str) -> list[str]:
    """None for a folder that is closed to this account, as one on its PATH may be."""
    with unless_shortage(OSError):
        return sorted(os.listdir(folder))
    return []


def upward(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def links_on_the_way(path: str) -> Iterator[str]:
    """For a path that exists, so that no link leads in a circle."""
    for step in filter(os.path.islink, upward(path)):
        above, name = os.path.split(step)
        folder = os.path.realpath(above)
        yield os.path.join(folder, name)
        yield from links_on_the_way(str(Path(folder, os.readlink(step))))


def _exists(path: str) -> bool:
    """Faster than `os.path.exists`, which raises and catches."""
    return "\0" not in path and os.access(path, os.F_OK)


def _stamp(path: str) -> object:
    try:
        facts = os.stat(path)
    except (OSError, ValueError):
        return None
    return facts.st_dev, facts.st_ino, facts.st_ctime_ns
