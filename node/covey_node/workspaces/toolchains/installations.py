"""Finds the installations that programs belong to, and tells them from the homes and projects around them."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from covey.shortage import unless_shortage
from covey_node.workspaces import editables, redaction
from covey_node.workspaces.offers import Offer, gathered, is_too_wide, names_in
from covey_node.workspaces.toolchains.caches import VERSIONS
from covey_node.workspaces.toolchains.environment import located

# Their programs are shims, or they switch versions: each is shown whole. The first place that is set counts.
_MANAGERS = """$PYENV_ROOT|~/.pyenv $RBENV_ROOT|~/.rbenv $NODENV_ROOT|~/.nodenv $GOENV_ROOT|~/.goenv $JENV_ROOT|~/.jenv
    $NVM_DIR|~/.nvm $FNM_DIR|$XDG_DATA_HOME/fnm ~/.fnm $VOLTA_HOME|~/.volta $ASDF_DIR $ASDF_DATA_DIR|~/.asdf
    $MISE_DATA_DIR|$XDG_DATA_HOME/mise $SDKMAN_DIR|~/.sdkman ~/.ghcup ~/.opam ~/.rvm"""
_CHOICES = """~/.python-version ~/.nvmrc ~/.node-version ~/.ruby-version ~/.tool-versions ~/.asdfrc ~/.cargo/env
    $CARGO_HOME/bin $PNPM_HOME/global $PNPM_HOME/nodejs $PNPM_HOME/.tools"""
# Variables that name an installation or a part of one, and those that name a program.
_NAMES_FOLDERS = re.compile(
    r"(JAVA|JDK|MAVEN|M2|GRADLE|GEM|ANDROID|CUDA)_HOME|GOROOT|(DOTNET|ANDROID_SDK)_ROOT|(OPENSSL_|TZ)DIR|OPENSSL_CONF"
    r"|(GEM|NODE|CUDA|(LD_)?LIBRARY|(C|CPLUS)_INCLUDE|PKG_CONFIG|CMAKE_PREFIX|LIBCLANG|GIT_EXEC)_PATH|CPATH"
    r"|PKG_CONFIG_LIBDIR|LOCALE_ARCHIVE"
)
_NAMES_A_PROGRAM = re.compile(r"CC|CXX|FC|AR|RUSTC|RUSTDOC|SHELL|(CONDA|MAMBA)_EXE|UV_PYTHON")
_PROGRAM_FOLDERS = ("bin", "sbin", ".bin", "shims", "condabin")
_OF_A_PROJECT = """.git .hg .svn .jj .env pyproject.toml setup.py requirements.txt package.json Cargo.toml go.mod
    Gemfile pom.xml build.gradle build.gradle.kts CMakeLists.txt Makefile compose.yaml docker-compose.yml"""
# What only an installer makes. Such a folder is shown whole, unless a project shares it.
_OF_AN_INSTALLATION = """pyvenv.cfg conda-meta lib/python*/os.py lib/pypy*/os.py include/node lib/rustlib pkg/tool
    lib/jvm.cfg lib/ruby/gems lib/clang lib/gcc"""
# Built code, which may lie beside anything. Of such a folder only the usual parts are shown.
_OF_A_BUILD = "lib/*.so* lib64/*.so* lib/*.jar libexec/*"
_PARTS = "bin lib lib64 libexec include share boot conf"
_PACKAGES = "pyvenv.cfg lib/node_modules lib/python* lib64/python*"
_OF_HOMEBREW = "bin sbin lib include share opt Cellar etc/ca-certificates etc/openssl*/cert.pem"
# Where conda and virtualenvwrapper tell people to put a project's variables.
_OF_ACTIVATION = "conda-meta/state etc/conda/activate.d/env_vars.sh bin/postactivate"
_PRIVATE = re.compile(r"\.env(?!\.(example|sample|template)).*|\.git(-.*)?")
_SEARCHED_DEPTH = 2
_SYSTEM = ("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/libexec/", "/usr/share/", "/bin/", "/sbin/", "/lib/")
_MAX_LOOSE_PROGRAMS = 32
_MAX_HEAD_BYTES = 4096


def of_programs(env: Mapping[str, str], programs: Iterable[str], distrusted: tuple[str, ...]) -> Offer:
    """For what `env` leads to, and for these programs, scripts, virtualenvs and `node_modules`."""
    named = tuple(
        (name, text)
        for name, text in env.items()
        if name == "PATH" or _NAMES_FOLDERS.fullmatch(name) or _NAMES_A_PROGRAM.fullmatch(name)
    )
    return gathered(_gather, named, tuple(programs), distrusted=distrusted)


def of_covey() -> Offer:
    """The node's own Python and code, for `covey` and the agents' tools inside a turn."""
    return gathered(_gather_own)


def _gather(offer: Offer, env: Sequence[tuple[str, str]], programs: Sequence[str]) -> None:
    search = _Search(offer)
    search.managers()
    for name, text in env:
        for path in filter(os.path.isabs, text.split(os.pathsep)):
            if name == "PATH":
                search.folder_on_path(path)
            elif _NAMES_A_PROGRAM.fullmatch(name):
                search.program(path)
            else:
                search.named(path)
    for path in programs:
        search.program(path)


def _gather_own(offer: Offer) -> None:
    search = _Search(offer)
    search.program(sys.executable)
    for prefix in (sys.prefix, sys.base_prefix):
        search.installation(prefix)
    for spec in map(importlib.util.find_spec, ("covey", "covey_node")):
        if spec and spec.origin:
            offer.show(os.path.dirname(spec.origin))
    for root in filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        search.importable(root)


class _Search:
    def __init__(self, offer: Offer) -> None:
        self._offer, self._seen = offer, set[tuple[str, ...]]()

    def managers(self) -> None:
        for places in _MANAGERS.split():
            self._manager(next(filter(None, map(located, places.split("|"))), ""))
        for place in _CHOICES.split():
            self._offer.show(located(place))
        # These are linked into each cache.
        for name, usual, patterns in VERSIONS:
            if self._offer.has(folder := located(f"${name}") or located(usual)):
                for top in (pattern.partition("/")[0] for pattern in patterns.split()):
                    self._offer.show(folder if top == "*" else f"{folder}/{top}")
                self._linked_versions(folder, "toolchains/*")
        self._packages(located("$PYTHONUSERBASE") or located("~/.local"))

    def folder_on_path(self, folder: str) -> None:
        if not self._offer.trusts(folder):
            return
        real = os.path.realpath(folder)
        above, name = os.path.split(real)
        self._offer.lead_to(folder)
        if not self._is_new("on PATH", real):
            return
        self._offer.watch(real)
        if name == "shims" and any(os.path.isdir(f"{above}/{part}") for part in ("versions", "installs")):
            self._manager(above)
        self._around(real)
        entries = [f"{real}/{entry}" for entry in names_in(real)]
        if name in _PROGRAM_FOLDERS and not is_too_wide(real):
            self._offer.show(folder)
            for entry in entries:
                if _PRIVATE.fullmatch(os.path.basename(entry)):
                    self._offer.keep_back(entry)
                elif os.path.islink(entry):
                    if _leads_out(entry) and _is_program(entry):
                        self.program(entry)
                elif above not in ("/", "/usr") and name != "shims" and not self._offer.places.get(above):
                    self._interpreter(entry)
        # Any folder can be on PATH: a home, a project, the downloads.
        elif len(programs := list(filter(_is_program, entries))) <= _MAX_LOOSE_PROGRAMS:
            for entry in programs:
                self.program(entry)

    def named(self, path: str) -> None:
        if not _is_project(path):
            self._offer.show(path)

    def program(self, path: str) -> None:
        if not self._offer.has(path):
            return
        if not self._offer.trusts(path):
            if self._offer.trusts(folder := os.path.dirname(path)):
                self._around(os.path.realpath(folder))
            return
        real = os.path.realpath(path)
        if os.path.isdir(real):
            if os.path.basename(real) == "node_modules":
                self._offer.show(path)
            else:
                self.installation(path)
            return
        self._offer.lead_to(path)
        if real.startswith(_SYSTEM):
            # A virtualenv's Python is a link to here.
            if not path.startswith("/usr/"):
                self._around(os.path.realpath(os.path.dirname(path)))
            return
        self._offer.show(path)
        for folder in dict.fromkeys((os.path.realpath(os.path.dirname(path)), os.path.dirname(real))):
            self._around(folder)
        self._interpreter(real)

    def installation(self, prefix: str) -> None:
        if not self._offer.trusts(prefix):
            return
        if (real := os.path.realpath(prefix)) in ("/", "/usr", "/usr/local"):
            self._editables(real)
            return
        self._offer.lead_to(prefix)
        if not self._is_new("installation", real):
            return
        is_shared = is_too_wide(real) or _is_project(real)
        if os.path.isdir(f"{real}/Cellar"):
            self._show_in(real, _OF_HOMEBREW)
        elif self._holds(real, _OF_AN_INSTALLATION):
            if is_shared:
                self._show_in(real, "bin")
            else:
                self._offer.show(real)
            self._keep_back_variables(real)
        elif not is_shared and self._holds(real, _OF_A_BUILD):
            self._show_in(real, _PARTS)
        self._packages(real)
        if home := re.search(r"(?m)^home\s*=\s*(/.*?)\s*$", _head(f"{real}/pyvenv.cfg")):
            self._base_python(home[1])

    def importable(self, root: str) -> None:
        """Of a folder on Python's import path, which is often the top of a project, only the code."""
        if not self._offer.has(root) or is_too_wide(os.path.realpath(root)):
            return
        if not _is_project(root) and self._offer.matching(root, "*.dist-info"):
            self._offer.show(root)
        for module in editables.modules_in(Path(root)):
            if not module.is_symlink():
                self._offer.show(str(module))
                self._keep_back_private(str(module), _SEARCHED_DEPTH)

    def _keep_back_private(self, folder: str, depth: int) -> None:
        """Django's projects, for one, have their `.env` beside their settings."""
        if depth and os.path.isdir(folder) and not os.path.islink(folder) and self._offer.watch(folder):
            for name in names_in(folder):
                if _PRIVATE.fullmatch(name):
                    self._offer.keep_back(f"{folder}/{name}")
                elif name.isidentifier() and name != "__pycache__":
                    self._keep_back_private(f"{folder}/{name}", depth - 1)

    def _keep_back_variables(self, prefix: str) -> None:
        for environment in (prefix, *self._offer.matching(prefix, "envs/*")):
            for file in (f"{environment}/{name}" for name in _OF_ACTIVATION.split()):
                if self._offer.watch(file) and redaction.may_hold_secret(_head(file)):
                    self._offer.keep_back(file)

    def _around(self, folder: str) -> None:
        """Shows the installation that the programs in this real folder are part of."""
        if not self._is_new("around", folder):
            return
        top, is_package, _ = f"{folder}/".partition("/node_modules/")
        if is_package:
            self._offer.show(f"{top}/node_modules")
        elif "/Cellar/" in folder:
            self.installation(folder.partition("/Cellar/")[0])
        elif os.path.basename(folder) in _PROGRAM_FOLDERS:
            self.installation(os.path.dirname(folder))
        # A vendor's program, such as a browser, that has its libraries beside it.
        elif folder.startswith("/opt/") and self._holds(folder, "*.so* *.pak lib/*"):
            self.named(folder)

    def _manager(self, root: str) -> None:
        if root and self._offer.has(root) and self._is_new("manager", root):
            self._offer.show(root)
            self._linked_versions(root, "versions/*")
            for version in self._offer.matching(root, "versions/[0-9]*"):
                self._editables(version)

    def _linked_versions(self, root: str, pattern: str) -> None:
        for version in filter(os.path.islink, self._offer.matching(root, pattern)):
            self.installation(version)

    def _packages(self, prefix: str) -> None:
        if not self._offer.places.get(prefix):
            self._show_in(prefix, _PACKAGES)
        self._editables(prefix)

    def _editables(self, prefix: str) -> None:
        if self._offer.believes(prefix):
            for packages in self._offer.matching(prefix, "lib/python*/site-packages"):
                self._offer.watch(packages)
            for root in editables.roots_in(Path(prefix)):
                self.importable(str(root))

    def _base_python(self, folder: str) -> None:
        if self._holds(prefix := os.path.dirname(folder), "lib/python*/os.py lib/pypy*/os.py"):
            self.installation(prefix)

    def _interpreter(self, script: str) -> None:
        """pip starts a script with a line for `sh` if the path of its Python is long."""
        found = re.match(r"""#!/bin/sh\n'''exec' ["']?(/[^\s"']+)|#!\s*(/\S+)""", _head(script))
        path = (found[1] or found[2]) if found and self._offer.believes(script) else ""
        if self._is_new("interpreter", path) and _is_program(path):
            self.program(path)

    def _show_in(self, folder: str, patterns: str) -> None:
        for path in (path for pattern in patterns.split() for path in self._offer.matching(folder, pattern)):
            self._offer.show(path)

    def _holds(self, folder: str, patterns: str) -> bool:
        return any(self._offer.matching(folder, pattern) for pattern in patterns.split())

    def _is_new(self, *key: str) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _is_project(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in _OF_A_PROJECT.split())


def _leads_out(link: str) -> bool:
    """Of its folder and the system's. /usr/bin has hundreds that do not, too many to resolve in full."""
    target = os.path.normpath(os.path.join(folder := os.path.dirname(link), os.readlink(link)))
    if target.startswith("/etc/alternatives/") and os.path.islink(target):
        target = os.readlink(target)
    return os.path.dirname(target) != folder and not target.startswith(_SYSTEM)


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _head(file: str) -> str:
    if os.path.isfile(file):
        with unless_shortage(OSError), open(file, "rb") as opened:
            return os.fsdecode(opened.read(_MAX_HEAD_BYTES))
    return ""
