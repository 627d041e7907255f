"""Keeps a command that shares the machine's network to its proxy, its named services and its own servers.

Landlock knows ports, but no addresses, and takes no rule once a command runs. So it allows only the ports of the
proxy and the services. The keeper makes each TCP socket, tied to loopback, and itself dials a server that the command
has started.
"""

import errno
import os
import socket
from collections.abc import Iterator

from covey_node.workspaces.landlock.calls import Call
from covey_node.workspaces.landlock.ruleset import SCOPE_ABI, UDP_ABI, UNIX_ABI

Place = tuple[str, int]

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_KIND_BITS, _LISTENING, _DNS_PORT = 0xF, "0A", 53
_MOST_REFUSED, _MOST_REMEMBERED = 5, 4096


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address in ("::1", "::", "0.0.0.0")


class Sockets:
    def __init__(self, abi: int, places: set[Place] | None) -> None:
        """With no `places` the network is the machine's own."""
        self._abi, self._places = abi, places
        # Where Landlock holds all else but these, one that leads to Docker or systemd would give the account away.
        self._forbids_unix = SCOPE_ABI <= abi < UNIX_ABI
        # The inodes of those on which the command has listened.
        self._servers: set[int] = set()
        # As `reach` would name them. "-" stands for a name that it tried to look up.
        self.refused: dict[str, None] = {}

    def make(self, call: Call) -> None:
        family, flags, protocol = map(call.integer, range(3))
        kind = flags & _KIND_BITS
        if family == socket.AF_UNIX:
            # A pair of streams can never be connected to anything else.
            is_sealed = call.name == "socketpair" and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
            allowed = is_sealed or not self._forbids_unix
        elif family not in _INTERNET or call.name == "socketpair":
            allowed = family == socket.AF_NETLINK
        elif self._places is None:
            allowed = True
        elif kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP):
            with socket.socket(family) as made:
                # Only a capability can undo this. So a server is out of the reach of other machines.
                made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                made.setblocking(not flags & os.O_NONBLOCK)
                return call.answer_with(made.fileno(), flags)
        else:
            allowed = kind == socket.SOCK_DGRAM and protocol in (0, socket.IPPROTO_UDP) and self._abi >= UDP_ABI
        # Programs that ask for MPTCP go on with TCP after this error.
        return call.go_on() if allowed else call.answer(errno.EPROTONOSUPPORT if protocol > 255 else errno.EACCES)

    def listen(self, call: Call) -> None:
        if len(self._servers) >= _MOST_REMEMBERED:
            self._servers &= {inode for _, inode in _listeners()}
        self._servers.add(os.stat(call.descriptor(0)).st_ino)
        call.go_on()

    def connect(self, call: Call) -> None:
        raw = call.read(1, min(max(call.integer(2), 0), 28))
        if (family := int.from_bytes(raw[:2], "little")) not in _INTERNET:
            return call.go_on()
        dialed = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
        address, port = dialed.removeprefix("::ffff:") if "." in dialed else dialed, int.from_bytes(raw[2:4])
        if not os.getxattr(call.descriptor(0), "system.sockprotoname").startswith(b"TCP"):
            if port == _DNS_PORT:
                self._refuse("-")
            return call.go_on()
        if (address, port) in (self._places or ()):
            return call.go_on() if is_loopback(address) else _dial(call, family, dialed, port)
        if not is_loopback(address):
            self._refuse(f"[{address}]:{port}" if ":" in address else f"{address}:{port}")
            return call.answer(errno.ENETUNREACH)
        servers = {inode for at, inode in _listeners() if at == port}
        if servers and servers <= self._servers:
            return _dial(call, family, dialed, port)
        if servers:
            self._refuse(f"127.0.0.1:{port}")
        return call.answer(errno.ECONNREFUSED)

    def _refuse(self, what: str) -> None:
        if len(self.refused) < _MOST_REFUSED:
            self.refused[what] = None


def _dial(call: Call, family: int, address: str, port: int) -> None:
    """A container lets no one borrow another process's socket, so a new one takes its place."""
    flags = int(call.fact(0, "flags"), 8)
    with socket.socket(family) as made:
        if is_loopback(address.removeprefix("::ffff:")):
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made.setblocking(False)
        error = made.connect_ex((address, port))
        # The keeper waits for nothing. On loopback the outcome is known by now; else the first write waits for it.
        if error == errno.EINPROGRESS and not flags & os.O_NONBLOCK:
            error = made.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error in (0, errno.EINPROGRESS):
            made.setblocking(not flags & os.O_NONBLOCK)
            call.replace(0, made.fileno(), flags)
    call.answer(error)


def _listeners() -> Iterator[tuple[int, int]]:
    """The port and the inode of each on the machine."""
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table, "rb") as lines:
            next(lines)
            # The kernel lists them first.
            for words in (line.decode().split() for line in lines):
                if words[3] != _LISTENING:
                    break
                yield int(words[1].rpartition(":")[2], 16), int(words[9])
