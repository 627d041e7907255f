"""Keeps out the requests that another site's page makes a browser send. It stands in front of every route.

`Origin` gives such a page away. One whose name was made to resolve to loopback is its own origin, but `Host` has
that name.
"""

import socket

from aiohttp import hdrs, web

from covey.errors import PermissionDenied
from covey_node.membership.settings import ListenSettings, is_loopback, is_wildcard, site_of, split_address

_REMEDY = (
    "If that is this node, as behind a proxy or a tunnel, its owner adds the URL to `listen.http_urls`. "
    "Otherwise use the address that `covey status` shows."
)


def require_own_site(request: web.Request, settings: ListenSettings) -> None:
    # Every browser sends a Host, and a health check over HTTP/1.0 may not.
    host = request.headers.get(hdrs.HOST, "").lower()
    if host and _came_over_loopback(request) and not _is_own_host(host, settings):
        raise _refusal(hdrs.HOST, host)
    for origin in request.headers.getall(hdrs.ORIGIN, ()):
        if not _is_own_origin(origin, host, is_secure(request), settings):
            raise _refusal(hdrs.ORIGIN, origin)


def is_secure(request: web.Request) -> bool:
    return request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https"


def _came_over_loopback(request: web.Request) -> bool:
    """A listener on all addresses is on loopback too, and with `[::]` it sees IPv4 addresses as mapped ones."""
    here = request.get_extra_info("sockname")
    return not here or is_loopback(here[0].removeprefix("::ffff:"))


def _is_own_host(host: str, settings: ListenSettings) -> bool:
    """With any port, since a forwarded one is rarely the same."""
    try:
        name = split_address(host)[0].removesuffix(".")
    except ValueError:
        return False
    # Browsers resolve these themselves, and no name server has a say.
    if is_loopback(name) or name.endswith(".localhost"):
        return True
    bound = split_address(settings.http)[0]
    known = [bound, *(site_of(url).host for url in settings.http_urls)]
    if is_wildcard(bound):
        # Many machines resolve their own name to loopback.
        known += [socket.gethostname(), settings.advertise and split_address(settings.advertise)[0]]
    return name in map(str.lower, known)


def _is_own_origin(origin: str, host: str, secure: bool, settings: ListenSettings) -> bool:
    """Another port of the same machine is foreign. A proxy need not say that it has TLS."""
    try:
        site = site_of(origin)
        return site in map(site_of, settings.http_urls) or (
            site == site_of(f"{site.scheme}://{host}") and (site.scheme == "https" or not secure)
        )
    except ValueError:
        return False


def _refusal(header: str, value: str) -> PermissionDenied:
    message = f"the request's {header} is {value[:200]!a}, which is not this node nor in listen.http_urls"
    return PermissionDenied(message, _REMEDY, setting="listen.http_urls")
