"""Turns what a sandbox is to see into Landlock's grants, and into variables for what only a mount could replace."""

import contextlib
import functools
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator, Mapping

from covey.shortage import unless_shortage
from covey_node.workspaces.landlock import calls, ruleset
from covey_node.workspaces.landlock.sockets import Place
from covey_node.workspaces.landlock.warden import Walls
from covey_node.workspaces.offers import is_too_wide, upward
from covey_node.workspaces.sandbox import Sight, View

# The keeper opens the files of /proc.
_RIGHTS = {Sight.READABLE: ruleset.READ, Sight.WRITABLE: ruleset.WRITE, Sight.PROC: ruleset.LIST}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx")
# Claude Code has a variable of its own.
_TMP_VARIABLES = ("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR")
_program = functools.cache(calls.program)


def plan(view: View, env: Mapping[str, str], abi: int, places: set[Place] | None) -> tuple[Walls, dict[str, str]]:
    """The walls, and the environment inside them. `places` is all that may be dialed, or None for anything."""
    scratch = f"{_tmp()}/covey-{secrets.token_hex(6)}"
    copies = {place: view.copies[place] for place, sight in view.places.items() if sight is Sight.REPLACED}
    grants = dict.fromkeys(_import_roots(view), ruleset.LIST) | dict(_grants(view))
    grants |= {os.path.realpath(copy): ruleset.READ for copy in copies.values()}
    inside = dict(env) | dict.fromkeys(_TMP_VARIABLES, f"{scratch}/tmp")
    for name, value in env.items() if copies else ():
        inside[name] = copies.get(os.path.realpath(value), inside[name]) if value.startswith("/") else inside[name]
    if "GIT_CONFIG_PARAMETERS" in env:
        # The node's own git is told to keep LFS files there.
        inside["GIT_CONFIG_PARAMETERS"] = env["GIT_CONFIG_PARAMETERS"].replace("=/tmp/lfs'", f"={scratch}/tmp/lfs'")
    links: dict[str, str] = {}
    # A program that finds its settings and may not open them gives up, where it would do without any.
    for name, own in (("HOME", "home"), ("XDG_CONFIG_HOME", "config")):
        if os.path.isabs(folder := env.get(name, "")) and not _is_whole(folder := os.path.realpath(folder), grants):
            inside[name] = f"{scratch}/{own}"
            links |= {f"{own}/{path}": target for path, target in _shown_in(folder, view, grants, copies)}
    program = _program(holds_network=places is not None)
    return (abi, program, grants, copies, places, scratch, links), inside


def _grants(view: View) -> Iterator[tuple[str, int]]:
    """Landlock cannot take away below a folder. One that holds an exception gives its other entries one by one."""
    # No socket can be reached through a folder's grant.
    places = {place: sight for place, sight in view.places.items() if not _is_hidden_socket(place, sight)}
    for place, sight in places.items():
        if sight is Sight.DEV:
            yield from ((f"/dev/{name}", ruleset.DEVICE) for name in _DEVICES)
        elif rights := _RIGHTS.get(sight):
            prefix = place.rstrip("/") + "/"
            below = {other: seen for other, seen in places.items() if other.startswith(prefix) and other != place}
            less = [other for other, seen in below.items() if rights & ~_RIGHTS.get(seen, 0)]
            opened = {folder for other in less for folder in upward(other) if len(folder) >= len(place)}
            yield from _around(place, rights, opened, below)


def _around(path: str, rights: int, opened: set[str], exceptions: Mapping[str, Sight]) -> Iterator[tuple[str, int]]:
    if path not in opened:
        yield path, rights
        return
    # Listing goes all the way down. That may give away a hidden folder's names, but not those of the node's home,
    # which is the one that has something shown inside it.
    prefix = path.rstrip("/") + "/"
    hidden = tuple(
        f"{other}/" for other, sight in exceptions.items() if other.startswith(prefix) and sight not in _RIGHTS
    )
    if not any(other.startswith(hidden) for other in exceptions):
        yield path, ruleset.LIST
    with unless_shortage(OSError):
        for entry in list(os.scandir(path)):
            if entry.path not in exceptions and (
                entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
            ):
                yield from _around(entry.path, rights, opened, exceptions)


def _import_roots(view: View) -> Iterator[str]:
    """Python finds a module only by listing the folder above it. That must not be one with users' work in it."""
    for place, sight in view.places.items():
        if sight is Sight.READABLE and (place.endswith(".py") or os.path.exists(f"{place}/__init__.py")):
            root = os.path.dirname(place)
            below = (seen for other, seen in view.places.items() if other.startswith(f"{root}/"))
            if not is_too_wide(root) and Sight.WRITABLE not in below:
                yield root


def _is_whole(folder: str, grants: Mapping[str, int]) -> bool:
    return any(grants.get(step, ruleset.LIST) != ruleset.LIST for step in upward(folder))


def _shown_in(
    folder: str, view: View, grants: Mapping[str, int], copies: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Links that make an empty folder look as this one does under bubblewrap."""
    prefix = folder.rstrip("/") + "/"
    targets = {path: path for path, rights in grants.items() if rights != ruleset.LIST} | dict(copies)
    targets |= {link: copies.get(target, target) for link, target in view.links.items()}
    targets = {path: target for path, target in targets.items() if path.startswith(prefix)}
    for path, target in targets.items():
        if not any(step in targets for step in upward(os.path.dirname(path))):
            yield path.removeprefix(prefix), target


def _is_hidden_socket(place: str, sight: Sight) -> bool:
    with contextlib.suppress(OSError):
        return sight is Sight.HIDDEN and stat.S_ISSOCK(os.lstat(place).st_mode)
    return False


@functools.cache
def _tmp() -> str:
    return os.path.realpath(tempfile.gettempdir())
