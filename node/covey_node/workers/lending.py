"""Which of its owner's keys and logins a worker's program gets, and in what form."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from covey_node.keys.loans import Loan, holds_secret
from covey_node.keys.programs import lend
from covey_node.workers import logins
from covey_node.workers.folders import Folders
from covey_node.workers.presets import PRESETS, preset_of
from covey_node.workers.settings import WorkerSettings


def own_variables(worker: WorkerSettings) -> dict[str, str]:
    """As the owner gave them. One that is made anew for each turn is no secret of theirs."""
    given = logins.variables(worker).items()
    return {name: value for name, value in given if value and "COVEY_RANDOM" not in value}


def loan_for(worker: WorkerSettings, loan: Loan, *, sandboxed: bool) -> Loan:
    program, swap = "", worker.keys == "outside"
    if worker.runner == "acp" and (program := preset_of(worker.command, worker.env)):
        # With its state elsewhere, it has settings that are not known here.
        state = {name: value for name, value in PRESETS[program].env.items() if "COVEY_SESSION_DIR" in value}
        swap &= state.items() <= worker.env.items() and worker.auth_method != "vertex-ai"
    elif worker.runner == "command" and sandboxed and Path(worker.command[0]).name == "claude":
        # Outside a sandbox it would read its owner's settings, which may name another server.
        program = "claude"
    lend(loan, program, agent=worker.runner == "acp", swap=swap)
    if worker.runner == "acp" and holds_secret(list(worker.command)):
        loan.inside.append("its command")
    if worker.keys == "inside":
        loan.withheld.clear()
    elif worker.runner == "model":
        # The node calls its model, so no process of its own needs a key.
        loan.inside.clear()
    loan.inside += _shown_logins(worker)
    return loan


def _shown_logins(worker: WorkerSettings) -> list[str]:
    """A sandbox hides the agents' logins, unless a setting names one or its folder and it is not the worker's own."""
    files = {file for preset in PRESETS.values() for file in preset.login.values()} - {*worker.login.values()}
    places = {place for file in files for place in (file, os.path.dirname(file))} | {"~/.claude.json"}
    real = {Path(os.path.expanduser(place)) for place in places}
    return [path for path in (*worker.readable, *worker.writable) if Path(os.path.expanduser(path)) in real]


def foreseen(worker: WorkerSettings, folders: Folders, *, sandboxed: bool) -> Loan:
    """What a turn would get now."""
    files: dict[str, bytes | None] = {}
    if worker.runner == "acp":
        try:
            files = logins.lent(worker, folders)
        except OSError:
            files = dict.fromkeys(worker.login, b"unreadable")
    return loan_for(worker, Loan(own_variables(worker), files), sandboxed=sandboxed)


def stamp(worker: WorkerSettings, folders: Folders) -> Mapping[str, object]:
    """Changes whenever one of its login files does."""
    found = {}
    for written in worker.login.values():
        with contextlib.suppress(OSError):
            status = os.stat(folders.path(written))
            found[written] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return found
