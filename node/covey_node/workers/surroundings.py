"""The environment and the sandbox that a turn's processes get."""

import os
import secrets
import shutil
import string
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from covey_node.workers.settings import WorkerSettings
from covey_node.workers.turn import ActiveTurn, Host, TurnFailed
from covey_node.workspaces.sandbox import Confinement, bubblewrap_fault

_SCRIPTS = sysconfig.get_path("scripts")


def base_environment(passed: Iterable[str] = ()) -> dict[str, str]:
    """PATH, HOME, the locale and the named variables of the node's own."""
    names = {"HOME", "LANG", "LANGUAGE", *passed}
    env = {name: os.environ[name] for name in os.environ if name in names or name.startswith("LC_")}
    # So that `covey` works in a turn even if the node was started by its full path.
    folders = [*os.get_exec_path(), _SCRIPTS]
    return env | {"PATH": os.pathsep.join(dict.fromkeys(folders))}


def environment(turn: ActiveTurn) -> dict[str, str]:
    own = {
        "COVEY_TASK_ID": turn.task_id,
        "COVEY_USER": turn.user,
        "COVEY_SESSION_DIR": str(turn.session_dir),
        "COVEY_TURN": str(turn.number),
        "COVEY_ATTEMPT": str(turn.attempt),
    }
    given = {
        name: string.Template(value).safe_substitute(own, COVEY_RANDOM=secrets.token_hex(16))
        if "COVEY_" in value
        else value
        for name, value in turn.settings.env.items()
    }
    return base_environment(turn.settings.pass_env) | given | own | {"COVEY_CREDENTIAL": turn.credential}


def hidden_paths(turn: ActiveTurn) -> tuple[Path, ...]:
    return _hidden_from(turn.host, turn.settings)


def _hidden_from(host: Host, worker: WorkerSettings) -> tuple[Path, ...]:
    hidden = host.catalog.node_settings().hidden if worker.hidden is None else worker.hidden
    keys = (path for source in host.secret_sources for path in source())
    return (host.folders.home.path, *map(host.folders.path, hidden), *keys)


def confinement(turn: ActiveTurn) -> Confinement | None:
    """None where the worker runs without a sandbox."""
    return confine(turn.host, turn.settings, writable=(turn.session_dir, turn.workspace), readable=turn.readable)


def confine(
    host: Host, worker: WorkerSettings | None, *, writable: Iterable[Path], readable: Iterable[Path]
) -> Confinement | None:
    """A worker's sandbox, or with no worker the node's plain one, with these paths added."""
    settings, folders, catalog = worker or WorkerSettings.model_construct(), host.folders, host.catalog
    wanted = settings.sandbox or catalog.node_settings().sandbox
    if wanted == "off":
        return None
    if fault := bubblewrap_fault():
        if wanted == "strict":
            raise TurnFailed("no_sandbox", f'sandbox = "strict", and there is none: {fault}')
        return None
    hidden = _hidden_from(host, settings)
    return Confinement(
        writable=(*writable, *map(folders.path, settings.writable)),
        readable=(*readable, *map(folders.path, settings.readable), *_own_program(settings.command, hidden)),
        hidden=hidden,
    )


def _own_program(command: Sequence[str], hidden: Sequence[Path]) -> list[Path]:
    """A worker's program or script may lie in /tmp, which its sandbox replaces."""
    files = [Path(word) for word in command[:2] if os.path.isabs(word) and os.path.isfile(word)]
    files += [Path(found) for word in command[:1] if (found := shutil.which(word))]
    return [
        file
        for file in files
        if file.is_relative_to("/tmp") and not any(file.resolve().is_relative_to(path) for path in hidden)
    ]
