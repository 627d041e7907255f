"""Wires A2A: the door on both ports, and the `a2a` runner."""

import asyncio
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from covey_node.api.a2a.door import A2aDoor
from covey_node.app.core import Core
from covey_node.workers.turn import ActiveTurn

if TYPE_CHECKING:
    from aiohttp import web


def install(core: Core) -> None:
    door = A2aDoor(core.name, core.operations, core.tokens, core.mesh.reach, lambda: core.http.url)

    def routes() -> "list[web.RouteDef]":
        from covey_node.api.a2a import http

        return http.routes(door)

    def token_files() -> list[Path]:
        return [core.folders.path(w.token_file) for w in core.settings.current.workers.values() if w.token_file]

    core.http.routes.append(routes)
    core.mesh.reach.api.services.append(door.add_to)
    core.runners["a2a"], core.probes["a2a"] = _run, _probe
    core.host.secret_sources.append(token_files)


async def _run(turn: ActiveTurn) -> None:
    await _import_sdk()
    from covey_node.agents.a2a import runner

    await runner.run(turn)


async def _probe(turn: ActiveTurn) -> str:
    await _import_sdk()
    from covey_node.agents.a2a import runner

    return await runner.probe(turn)


async def _import_sdk() -> None:
    """The first import takes about a second, in which the event loop has other work."""
    await asyncio.to_thread(importlib.import_module, "covey_node.agents.a2a.runner")
