"""The settings of a node's listeners and of its trust in peers."""

import ipaddress
import itertools
import re
from typing import NamedTuple, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from covey_node.settings.section import Name, Section

OFF = "off"
DEFAULT_MESH_PORT = 7401
_WEB_PORTS = {"http": 80, "https": 443}
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]{0,252})(?::([0-9]{1,5}))?")


def split_address(address: str) -> tuple[str, int | None]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2] or 0) > 65_535:
        raise ValueError(f"{address!r} is not HOST:PORT with a port up to 65535 (IPv6 goes in brackets)")
    return match[1], int(match[2]) if match[2] else None


class Site(NamedTuple):
    scheme: str
    host: str
    port: int


def site_of(url: str) -> Site:
    scheme, _, address = url.lower().removesuffix("/").partition("://")
    if scheme not in _WEB_PORTS or not _ADDRESS.fullmatch(address):
        raise ValueError(f"{url!r} is not a URL such as https://covey.example:8443, with no path and no `*`")
    host, port = split_address(address)
    return Site(scheme, host, port or _WEB_PORTS[scheme])


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((ip := _ip(host)) and ip.is_loopback)


def is_wildcard(host: str) -> bool:
    return bool((ip := _ip(host)) and ip.is_unspecified)


def local_address(bound: str) -> str:
    """Where this machine reaches one of its own listeners."""
    host, port = split_address(bound)
    return f"127.0.0.1:{port}" if is_wildcard(host) else bound


class ListenSettings(Section):
    api: str = "127.0.0.1:7400"
    """gRPC for clients: TLS and a token. Port 0 takes any free one."""
    mesh: str = f"127.0.0.1:{DEFAULT_MESH_PORT}"
    """gRPC for peers: mutual TLS. `off` for a node that only dials out."""
    http: str = "127.0.0.1:18800"
    """HTTP for clients, or `off`."""
    http_tls: bool = False
    """Serve HTTPS, with the node's own certificate unless `http_certificate` names another."""
    http_certificate: str = ""
    """A PEM file with a certificate and its chain. Setting it turns HTTPS on."""
    http_key: str = ""
    """A PEM file with that certificate's key, if the key is not in the same file."""
    http_urls: tuple[str, ...] = ()
    """Where a proxy or a tunnel offers the HTTP port, such as `https://covey.example`. Requests may name these in
    `Host` and `Origin`."""
    advertise: str = ""
    """`HOST` or `HOST:PORT` at which others reach this node's mesh listener, if not at its own address."""

    @field_validator("api", "mesh", "http")
    @classmethod
    def _is_address(cls, address: str, info: ValidationInfo) -> str:
        if (address != OFF or info.field_name == "api") and split_address(address)[1] is None:
            raise ValueError(f"{address!r} has no port: write HOST:PORT")
        return address

    @field_validator("http_urls")
    @classmethod
    def _are_sites(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        for url in urls:
            site_of(url)
        return urls

    @field_validator("advertise")
    @classmethod
    def _is_reachable(cls, address: str) -> str:
        if address and is_wildcard(split_address(address)[0]):
            raise ValueError(f"{address!r} is not an address that others can dial")
        return address

    @model_validator(mode="after")
    def _are_apart(self) -> Self:
        listeners = {"api": self.api, "mesh": self.mesh, "http": self.http}
        for (one, at), (other, other_at) in itertools.combinations(listeners.items(), 2):
            (host, port), (other_host, other_port) = split_address(at), split_address(other_at)
            if port and port == other_port and host == other_host:
                raise ValueError(f"`{one}` and `{other}` cannot both listen on {at}")
        return self


class MeshSettings(Section):
    vouch: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For a peer's name, or `*` for the others: the only users that it may act for here, and for whom it needs no
    grant. `*` among them is any user. This node's owner always needs a grant."""
    relay: bool = True
    """Carry the traffic of two members that cannot dial each other. This node cannot read it."""


class ClusterSettings(Section):
    founder: Name | None = None
    """Nodes that name the same founder and have the same `COVEY_CLUSTER_SECRET` in their environment form a mesh by
    themselves. It is read at start, and takes a new home."""
    founder_address: str = ""
    """`HOST:PORT` of that node's mesh listener."""

    @model_validator(mode="after")
    def _can_find_founder(self) -> Self:
        if self.founder and not (self.founder_address and split_address(self.founder_address)[1]):
            raise ValueError("`founder` needs `founder_address`, as HOST:PORT")
        return self
