"""Opens a sandbox's connection to the outside: looks the name up once, and dials only addresses that were judged."""

import asyncio
import base64
import contextlib
import functools
import os
import socket
import ssl
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import aiohappyeyeballs
import psutil

from covey.shortage import unless_shortage
from covey_node.threads import Threads
from covey_node.workspaces.network.rules import Address, Network, Range, entry, written
from covey_node.workspaces.toolchains.environment import AUTHORITIES

PIECE_BYTES = 32 * 1024
_LOOK_UPS, _LOOK_UPS_OF_ONE = 8, 2
_NEXT_ADDRESS_AFTER_S = 0.25

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Headers = list[tuple[bytes, bytes]]


class Refused(Exception):
    """Its text is what `reach` would have to name."""


@dataclass(frozen=True, slots=True)
class Route:
    streams: Streams
    # Only if it leads to the machine's own proxy: what that must be told with each request.
    proxy_headers: Headers | None = None


class Dialer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._look_ups = asyncio.Semaphore(_LOOK_UPS_OF_ONE)

    async def dial(self, scheme: str, host: str | Address, port: int, *, with_tls: bool = False) -> Route:
        """`with_tls` is for a program that leaves that to its proxy."""
        network, refusal = self._network, Refused(written(host, port))
        if not network.may_look_up(host, port):
            raise refusal
        proxy = proxy_for(network.proxies, scheme, host, port)
        try:
            addresses = await self._look_up(host)
        except socket.gaierror:
            if not proxy:
                raise
            if not network.allows_unresolved(str(host), port):
                raise refusal from None
            return await _dial_proxy(proxy)
        own = _own_ranges()
        allowed = [address for address in addresses if network.allows(host, address, port, own)]
        # Another proxy chooses among the addresses itself.
        if not allowed or (proxy and allowed != addresses):
            raise refusal
        if proxy and not allowed[0].is_loopback:
            return await _dial_proxy(proxy)
        return Route(await _connect(allowed, port, str(host) if with_tls else ""))

    async def dial_service(self, host: str | Address, port: int) -> Streams:
        return await _connect(await self._look_up(host), port)

    async def _look_up(self, host: str | Address) -> list[Address]:
        if not isinstance(host, str):
            return [host]
        async with self._look_ups:
            found = await asyncio.get_running_loop().run_in_executor(
                _threads(), socket.getaddrinfo, host, None, 0, socket.SOCK_STREAM
            )
        return [ip_address(where[0]) for *_, where in found]


def proxy_for(proxies: Mapping[str, str], scheme: str, host: str | Address, port: int) -> SplitResult | None:
    if not (url := proxies.get(scheme) or proxies.get("all")):
        return None
    if urllib.request.proxy_bypass_environment(written(host, port), proxies):  # type: ignore[attr-defined]
        return None
    # Clusters name their ranges there too.
    for word in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if entry(word.strip()).covers(host, port):
                return None
    return urlsplit(url if "://" in url else f"http://{url}")


async def opened(tls_name: str = "", **where: Any) -> Streams:
    """With small buffers, since a command may have hundreds of connections that it does not read."""
    if tls_name:
        where |= {"ssl": await trust_of(os.environ), "server_hostname": tls_name}
    _, writer = streams = await asyncio.open_connection(limit=PIECE_BYTES // 2, **where)
    writer.transport.max_size = PIECE_BYTES  # type: ignore[attr-defined]
    # Under TLS, an empty buffer would count as full at a limit of 0.
    writer.transport.set_write_buffer_limits(1 if tls_name else 0)
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return streams


async def trust_of(variables: Mapping[str, str]) -> ssl.SSLContext:
    """The system's authorities, and those that a program with these variables would be told of."""
    names = (*AUTHORITIES.split(), "CODEX_CA_CERTIFICATE")
    return await asyncio.to_thread(_trusting, frozenset(filter(None, map(variables.get, names))))


@functools.lru_cache(8)
def _trusting(authorities: frozenset[str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in authorities:
        with unless_shortage(OSError):
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
    return context


@functools.cache
def _threads() -> Threads:
    """A name server that does not answer must not hold up the node's other threads."""
    return Threads("covey-names", _LOOK_UPS)


def _own_ranges() -> list[Range]:
    """With IPv6 the neighbours too, since a home's or an office's own network has public addresses there."""
    found = []
    for card in psutil.net_if_addrs().values():
        for each in (each for each in card if each.family in (socket.AF_INET, socket.AF_INET6)):
            address = ip_address(each.address.partition("%")[0])
            is_alone = isinstance(address, IPv4Address) or not each.netmask
            bits = address.max_prefixlen if is_alone else int(ip_address(each.netmask or 0)).bit_count()
            found.append(ip_network((address, bits), strict=False))
    return found


async def _connect(addresses: list[Address], port: int, tls_name: str = "") -> Streams:
    targets = [
        (socket.AF_INET if each.version == 4 else socket.AF_INET6, socket.SOCK_STREAM, 0, "", (str(each), port))
        for each in addresses
    ]
    connected = await aiohappyeyeballs.start_connection(targets, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S)
    return await opened(tls_name, sock=connected)


async def _dial_proxy(proxy: SplitResult) -> Route:
    if proxy.scheme not in ("http", "https"):
        raise OSError('the machine\'s proxy is not an HTTP proxy. Name one that is, or set network = "host"')
    is_tls, headers = proxy.scheme == "https", Headers()
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers.append((b"proxy-authorization", b"Basic " + base64.b64encode(login.encode())))
    host, port = proxy.hostname or "", proxy.port or (443 if is_tls else 80)
    return Route(await opened(host if is_tls else "", host=host, port=port), headers)
