"""Gives toolchains room to write in a sandbox, and links into it the versions that the node has installed."""

import functools
import glob
import os
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from covey_node.trees.reaching import provide
from covey_node.workspaces import planting, redaction
from covey_node.workspaces.toolchains.environment import XDG, located
from covey_node.workspaces.toolchains.settings_files import read

# What toolchains keep in each of them, for an agent that is given others.
_XDG_TOOLS = {
    "XDG_CONFIG_HOME": ("git", "pip", "uv", "pypoetry", "pdm", "pnpm", "go", "mise", "conda"),
    "XDG_DATA_HOME": ("mise", "fnm"),
    "XDG_CACHE_HOME": (),
}
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "PNPM_HOME": "pnpm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "MISE_STATE_DIR": "mise-state",
}
# Where a tool downloads whole versions to: the variable, the folder without it, and what is linked from there.
VERSIONS = (
    ("RUSTUP_HOME", "~/.rustup", "toolchains/* settings.toml"),
    # It passes over a version that is itself a link.
    ("UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python", "*/*"),
    ("COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack", "v1/*/* lastKnownGood.json"),
    ("POETRY_VIRTUALENVS_PATH", "$XDG_CACHE_HOME/pypoetry/virtualenvs", "*/"),
    ("PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright", "*"),
    ("CYPRESS_CACHE_FOLDER", "$XDG_CACHE_HOME/Cypress", "*"),
    ("HF_HOME", "$XDG_CACHE_HOME/huggingface", "hub/*"),
)
_INSTALLS = {
    "PYTHONUSERBASE": "",
    "CARGO_INSTALL_ROOT": "",
    "GOPATH": "",
    "GOBIN": "bin",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "UV_PYTHON_BIN_DIR": "bin",
}
_PYENV_HOOKS = str(Path(__file__).with_name("pyenv-hooks"))
_INSTALLED = "installed"


@dataclass(frozen=True, slots=True)
class Room:
    """Where toolchains write in a sandbox. No process in it can replace either folder."""

    # For downloads and what is built from them.
    caches: Path
    # For programs and packages that are installed outside a project, which must not leak into other work.
    session: Path


def furnish(room: Room, cwd: Path) -> dict[str, str]:
    """Makes the room ready, and returns the variables that lead there."""
    for folder in (room.caches, room.session):
        provide(folder)
    env = {name: os.path.join(room.caches, own) for name, own in _CACHES.items()}
    env |= {name: os.path.normpath(f"{room.session}/{_INSTALLED}/{own}") for name, own in _INSTALLS.items()}
    # No hard link leads from one mount to another. pnpm would answer that by putting its store into the checkout.
    env |= {"UV_LINK_MODE": "copy", "pnpm_config_store_dir": f"{room.caches}/pnpm/store"}
    # Up to version 10 it goes by npm's variables, and npm warns of one that it does not know.
    if shutil.which("pnpm") or any(os.path.exists(folder / "pnpm-lock.yaml") for folder in (cwd, *cwd.parents)):
        env["npm_config_store_dir"] = env["pnpm_config_store_dir"]
    if os.geteuid() == 0:
        # Root's tar gives files to the archive's owners, and fails where that is forbidden.
        env["TAR_OPTIONS"] = "--no-same-owner"
    if "YARN_CACHE_FOLDER" in os.environ:
        env["YARN_CACHE_FOLDER"] = f"{room.caches}/yarn/cache"
    return env | _link_versions(room.caches) | _cargo_home(room.caches, cwd) | _keep_installs(room.session)


def programs(room: Room) -> str:
    """For the end of PATH: what a worker installs does not take the place of its own program."""
    return os.path.join(room.session, _INSTALLED, "bin")


def follow_xdg(env: Mapping[str, str], room: Room, *, sandboxed: bool) -> None:
    """Where an agent's XDG folders were moved into its session, toolchains find their own things there too."""
    for name in XDG:
        if not (moved := Path(os.path.normpath(env.get(name, "/")))).is_relative_to(room.session):
            continue
        targets = {tool: path for tool in _XDG_TOOLS[name] if os.path.isdir(path := located(f"${name}/{tool}"))}
        if name == "XDG_CACHE_HOME" and sandboxed:
            # The variable for Yarn 1's cache would take a later Yarn's out of a project that commits it.
            planting.links(room.caches, "xdg/yarn", {})
            targets["yarn"] = f"{room.caches}/xdg/yarn"
        planting.links(room.session, str(moved.relative_to(room.session)), targets)


def _link_versions(caches: Path) -> dict[str, str]:
    env = {}
    for name, usual, patterns in VERSIONS:
        theirs, own = located(f"${name}") or located(usual), name.lower()
        if os.environ.get(name) == "0":
            continue  # Playwright then keeps its browsers in the project.
        env[name] = os.path.join(caches, own)
        if not os.path.isdir(theirs):
            continue
        by_folder = defaultdict[str, dict[str, str]](dict)
        for version in (found for pattern in patterns.split() for found in glob.glob(pattern, root_dir=theirs)):
            folder, entry = os.path.split(version.rstrip("/"))
            by_folder[folder][entry] = os.path.join(theirs, folder, entry)
        for folder, targets in by_folder.items():
            planting.links(caches, os.path.join(own, folder), targets)
    return env


def _cargo_home(caches: Path, cwd: Path) -> dict[str, str]:
    """Cargo also reads `.cargo` in each folder above a project, and joins the lists of a file that it meets twice."""
    theirs = Path(located("$CARGO_HOME"))
    names = ("config.toml", "config", "credentials.toml", "credentials", "bin")
    targets = {name: str(theirs / name) for name in names if os.path.exists(theirs / name)}
    is_below = theirs.name == ".cargo" and cwd.resolve().is_relative_to(theirs.parent.resolve())
    own = "cargo-below" if is_below else "cargo"
    for name in names[:2] if is_below else ():
        if targets.pop(name, None):
            found = read(str(theirs / name), redaction.toml)
            planting.file(caches, f"{own}/{name}", _without_lists(found.text))
    if targets:
        planting.links(caches, own, targets)
    return {"CARGO_HOME": os.path.join(caches, own)}


@functools.lru_cache(4)
def _without_lists(text: str) -> str:
    import tomlkit

    def pruned(table: dict[str, object]) -> dict[str, object]:
        return {k: pruned(v) if isinstance(v, dict) else v for k, v in table.items() if not isinstance(v, list)}

    try:
        return tomlkit.dumps(pruned(tomllib.loads(text)))
    except ValueError:
        return ""


def _keep_installs(session: Path) -> dict[str, str]:
    """What the node's account has installed for itself stays in reach, beside what a worker installs."""
    env, installed = {}, os.path.join(session, _INSTALLED)
    user_base = located("$PYTHONUSERBASE") or located("~/.local")
    for packages in glob.glob("lib/python*/site-packages", root_dir=user_base):
        line = f"import site; site.addsitedir({os.path.join(user_base, packages)!a})\n"
        planting.file(session, f"{_INSTALLED}/{packages}/node.pth", line)
    if os.path.isdir(located("$PYENV_ROOT") or located("~/.pyenv")):
        env["PYENV_HOOK_PATH"] = _PYENV_HOOKS
    # nvm refuses to work while npm has a prefix.
    if not os.path.isdir(located("$NVM_DIR") or located("~/.nvm")):
        env["npm_config_prefix"] = installed
        if settings := located("$NPM_CONFIG_GLOBALCONFIG") or located("$NPM_CONFIG_PREFIX/etc/npmrc"):
            env["npm_config_globalconfig"] = settings
    return env
