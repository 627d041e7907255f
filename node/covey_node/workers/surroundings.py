"""The environment and the sandbox that a turn's processes get."""

import os
import secrets
import shutil
import string
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from covey_node.trees.reaching import provide
from covey_node.workers import lending, networks
from covey_node.workers.folders import user_folder
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.turn import ActiveTurn, Host, TurnFailed
from covey_node.workspaces import editables, levels, repositories, toolchains, unseen
from covey_node.workspaces.network.rules import SEALED, Network
from covey_node.workspaces.sandbox import CREDENTIALS, Confinement, bubblewrap_fault
from covey_node.workspaces.toolchains import Room, installations

_SCRIPTS = sysconfig.get_path("scripts")
_ALWAYS_PASSED = ("HOME", "LANG", "LANGUAGE")


def base_environment() -> dict[str, str]:
    """PATH, HOME and the locale."""
    env = {name: os.environ[name] for name in os.environ if name in _ALWAYS_PASSED or name.startswith("LC_")}
    # So that `covey` works in a turn even if the node was started by its full path.
    folders = [*toolchains.search_path(), _SCRIPTS]
    return env | {"PATH": os.pathsep.join(dict.fromkeys(folders))}


def toolchain_environment(room: Room | None, cwd: Path) -> dict[str, str]:
    """With no room, which is with no sandbox, toolchains write where they do for the node's own account."""
    env = base_environment() | toolchains.variables()
    if not room:
        return env
    path = f"{env['PATH']}{os.pathsep}{toolchains.programs(room)}"
    return toolchains.overlay(env, toolchains.furnish(room, cwd), {"PATH": path})


def caches(host: Host, scope: str, purpose: str) -> Path:
    """A cache holds code that will be run, so none is shared between users, or between a worker and its judge."""
    return host.folders.home.path / "tool-caches" / user_folder(scope) / purpose


def environment(turn: ActiveTurn, room: Room | None = None, *, with_keys: bool = False) -> dict[str, str]:
    """`room` is for a command that is not given the turn's session. Only `outfitted` asks for the models' keys."""
    room = room or Room(caches(turn.host, turn.row.scope, "turns"), turn.session_dir)
    own = {
        "COVEY_TASK_ID": turn.task_id,
        "COVEY_USER": turn.user,
        "COVEY_SESSION_DIR": str(turn.session_dir),
        "COVEY_TURN": str(turn.number),
        "COVEY_ATTEMPT": str(turn.attempt),
    }
    given = {
        name: string.Template(value).safe_substitute(
            own, COVEY_SESSION_DIR=room.session, COVEY_RANDOM=secrets.token_hex(16)
        )
        if "COVEY_" in value
        else value
        for name, value in turn.settings.env.items()
    }
    sandboxed = _is_sandboxed(turn.host, turn.settings)
    usual = toolchain_environment(room if sandboxed else None, turn.cwd)
    if turn.checkout:
        # A checkout has the identity of whoever sent it, and these would win over that.
        usual = {name: value for name, value in usual.items() if not name.startswith(("GIT_AUTHOR_", "GIT_COMMITTER_"))}
    passed = {name: os.environ[name] for name in turn.settings.pass_env if name in os.environ and name != "PATH"}
    env = toolchains.overlay(usual, passed, given)
    if (passed or given) and not with_keys:
        for name in lending.foreseen(turn.settings, turn.host.folders, sandboxed=sandboxed).withheld:
            env.pop(name, None)
    toolchains.follow_xdg(env, room, sandboxed=sandboxed)
    return env | _own_code_first(turn, env) | own | {"COVEY_CREDENTIAL": turn.credential}


def _own_code_first(turn: ActiveTurn, env: Mapping[str, str]) -> dict[str, str]:
    if not (turn.checkout or turn.settings.workspace):
        return {}
    base = turn.assignment.base
    roots = editables.import_path(turn.workspace, env["PATH"], [Path(base.path)] * base.deliver)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [*roots, env.get("PYTHONPATH")]))} if roots else {}


