"""Says which setting would help a command that failed for a path outside its sandbox."""

import os
import re
from collections.abc import Iterator

from covey.shortage import unless_shortage
from covey_node.workspaces import levels
from covey_node.workspaces.sandbox import Confinement, Sight, View

_MISSED = re.compile(
    r"no such file|: not found|ENOENT|can(?:not|'t|t) (?:find|open|cd|access|stat|connect)|not exist|nonexistent"
    r"|permission denied|EACCES|unable to (?:open|read|access)|failed to (?:open|read)",
    re.IGNORECASE,
)
_UNWRITTEN = re.compile(r"read-only file system|EROFS|can(?:not|'t) (?:create|touch)", re.IGNORECASE)
_DENIED = re.compile(r"permission denied|EACCES", re.IGNORECASE)
_NO_MODULE = re.compile(r"No module named|Cannot find (?:module|package)")
_PATH = re.compile(r"""['"`‘](/[^'"`’\n]+)['"`’]|(?:(?<![\w.:/~$}-])|(?<=unix://))(/[^\s:'"`’,;()]+)""")  # noqa: RUF001
_SEARCHED_CHARS = 4000
_MAX_PATH_CHARS = 300


def advice(said: str, confinement: Confinement | None, whose: str) -> str:
    """A sentence to put after what it `said`, or nothing. `whose` is as in "the worker coder".

    It comes from the allow-list alone. Were it to depend on what exists, a user could probe the machine by failing.
    """
    said = said[-_SEARCHED_CHARS:]
    if not (confinement and any(words.search(said) for words in (_MISSED, _UNWRITTEN, _NO_MODULE))):
        return ""
    with unless_shortage(OSError):
        return next(_remedies(said, View(confinement), whose), "")
    return ""


def _remedies(said: str, view: View, whose: str) -> Iterator[str]:
    for line in reversed(said.splitlines()):
        for path in reversed(_paths_in(line)):
            sight = view.sight_of(path)
            is_outside = sight in (Sight.HIDDEN, Sight.PRIVATE)
            if sight is Sight.PRIVATE and levels.is_landlock() and _DENIED.search(line):
                # To open all of it would open every command's temporary folder.
                yield f" [Under Landlock the sandbox cannot use {path}. Its own temporary folder is $TMPDIR.]"
            elif _UNWRITTEN.search(line) and (is_outside or sight is Sight.READABLE):
                yield f" [The sandbox cannot write {path}. For that, {_to_add('its folder', whose, 'writable')}]"
            elif _MISSED.search(line) and is_outside:
                yield f" [The sandbox does not show {path}. If it is on the machine, {_to_add('it', whose)}]"
    if _NO_MODULE.search(said):
        for script in _paths_in(said):
            if view.sight_of(script) is Sight.READABLE and view.sight_of(os.path.dirname(script)) is not Sight.READABLE:
                yield f" [The sandbox shows {script} alone. For what lies beside it, {_to_add('its folder', whose)}]"


def _to_add(what: str, whose: str, setting: str = "readable") -> str:
    return f"the node's owner can add {what} to `{setting}` of {whose}."


def _paths_in(text: str) -> list[str]:
    paths = (os.path.normpath(quoted or plain.rstrip(".")) for quoted, plain in _PATH.findall(text))
    return [path for path in paths if len(path) <= _MAX_PATH_CHARS and path.isprintable() and path.strip("/")]
