"""Wires A2A: the door on both ports, and the `a2a` runner."""

from pathlib import Path
from typing import TYPE_CHECKING

from covey_node.api.a2a.door import A2aDoor
from covey_node.app.core import Core
from covey_node.loading import lazily

if TYPE_CHECKING:
    from aiohttp import web

_RUNNER = "covey_node.agents.a2a.runner"


def install(core: Core) -> None:
    door = A2aDoor(core.name, core.operations, core.tokens, core.mesh.reach, lambda: core.http.url)

    def routes() -> "list[web.RouteDef]":
        from covey_node.api.a2a import http

        return http.routes(door)

    def token_files() -> list[Path]:
        return [core.folders.path(w.token_file) for w in core.settings.current.workers.values() if w.token_file]

    core.http.routes.append(routes)
    core.mesh.reach.api.services.append(door.add_to)
    core.runners["a2a"], core.probes["a2a"] = lazily(_RUNNER, "run"), lazily(_RUNNER, "probe")
    core.host.secret_sources.append(token_files)
