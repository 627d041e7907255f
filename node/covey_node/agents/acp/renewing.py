"""Renews the owner's login before it runs out, and puts the new tokens in the owner's own file.

The agent does it, in a turn of its own that sees no task's prompt or files. So what it writes can be trusted.
"""

import asyncio
import contextlib
import hashlib
import json
import logging
import math
import os
import tempfile
from pathlib import Path
from typing import Any

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey_node.agents.acp import choices, files
from covey_node.agents.acp.agent import TRIAL_PROMPT, started
from covey_node.keys.leftovers import RENEWAL
from covey_node.keys.loans import parsed
from covey_node.tasks.briefing import Briefing
from covey_node.tasks.rows import Row
from covey_node.trees.removing import clear
from covey_node.workers import logins
from covey_node.workers.turn import ActiveTurn

log = logging.getLogger(__name__)

_MARGIN_S = 900
# Beside the agent's copy: the refresh tokens that it was given to use.
_USED = "used.json"

# One at a time for each file, whichever workers share it.
_under_way: dict[Path, asyncio.Task[None]] = {}
# Tokens that the agent did not renew though it worked with a model: they are another provider's.
_unused: set[tuple[str, str]] = set()


async def fresh_logins(turn: ActiveTurn) -> dict[str, bytes | None]:
    for name, original in logins.originals(turn.settings, turn.host.folders).items():
        path = original.resolve()
        if path not in _under_way and _due(turn, name, path):
            _under_way[path] = asyncio.create_task(_renew(turn, name, path))
        if renewal := _under_way.get(path):
            # A stop must not come between the provider's answer and the owner's file.
            with turn.clock_stopped():
                await asyncio.shield(renewal)
    return await asyncio.to_thread(logins.lent, turn.settings, turn.host.folders)


def _due(turn: ActiveTurn, name: str, path: Path) -> dict[str, str]:
    """The refresh tokens to use now, by entry. None of a file that could not take the new ones."""
    if not ((form := logins.FORMATS.get(name)) and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        return {}
    return {
        entry: grant[form.refresh_key]
        for entry, grant in form.grants(logins.needed(name, path.read_bytes(), turn.settings))
        if form.ends_at(grant) < turn.host.clock.now() + _MARGIN_S
        and (grant[form.refresh_key], choices.model_for(turn)) not in _unused
    }


async def _renew(asking: ActiveTurn, name: str, path: Path) -> None:
    form, host, model = logins.FORMATS[name], asking.host, choices.model_for(asking)
    worker = asking.settings.model_copy(update={"permissions": "deny", "workspace": "", "writable": ()})
    row = Row(Task(task_id="renewal", worker=RENEWAL, session=hashlib.sha256(bytes(path)).hexdigest()[:16]), RENEWAL)
    own = ActiveTurn(host, row, Assignment(), worker, Briefing(), asking.output, 2 * worker.start_timeout_s)
    folder = host.folders.session(row)

    async def run(turn: ActiveTurn) -> None:
        aged = logins.needed(name, path.read_bytes(), worker)
        for entry, grant in list(form.grants(aged)):
            if entry in due:
                form.age(aged, grant)
        given = logins.lent(worker, host.folders) | {name: json.dumps(aged).encode()}
        await asyncio.to_thread(files.put, turn.session_dir, {_USED: json.dumps(due).encode()})
        async with started(turn, given) as agent:
            await agent.new_session([])
            # opencode renews a token only when it calls that provider.
            if not _renewed(folder, name):
                if model:
                    await choices.choose(agent, choices.MODEL, model)
                await agent.prompt(TRIAL_PROMPT)

    try:
        # A node that was killed during a renewal has left the only tokens that work.
        await asyncio.to_thread(_put_back, folder, name, path)
        if due := _due(asking, name, path):
            await asyncio.create_task(own.run(run))
            if await asyncio.to_thread(_put_back, folder, name, path):
                return
            if own.failure:
                log.warning("The login %s could not be renewed: %s", path, own.failure.reason)
            else:
                _unused.update((token, model) for token in due.values())
    finally:
        del _under_way[path]


def _renewed(folder: Path, name: str) -> dict[str, Any]:
    """The grants of the agent's copy that are no longer as they were aged."""
    form, used = logins.FORMATS[name], parsed(files.read(folder / _USED))
    grants = form.grants(parsed(files.read(folder / name)))
    return {entry: grant for entry, grant in grants if entry in used and 1 < form.ends_at(grant) < math.inf}


def _put_back(folder: Path, name: str, path: Path) -> bool:
    """Keeps what the owner's own agent wrote meanwhile, so a newer login of theirs wins. Then the copy goes."""
    form, login = logins.FORMATS[name], parsed(path.read_bytes())
    used, copy = (parsed(files.read(folder / file)) for file in (_USED, name))
    unchanged = {entry for entry, grant in form.grants(login) if grant[form.refresh_key] == used.get(entry)}
    if new := {entry: grant for entry, grant in _renewed(folder, name).items() if entry in unchanged}:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
            json.dump(login | new | {key: copy[key] for key in copy.keys() & {"last_refresh"}}, draft, indent=2)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)
    with contextlib.suppress(OSError):
        clear(folder)
    return bool(new)
