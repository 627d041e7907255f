"""Tells what tools drop in a checkout, and can make again, from what a worker wrote."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from covey.shortage import raise_if_shortage
from covey_node.trees.reaching import folder_in
from covey_node.trees.walking import Walk

MAX_DEPTH = 500

_PATH_MAX = os.pathconf("/", "PC_PATH_MAX")
_CACHE = re.compile(
    r"""node_modules | bower_components | __pycache__ | __pypackages__ | \.venv | \.tox | \.nox | \.eggs | htmlcov
      | _build
      | .+\.(egg|dist)-info | \.[\w.-]*cache | \.hypothesis | \.ipynb_checkpoints | \.gradle | \.next | \.nuxt | \.turbo
      | \.svelte-kit | \.nyc_output | \.dart_tool | \.terraform | \.stack-work | \.pnpm-store | CMakeFiles | \.DS_Store
      | \.coverage(\..+)? | coverage\.(xml|out) | .+\.(py[cod]|o|a|so|dylib|class|rlib|beam|gc(da|no)|tsbuildinfo)""",
    re.VERBOSE,
)
_PACKAGES = ("node_modules", ".venv", "venv")
_MARKS_A_CACHE = ("CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt")
# These are also good names for source, so they count only where a build would put them.
_OUTPUT = frozenset({"build", "dist", "target", "coverage"})
_MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "Cargo.toml", "pom.xml", "build.gradle", "build.gradle.kts")
_NEVER_BUILT = re.compile(r".+\.(py|sh|go|rs|rb|java|kt|tsx|(?<!\.d\.)ts|md|rst|txt|csv|sql|ipynb|patch)")
_SOURCE = re.compile(
    r""".+\.(pyi?|[cm]?[jt]sx?|go|rs|rb|java|kts?|scala|swift|[ch](c|pp|xx)?|mm?|cs|fs|php|pl|lua|r|jl|exs?|erl|hs|ml
      |clj|dart|zig|vue|svelte|(ba|z)?sh|ps1|sql|proto|graphql|tf|nix|cmake|mk|html?|s?css|md|rst|txt|csv|ipynb|json
      |ya?ml|toml|ini|cfg|conf|xml|svg|patch) | Makefile | Dockerfile | \.env(\..+)?""",
    re.VERBOSE | re.IGNORECASE,
)
_LOCK_FILE = re.compile(r".+\.lockb?|.+-lock\.(json|yaml)|npm-shrinkwrap\.json|go\.sum")
_GENERATED = re.compile(r"_version\.py|next-env\.d\.ts|junit.*\.xml|.+\.min\.\w+|.+\.(log|tmp|pid|sw[po]|map)|.+~")
# What setuptools copies into `build`.
_COPIES = re.compile(r"build/(lib(\..+)?|(bdist|temp)\..+)")
_MARKS_PACKAGES = re.compile(
    r"(.+)/pyvenv\.cfg|((?:.+/)?node_modules)/\.(?:package-lock\.json|modules\.yaml|yarn-integrity|yarn-state\.yml)"
)


def is_cache(path: str) -> bool:
    return any(_CACHE.fullmatch(name) for name in path.split("/"))


def is_bytecode(path: str) -> bool:
    return "__pycache__" in path.split("/")[:-1]


def holds_packages(path: str) -> bool:
    """Merging a link of such a name deletes the user's own folder."""
    return path.rpartition("/")[2] in _PACKAGES


def installed(new: Collection[str]) -> dict[str, str]:
    """Those of these new paths that lie in a new virtualenv or `node_modules`, each with that folder."""
    folders = {
        found[1] or found[2]
        for found in filter(None, map(_MARKS_PACKAGES.fullmatch, new))
        if found[2] or f"{found[1]}/bin/activate" in new
    }
    places = ((path, str(above)) for path in (new if folders else ()) for above in PurePosixPath(path).parents)
    return {path: above for path, above in places if above in folders}


def is_lock_file(path: str) -> bool:
    return bool(_LOCK_FILE.fullmatch(path.rpartition("/")[2]))


def is_worth_naming(path: str) -> bool:
    return not (_GENERATED.fullmatch(path.rpartition("/")[2]) or is_lock_file(path))


def is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def written(top: Path, path: str) -> Iterator[str]:
    """The files at or below a path that git does not track, without caches and build output.

    A repository's history stands as its `.git`.
    """
    path = path.rstrip("/")
    *above, name = path.split("/")
    if is_cache(path):
        return
    with contextlib.ExitStack() as stack:
        try:
            walk = stack.enter_context(Walk(stack.enter_context(folder_in(top, above)), only=name))
        except OSError as error:
            raise_if_shortage(error)
            yield path
            return
        # By depth, the name of the output folder that the entries there lie in, if they do.
        outputs = [""]
        for name, is_folder in walk:
            del outputs[walk.depth + 1 :]
            path, output = "/".join([*above, walk.path]), outputs[-1]
            if _CACHE.fullmatch(name):
                continue
            if name == ".git" or not is_folder:
                if not output or _may_be_handmade(name, output):
                    yield path
                continue
            if output and _COPIES.fullmatch("/".join(path.split("/")[-2:])):
                continue
            if any(_has(walk.folder, f"{name}/{mark}") for mark in _MARKS_A_CACHE):
                continue
            if name in _OUTPUT and (name == path or any(_has(walk.folder, manifest) for manifest in _MANIFESTS)):
                output = output or name
            try:
                if not is_past_git(top, path):
                    walk.enter()
                    outputs.append(output)
                elif not output and holds_files(walk):
                    yield path
            except OSError as error:
                raise_if_shortage(error)
                yield path


def is_past_git(top: Path, path: str) -> bool:
    """Git passes over such a path without failing: it keeps each folder on the way open, and opens by whole paths."""
    return path.count("/") >= MAX_DEPTH or len(os.fsencode(f"{top}/{path}")) >= _PATH_MAX


def holds_files(walk: Walk) -> bool:
    """Whether the entry is anything but folders."""
    with Walk(walk.folder, only=walk.name) as inner:
        for _, is_folder in inner:
            if not is_folder:
                return True
            inner.enter()
    return False


def _has(folder: int, path: str) -> bool:
    return os.access(path, os.F_OK, dir_fd=folder, follow_symlinks=False)


def _may_be_handmade(name: str, output: str) -> bool:
    """Many projects keep scripts and settings in `build`, which a rule for output happens to ignore."""
    return name == ".git" or bool((_SOURCE if output == "build" else _NEVER_BUILT).fullmatch(name))
