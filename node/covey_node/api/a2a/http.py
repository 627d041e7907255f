"""A2A's routes on the HTTP port: the cards, JSON-RPC and REST."""

from aiohttp import hdrs, web

from covey_node.api.a2a.door import A2aDoor
from covey_node.api.http.access import public
from covey_node.api.http.answers import answer
from covey_node.api.http.asgi import serve_asgi
from covey_node.api.http.sites import is_secure

_CARD = "/.well-known/agent-card.json"


def routes(door: A2aDoor) -> list[web.RouteDef]:
    @public
    async def card(request: web.Request) -> web.Response:
        authorization, worker = request.headers.get(hdrs.AUTHORIZATION, ""), request.match_info.get("worker", "")
        return answer(await (await door.loaded()).card_json(authorization, _origin(request), worker))

    async def call(request: web.Request) -> web.StreamResponse:
        return await serve_asgi((await door.loaded()).application, request, covey_origin=_origin(request))

    return [
        *(web.get(prefix + _CARD, card) for prefix in ("", "/a2a", "/a2a/workers/{worker}")),
        *(web.post(path, call) for path in ("/a2a", "/a2a/")),
        web.route(hdrs.METH_ANY, "/a2a/rest/{path:.+}", call),
    ]


def _origin(request: web.Request) -> str:
    """Where this client found the node. It goes back to that client alone, in an answer that is not cached."""
    return f"{'https' if is_secure(request) else 'http'}://{request.host.encode('ascii', errors='replace').decode()}"
