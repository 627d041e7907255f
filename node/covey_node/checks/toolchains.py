"""Finds what a profile's commands need from outside the copy, and where that would lead back to the original."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlsplit

from covey_node.checks.profiles import main_worktree
from covey_node.checks.settings import Profile
from covey_node.workers.surroundings import base_environment


@dataclass(frozen=True, slots=True)
class Toolchain:
    # The virtualenvs and programs that the commands name.
    needed: tuple[Path, ...]
    # From the top of the repository: the folders that an editable install imports from.
    import_roots: tuple[Path, ...]
    # The original's code in those folders. What a candidate deletes would be imported from there.
    original_code: tuple[Path, ...]


def find(profile: Profile, originals: Sequence[Path]) -> Toolchain:
    usual = base_environment()
    lines = [_words(line, usual) for line in (profile.setup, *profile.commands.values())]
    values = [Template(value).safe_substitute(usual) for value in (usual["PATH"], *profile.env.values())]
    words = [*(word for line in lines for word in line), *values]
    named = [Path(part) for word in words for part in word.rpartition("=")[2].split(":") if os.path.isabs(part)]
    venvs = dict.fromkeys(folder for path in named for folder in (path, *path.parents) if _is_venv(folder))
    scripts = [Path(word) for line in lines for word in line[:2]]
    programs = [path for path in named if os.path.isfile(path) and (path in scripts or os.access(path, os.X_OK))]
    beside = [original / name for original in originals for name in (".venv", "venv")]
    tops = {_real(original) for original in originals}
    roots = {
        root: root.relative_to(top)
        for venv in (*venvs, *beside)
        for root in map(_real, _editable_folders(venv))
        if (top := _top_of(root, tops)) and not root.is_relative_to(_real(venv))
    }
    code = [
        module
        for root in roots
        for module in (*root.glob("*.py"), *(marker.parent for marker in root.glob("*/__init__.py")))
        if not any(_real(path).is_relative_to(module) for path in named)
    ]
    return Toolchain((*venvs, *programs), tuple(roots.values()), tuple(code))


def _words(command: str, variables: Mapping[str, str]) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [os.path.expanduser(Template(word).safe_substitute(variables)) for word in lexer]
    except ValueError:
        return command.split()


def _is_venv(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def _editable_folders(venv: Path) -> Iterator[Path]:
    """An installer lists them in a .pth file, or else has an import hook for the project's own folder."""
    for file in filter(os.path.isfile, venv.glob("lib/*/site-packages/*.pth")):
        yield from (Path(line) for line in file.read_text(errors="replace").splitlines() if os.path.isabs(line))
    for file in filter(os.path.isfile, venv.glob("lib/*/site-packages/*.dist-info/direct_url.json")):
        match json.loads(file.read_bytes()):
            case {"url": str(url), "dir_info": {"editable": True}}:
                yield Path(unquote(urlsplit(url).path))


def _top_of(folder: Path, originals: set[Path]) -> Path | None:
    return next((top for top in (folder, *folder.parents) if {top, main_worktree(top)} & originals), None)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
