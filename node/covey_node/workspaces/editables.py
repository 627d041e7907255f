"""Finds Python's editable installs, which lead back to a user's own copy of the code."""

import contextlib
import functools
import glob
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from covey.shortage import unless_shortage
from covey_node.trees.reaching import real_path

# A virtualenv may lie in a workspace, where a worker can leave a file of any size.
_MAX_FILE_BYTES = 64 * 1024
_OF_ANY_PROJECT = {
    "setup.py",
    "conftest.py",
    "noxfile.py",
    "tests",
    "test",
    "docs",
    "examples",
    "scripts",
    "benchmarks",
}


def prefixes_on(path: str) -> list[Path]:
    """The virtualenvs, conda environments and other installations that a PATH leads to, and that of `pip --user`."""
    folders = [folder.rstrip("/") for folder in path.split(os.pathsep) if os.path.isabs(folder)]
    user_base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    found = [folder.removesuffix("/bin") for folder in folders if folder.endswith("/bin")]
    for shims in (folder for folder in folders if folder.endswith("/shims")):
        found += glob.glob(f"{glob.escape(os.path.dirname(shims))}/versions/*")
    return [Path(prefix) for prefix in dict.fromkeys([*found, user_base]) if prefix]


def roots_in(prefix: Path) -> Iterator[Path]:
    """The real folders outside an installation that it imports from."""
    for packages in _found(prefix, "lib/python*/site-packages"):
        with unless_shortage(OSError):
            yield from _roots(packages, packages.stat().st_mtime_ns, str(real_path(prefix)))


def code_in(root: Path) -> list[Path]:
    return [*_found(root, "*.py"), *(marker.parent for marker in _found(root, "*/__init__.py"))]


def modules_in(root: Path) -> list[Path]:
    """What a project installs from this folder. Its packages may lie deeper, in `src` or in a namespace."""
    depths = (_found(root, f"{'*/' * depth}__init__.py") for depth in (1, 2, 3))
    own = (
        [file.parent for file in files if _OF_ANY_PROJECT.isdisjoint(file.relative_to(root).parts)] for files in depths
    )
    packages = next(filter(None, own), [])
    loose = [*_found(root, "*.py"), *_found(root, "*.so"), *_found(root, "*.egg-info"), *_found(root, "src/*.py")]
    if not (found := [*packages, *(path for path in loose if path.name not in _OF_ANY_PROJECT)]):
        found = [file.parent for file in _found(root, "*/*.py") if file.parent.name not in _OF_ANY_PROJECT]
    return list(dict.fromkeys(found))


def import_path(checkout: Path, path: str, originals: list[Path]) -> list[str]:
    """What must come first in PYTHONPATH, if an editable install is not to have another copy's code tested."""
    beside = [original / name for original in originals for name in (".venv", "venv")]
    return [str(folder) for folder in counterparts(checkout, [*prefixes_on(path), *beside])]


def counterparts(checkout: Path, prefixes: Iterable[Path]) -> list[Path]:
    """The folders of a checkout that have what is installed from another copy of it, at the same place."""
    found = []
    for root in (root for prefix in prefixes for root in roots_in(prefix)):
        top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), None)
        if not top or top == checkout.resolve():
            continue
        own = checkout / root.relative_to(top)
        if any(os.path.exists(own / name) for name in _importable(root)):
            found.append(own)
    return list(dict.fromkeys(found))


def _importable(root: Path) -> list[str]:
    """Without the names that unrelated projects have too. A folder with no `__init__.py` may be a namespace."""
    usual = _OF_ANY_PROJECT
    names = [module.name for module in code_in(root) if module.name not in usual]
    return names or [path.name for path in _found(root, "*/") if path.name.isidentifier() and path.name not in usual]


def _found(folder: Path, pattern: str) -> list[Path]:
    """`Path.glob` raises for a folder that is closed to this account, as one on its PATH may be."""
    # `glob` hides every error, and to find nothing for want of a descriptor would have another copy's code tested.
    with unless_shortage(OSError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]


def _start_of(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_MAX_FILE_BYTES)


@functools.lru_cache(256)
def _roots(packages: Path, changed_ns: int, prefix: str) -> tuple[Path, ...]:
    """An installer lists them in a .pth file, or else has an import hook for the project's own folder."""
    named: list[str] = []
    for file in filter(os.path.isfile, _found(packages, "*.pth")):
        named += filter(os.path.isabs, _start_of(file).decode(errors="replace").splitlines())
    for file in filter(os.path.isfile, _found(packages, "*.dist-info/direct_url.json")):
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(_start_of(file)):
                case {"url": str(url), "dir_info": {"editable": True}}:
                    named.append(unquote(urlsplit(url).path))
    real = (real_path(Path(folder)) for folder in named if "\0" not in folder)
    return tuple(root for root in real if not root.is_relative_to(prefix) and root.name != "site-packages")
