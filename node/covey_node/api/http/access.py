"""Who makes a request. Every route needs a bearer token, unless its handler is marked `public`."""

from collections.abc import Callable
from typing import TypeVar

from aiohttp import hdrs, web

from covey_node.membership.crowd import Crowd
from covey_node.users.callers import Caller
from covey_node.users.tokens import Tokens

F = TypeVar("F", bound=Callable[..., object])

TOKENS = web.AppKey("tokens", Tokens)
CROWD = web.AppKey("crowd", Crowd)
_PUBLIC = "covey_public"


def public(handler: F) -> F:
    """For a handler that shows nothing private, or that checks a credential of another kind itself."""
    setattr(handler, _PUBLIC, True)
    return handler


def is_public(handler: object) -> bool:
    return hasattr(handler, _PUBLIC)


def caller_of(request: web.Request) -> Caller:
    """Looks the token up anew each time, so a long stream can ask again whether it still holds."""
    return request.app[TOKENS].bearer(request.headers.get(hdrs.AUTHORIZATION, ""))


def admit(request: web.Request, caller: Caller) -> None:
    """Says whose connection a request has come on."""
    here, there = request.get_extra_info("sockname"), request.get_extra_info("peername")
    if here and there:
        request.app[CROWD].admit(here[1], there[0], there[1], caller.scope, tls=request.secure)
