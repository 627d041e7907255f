"""Renews the owner's login before it runs out, and puts the new tokens in the owner's own file.

The agent does it, in a turn of its own that sees no task's prompt or files. So what it writes can be trusted.
"""

import asyncio
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey_node.agents.acp import files, logins
from covey_node.agents.acp.agent import TRIAL_PROMPT, started
from covey_node.tasks.briefing import Briefing
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn

log = logging.getLogger(__name__)

_MARGIN_S = 900
# No user can have this name, so no task shares its session or its caches.
_SCOPE = "(renewal)"

# One at a time for each file, whichever workers share it.
_under_way: dict[Path, asyncio.Task[None]] = {}
# Tokens that the agent did not renew though it worked: those of a provider that it does not use.
_unused: set[str] = set()


async def fresh_logins(turn: ActiveTurn) -> dict[str, bytes | None]:
    for name, original in logins.originals(turn.settings, turn.host.folders).items():
        path = original.resolve()
        if path not in _under_way and (due := _due(turn, name, path)):
            _under_way[path] = asyncio.create_task(_renew(turn, name, path, due))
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
        entry: token
        for entry, grant in form.grants(logins.needed(name, path.read_bytes(), turn.settings))
        if form.ends_at(grant) < turn.host.clock.now() + _MARGIN_S and (token := grant[form.refresh_key]) not in _unused
    }


async def _renew(asking: ActiveTurn, name: str, path: Path, due: Mapping[str, str]) -> None:
    form, host = logins.FORMATS[name], asking.host
    worker = asking.settings.model_copy(update={"permissions": "deny", "workspace": "", "writable": ()})
    row = Row(Task(task_id="renewal", worker=asking.row.task.worker, session=name.partition("/")[0]), _SCOPE)
    own = ActiveTurn(host, row, Assignment(), worker, Briefing(), asking.output, 2 * worker.start_timeout_s)
    folder = host.folders.session(row)

    def renewed() -> dict[str, Any]:
        copy = logins.parsed(files.read(folder / name))
        grants = {entry: grant for entry, grant in form.grants(copy) if entry in due}
        changed = {entry: grant for entry, grant in grants.items() if form.ends_at(grant) > 1 and grant != aged[entry]}
        return changed and changed | {key: copy[key] for key in copy.keys() & {"last_refresh"}}

    async def run(turn: ActiveTurn) -> None:
        given = logins.lent(worker, host.folders) | {name: json.dumps(aged).encode()}
        async with started(turn, given) as agent:
            await agent.new_session([])
            if not renewed():
                await agent.prompt(TRIAL_PROMPT)

    try:
        aged = logins.needed(name, path.read_bytes(), worker)
        for entry, grant in list(form.grants(aged)):
            if entry in due:
                form.age(aged, grant)
        await asyncio.create_task(own.run(run))
        if changed := renewed():
            await asyncio.to_thread(_put_back, path, form, due, changed)
        elif own.failure:
            log.warning("The login %s could not be renewed: %s", path, own.failure.reason)
        else:
            _unused.update(due.values())
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    finally:
        del _under_way[path]


def _put_back(path: Path, form: logins.Format, used: Mapping[str, str], changed: Mapping[str, Any]) -> None:
    """Keeps what the owner's own agent wrote meanwhile. A newer login of theirs wins."""
    login = logins.parsed(path.read_bytes())
    now = {entry: grant[form.refresh_key] for entry, grant in form.grants(login)}
    if any(now.get(entry) != used[entry] for entry in changed.keys() & used.keys()):
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        json.dump(login | dict(changed), draft, indent=2)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
