"""Finds what a profile's commands need from outside the copy, and where that would lead back to the original."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from string import Template

from covey_node.checks.profiles import main_worktree
from covey_node.checks.settings import Profile
from covey_node.workers.surroundings import base_environment
from covey_node.workspaces import editables
from covey_node.workspaces.offers import Offer

_VENVS = (".venv", "venv")
# What a check sees of an original without naming it.
LENT = (*_VENVS, "node_modules")


@dataclass(frozen=True, slots=True)
class Toolchain:
    # The virtualenvs and programs that the commands name, and the originals' own virtualenvs and `node_modules`.
    needed: tuple[Path, ...]
    # What else the commands name in an original.
    borrowed: Offer
    # The profile's variables, as far as they are known before there is a copy.
    env: Mapping[str, str]
    # From the top of the repository: the folders that an editable install imports from.
    import_roots: tuple[Path, ...]
    # The original's code in those folders. What a candidate deletes would be imported from there.
    original_code: tuple[Path, ...]


def find(profile: Profile, originals: Sequence[Path], within: PurePath, unlent: Collection[str]) -> Toolchain:
    """`within` is the folder of each original in which the commands start. `unlent` is taken out of `LENT`."""
    usual = base_environment()
    lines = [_words(line, usual) for line in (profile.setup, *profile.commands.values())]
    env = {name: Template(value).safe_substitute(usual) for name, value in profile.env.items()}
    words = [*(word for line in lines for word in line), *env.values()]
    named = [Path(part) for word in words for part in word.rpartition("=")[2].split(":") if os.path.isabs(part)]
    on_path = [Path(folder) for folder in usual["PATH"].split(":") if os.path.isabs(folder)]
    venvs = dict.fromkeys(folder for path in named for folder in (path, *path.parents) if _is_venv(folder))
    scripts = [Path(word) for line in lines for word in line[:2]]
    programs = [path for path in named if os.path.isfile(path) and (path in scripts or os.access(path, os.X_OK))]
    lent = [top / below / name for top in originals for below in ("", within) for name in LENT if name not in unlent]
    beside = [path for path in lent if path.name in _VENVS]
    tops = {_real(original) for original in originals}
    roots = {
        root: root.relative_to(top)
        for prefix in (*venvs, *editables.prefixes_on(usual["PATH"]), *beside)
        for root in editables.roots_in(prefix)
        if (top := _top_of(root, tops))
    }
    code = [
        module
        for root in roots
        for module in editables.code_in(root)
        if not any(_real(path).is_relative_to(module) for path in (*named, *on_path))
    ]
    packages = [path for path in lent if path.name not in _VENVS]
    borrowed = Offer()
    for path in named:
        if any(map(path.is_relative_to, originals)) and any(map(_real(path).is_relative_to, tops)):
            borrowed.show(str(path))
    needed = (*venvs, *programs, *filter(_is_venv, beside), *packages)
    return Toolchain(needed, borrowed, env, tuple(roots.values()), tuple(code))


def _words(command: str, variables: Mapping[str, str]) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [os.path.expanduser(Template(word).safe_substitute(variables)) for word in lexer]
    except ValueError:
        return command.split()


def _is_venv(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def _top_of(folder: Path, originals: set[Path]) -> Path | None:
    return next((top for top in (folder, *folder.parents) if {top, main_worktree(top)} & originals), None)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
