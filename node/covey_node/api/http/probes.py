"""What supervisors ask: `/healthz`, `/readyz` and `/metrics`."""

from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web

from covey.errors import CoveyError
from covey_node.api.http.access import caller_of, public
from covey_node.api.http.answers import answer, refusal_json

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def routes(
    why_unready: Callable[[], CoveyError | None],
    metrics_are_open: Callable[[], bool],
    scrape: Callable[[], Awaitable[bytes]],
) -> list[web.RouteDef]:
    @public
    async def health(_: web.Request) -> web.Response:
        return answer({"status": "ok"})

    @public
    async def readiness(_: web.Request) -> web.Response:
        return answer(refusal_json(why), 503) if (why := why_unready()) else answer({"status": "ready"})

    @public
    async def metrics(request: web.Request) -> web.Response:
        if not metrics_are_open():
            caller_of(request).require_admin("read the metrics, which count every user's work")
        return web.Response(body=await scrape(), headers={hdrs.CONTENT_TYPE: _PROMETHEUS_TEXT})

    return [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)]
