"""Which addresses a sandbox may reach. Nothing here looks a name up or opens a connection."""

import contextlib
import functools
import re
import socket
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal, Self

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network
Service = tuple[str | Address, int]
Mode = Literal["public", "listed", "none"]

_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_ENTRY = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")


def _ranges(written: str) -> tuple[Range, ...]:
    return tuple(map(ip_network, written.split()))


# The machine itself, and the services at which clouds hand it its credentials.
_MACHINE = _ranges("""0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 168.63.129.16 100.100.100.200 192.0.0.192
    ::/127 fe80::/10 fd00:ec2::/32 fd20:ce::254""")
_PRIVATE = _ranges("""10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3
    ::/3 4000::/2 8000::/1 2001::/32""")
_ANY_OWN = _ranges("0.0.0.0 ::")
_NAT64 = IPv6Network("64:ff9b::/96")
# No public server has such a name. Only a proxy of the machine's could find it.
_INTERNAL = re.compile(r"[^.]+|.*\.(local|localhost|localdomain|internal|intranet|lan|home|corp|svc|arpa)")


def host_of(text: str) -> str | Address:
    """A name or an address in the one spelling in which they are compared."""
    with contextlib.suppress(ValueError):
        return _unwrapped(ip_address(text))
    if not _NAME.fullmatch(name := text.encode("idna").decode().lower().removesuffix(".")):
        raise ValueError(f"{text[:100]!r} is not a host")
    if not re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2]):
        return name
    # Programs differ on what 010.1 is, so another proxy must never be handed that as a name.
    try:
        return IPv4Address(socket.inet_aton(name))
    except OSError:
        raise ValueError(f"{name!r} is not an address") from None


def _unwrapped(address: Address) -> Address:
    return address if isinstance(address, IPv4Address) else address.ipv4_mapped or IPv6Address(int(address))


def written(host: str | Address, port: int) -> str:
    return f"[{host}]:{port}" if isinstance(host, IPv6Address) else f"{host}:{port}"


@dataclass(frozen=True, slots=True)
class Entry:
    """One entry of `reach`."""

    # A name that begins with a dot stands for all below it.
    hosts: str | Range
    # 0 for any.
    port: int

    def covers(self, host: str | Address, port: int) -> bool:
        if self.port not in (0, port):
            return False
        if not isinstance(self.hosts, str):
            return not isinstance(host, str) and host in self.hosts
        return isinstance(host, str) and (host.endswith(self.hosts) if self.hosts[0] == "." else host == self.hosts)


@functools.lru_cache(1024)
def entry(text: str) -> Entry:
    with contextlib.suppress(ValueError):
        return Entry(ip_network(text, strict=False), 0)
    if (parts := _ENTRY.fullmatch(text)) and 0 < int(parts["port"] or 1) < 2**16:
        host, port = parts["six"] or parts["host"], int(parts["port"] or 0)
        with contextlib.suppress(ValueError):
            return Entry(ip_network(host, strict=False), port)
        with contextlib.suppress(ValueError):
            if isinstance(name := host_of(host.removeprefix("*.")), str):
                return Entry("." * host.startswith("*.") + name, port)
    raise ValueError(f"{text!r} must be a host, *.domain, address or range, with or without :port, and no http://")


@dataclass(frozen=True, slots=True)
class Network:
    """What one sandbox may reach."""

    mode: Mode = "none"
    entries: tuple[Entry, ...] = ()
    # The machine's own proxies by scheme, and under `no` the hosts that do without.
    proxies: Mapping[str, str] = field(default_factory=dict)
    # Given a notice of each refusal. With none, the sandbox has no way out at all.
    on_refused: Callable[[str], None] | None = None
    # What a notice calls the list that would allow more.
    setting: str = "`reach`"

    def reaching(self, *more: str) -> Self:
        """With more entries, written as those of `reach` are."""
        return replace(self, entries=(*self.entries, *map(entry, more)))

    def may_look_up(self, host: str | Address, port: int) -> bool:
        """A look-up alone carries a name out."""
        return self.mode == "public" or self._names(host, port)

    def allows(self, host: str | Address, address: Address, port: int, own: Collection[Range]) -> bool:
        """Whether `address`, which `host` stands for, may be dialed. `own` has the machine's addresses."""
        address = _unwrapped(address)
        if self._names(address, port):
            return True
        behind = _behind_translation(address)
        if any(behind in each for each in (*_MACHINE, *own)):
            # Whoever answers for a listed name must not be able to point it at any port of the machine.
            return any(each.port and each.covers(host, port) for each in self.entries)
        return self._names(host, port) or (self.mode == "public" and not any(behind in each for each in _PRIVATE))

    def allows_unresolved(self, name: str, port: int) -> bool:
        """For a name that only the machine's own proxy can look up."""
        return self._names(name, port) or (self.mode == "public" and not _INTERNAL.fullmatch(name))

    def services(self) -> dict[tuple[Address, int], str | Address]:
        """What can be dialed from inside with no proxy, and in any protocol: each single address with a port."""
        found: dict[tuple[Address, int], str | Address] = {}
        for each in (each for each in self.entries if each.port):
            if each.hosts in ("localhost", *_ANY_OWN):
                found |= {(ip_address(inside), each.port): "localhost" for inside in ("127.0.0.1", "::1")}
            elif not isinstance(each.hosts, str) and each.hosts.num_addresses == 1:
                found[each.hosts[0], each.port] = each.hosts[0]
        return found

    def _names(self, host: str | Address, port: int) -> bool:
        return any(each.covers(host, port) for each in self.entries)


SEALED = Network()


def _behind_translation(address: Address) -> Address:
    if isinstance(address, IPv4Address):
        return address
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour or address