def hidden_paths(turn: ActiveTurn) -> tuple[Path, ...]:
    return (*_hidden_from(turn.host, turn.settings), *toolchains.with_secrets())


def _hidden_from(host: Host, worker: WorkerSettings, readable: Iterable[Path] = ()) -> tuple[Path, ...]:
    hidden = host.catalog.node_settings().hidden if worker.hidden is None else worker.hidden
    keys = (path for source in host.secret_sources for path in source())
    given = {host.folders.path(path) for path in (*worker.readable, *worker.writable)}.union(readable)
    credentials = (path for path in map(host.folders.path, CREDENTIALS) if path not in given)
    return (host.folders.home.path, *credentials, *map(host.folders.path, (*hidden, *worker.login.values())), *keys)


def confinement(turn: ActiveTurn) -> Confinement | None:
    """None where the worker runs without a sandbox."""
    if not _is_sandboxed(turn.host, turn.settings):
        return None
    cache = provide(caches(turn.host, turn.row.scope, "turns"))
    writable = (turn.session_dir, turn.workspace, cache)
    return confine(turn.host, turn.settings, writable=writable, readable=turn.readable, network=networks.of_turn(turn))


def confine(
    host: Host,
    worker: WorkerSettings | None,
    *,
    writable: Iterable[Path],
    readable: Iterable[Path],
    network: Network | None = SEALED,
    programs: Iterable[Path] = (),
    env: Mapping[str, str] | None = None,
) -> Confinement | None:
    """A worker's sandbox, or with no worker the node's plain one, with these paths added.

    It shows the installations of `programs`, and those that `env` leads to, which is by default the worker's.
    """
    settings, folders = worker or WorkerSettings.model_construct(), host.folders
    if not _is_sandboxed(host, settings):
        return None
    writable = (*writable, *map(folders.path, settings.writable))
    readable = (*readable, *map(folders.path, settings.readable))
    passed = {name: os.environ[name] for name in settings.pass_env if name in os.environ and name != "PATH"}
    given = passed | settings.env if env is None else dict(env)
    named = toolchains.variables() | given
    named["PATH"] = os.pathsep.join([*toolchains.search_path(), _SCRIPTS, given.get("PATH", "")])
    words = (*settings.command, *(shutil.which(word, path=named["PATH"]) or "" for word in settings.command[:1]))
    own = (word for word in words if os.path.isabs(word) and os.path.isfile(word))
    distrusted = _written_by_workers(host)
    installed = installations.of_programs(named, (*own, *map(str, programs)), distrusted)
    offers, replaced = toolchains.needed(folders.home.path / "tool-caches" / ".settings", named, distrusted)
    if settings.workspace:
        offers += (repositories.of_worktree(folders.path(settings.workspace), distrusted),)
    return Confinement(
        writable=writable,
        readable=readable,
        hidden=_hidden_from(host, settings, readable),
        network=network,
        # An owner who names the file itself gives it whole.
        replaced={file: copy for file, copy in replaced.items() if file not in readable and file not in writable},
        offers=(installed, *offers),
    )


def advice(turn: ActiveTurn, said: str) -> str:
    """What to put after the last words of a command that failed in the worker's sandbox."""
    return unseen.advice(said, confinement(turn), f"the worker {turn.row.task.worker}")


def _written_by_workers(host: Host) -> tuple[str, ...]:
    workers = host.catalog.worker_settings().values()
    named = (path for worker in workers for path in (worker.workspace, *worker.writable) if path)
    return (str(host.folders.home.path), *sorted({str(host.folders.path(path)) for path in named}))


def _is_sandboxed(host: Host, worker: WorkerSettings) -> bool:
    if not (level := levels.level_for(worker.wanted_sandbox(host.catalog.node_settings()))):
        why = "its `sandbox` or `network` demands more of a sandbox than this machine has"
        raise TurnFailed("no_sandbox", f"{why}: {bubblewrap_fault()}")
    return level is not levels.Level.NONE
