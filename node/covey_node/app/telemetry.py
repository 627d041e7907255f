"""Wires up logs, metrics, traces and the probes."""

from typing import TYPE_CHECKING, NamedTuple

from covey.errors import CoveyError, Draining, ShuttingDown, StorageFailed, Unavailable
from covey.shortage import Resource
from covey_node.app.core import Core
from covey_node.telemetry import logs, tracer
from covey_node.telemetry.meters import Meters

if TYPE_CHECKING:
    from aiohttp import web

    from covey_node.telemetry.spans import Spans

# An unready node may be sent nothing more, and so never learn that its disk has room again.
_UNREADY_AFTER_FAULT_S = 30


class Telemetry(NamedTuple):
    meters: Meters
    spans: "Spans | None"


def install(core: Core) -> Telemetry:
    def configure_logs() -> None:
        logs.configure(core.name, core.settings.current.telemetry)

    configure_logs()
    core.settings.on_changed.append(configure_logs)
    meters = Meters(core.store)
    spans = _install_tracing(core)
    _install_probes(core, meters)
    return Telemetry(meters, spans)


def _install_tracing(core: Core) -> "Spans | None":
    if not (provider := tracer.provider(core.name)):
        return None
    from covey_node.telemetry.spans import Spans

    spans = Spans(provider, core.name)
    core.tracers.append(spans.moment)
    core.on_stopping.append(lambda: tracer.flush(provider))
    return spans


def _install_probes(core: Core, meters: Meters) -> None:
    started = False

    async def start() -> None:
        nonlocal started
        started = True

    def why_unready() -> CoveyError | None:
        if core.sending.stopping:
            return ShuttingDown("the node is shutting down", "Send new work to another node.")
        if core.catalog.draining:
            return Draining("the node is draining", "`covey drain --undo` lets it take work again.")
        if not started:
            return Unavailable("the node is starting", "Ask again in a moment.")
        if lacking := core.shortages.survey():
            refusal = StorageFailed if lacking[0] in (Resource.DISK, Resource.INODES) else Unavailable
            what = " and ".join(lacking)
            return refusal(f"the machine is short of {what}", "Work waits, and goes on by itself.", short_of=what)
        if core.store.failed_at and core.clock.now() - core.store.failed_at < _UNREADY_AFTER_FAULT_S:
            return StorageFailed("the node's last commit failed", "See its log, and make room on its disk.")
        return None

    def routes() -> "list[web.RouteDef]":
        from covey_node.api.http import probes

        return probes.routes(why_unready, lambda: core.settings.current.telemetry.open_metrics, scrape)

    async def scrape() -> bytes:
        from covey_node.telemetry.metrics import Sources, exposition

        mesh = core.mesh
        return await exposition(
            Sources(core.name, core.store, core.clock, meters, mesh.directory, mesh.links, core.outbox, core.shortages)
        )

    core.on_started.append(start)
    core.http.routes.append(routes)
