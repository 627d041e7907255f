"""Keeps the connections at all of a node's ports within its open files, with room left for the next one.

gRPC accepts on threads of its own, and can only turn away new connections, which is just what idle ones would bring
about. So the sockets are found among the process's descriptors and shut down there, and the server that has them
closes them. A connection is a *stranger* until it has shown a credential, and the oldest strangers go first.
"""

import asyncio
import contextlib
import logging
import os
import socket
import stat
import time
from collections import Counter
from collections.abc import Iterator

from covey.errors import LimitExceeded
from covey_node import open_files

log = logging.getLogger(__name__)

# However many files there may be: each takes memory.
MAX_STRANGERS = 1024
# Of one user at one port. A connection takes about 90 kB with TLS, and 15 kB without.
MAX_WITH_TLS, MAX_PLAIN = 2_000, 10_000
_RECOUNT_AFTER_S = 0.05
_WARN_AFTER_S = 60

# The port that it came to, and the host and port that it came from.
Line = tuple[int, str, int]
# Its descriptor and inode. A count makes and hashes thousands, so it is no class.
_Socket = tuple[int, int]


class Crowd:
    def __init__(self) -> None:
        # How many strangers each port may have.
        self.ports: dict[int, int] = {}
        # The last quarter is for the node's own files, processes and calls.
        self.room = open_files.limit() * 3 // 4
        # Strangers keep the rest, so that a newcomer has time to say who it is.
        self._most_held = self.room * 7 // 8
        # Oldest first. A socket with no line is not of these ports, or has been shut down.
        self._lines: dict[_Socket, Line | None] = {}
        self._holders: dict[Line, str] = {}
        self._held_at: Counter[tuple[int, str]] = Counter()
        self._arrivals = 0
        self._fresh_until = self._warned_at = -float("inf")

    @property
    def _step(self) -> int:
        """A count costs as much as there are sockets, so it is shared among a part of that many arrivals."""
        return max(min(self.room // 24, 32), len(self._lines) // 32, 1)

    def arrived(self) -> None:
        """A port has accepted a connection."""
        self._arrivals += 1
        if self._arrivals == self._step:
            asyncio.get_running_loop().call_soon(self._make_room)

    def admit(self, port: int, host: str, from_port: int, holder: str, *, tls: bool) -> None:
        """When all room is taken, whoever holds the most gives up a connection, or is refused this one."""
        if (line := _line(port, host, from_port)) in self._holders:
            return
        most_each = MAX_WITH_TLS if tls else MAX_PLAIN
        is_full = len(self._holders) >= self._most_held or self._held_at[port, holder] >= most_each
        if is_full and time.monotonic() > self._fresh_until:
            self._make_room()
        if self._held_at[port, holder] >= most_each:
            said = f"a user may have {most_each:,} connections at this port"
            raise LimitExceeded(said, "Close some, or make more calls on each.", limit="max_connections")
        if len(self._holders) >= self._most_held:
            held = Counter(self._holders.values())
            [(greediest, most)] = held.most_common(1)
            newest = (
                found for found, its in reversed(self._lines.items()) if its and self._holders.get(its) == greediest
            )
            if held[holder] + 1 >= most or not (victim := next(newest, None)):
                raise LimitExceeded(
                    f"the node has room for {self._most_held:,} connections, of which you have {held[holder]:,}",
                    "Close some, or have the node's limit on open files raised.",
                    limit="max_connections",
                )
            self._shut(victim)
        self._holders[line] = holder
        self._held_at[port, holder] += 1

    def _make_room(self) -> None:
        self._count()
        left, left_at = min(self.room - len(self._holders) - self._step, MAX_STRANGERS), dict(self.ports)
        for found, line in reversed([*self._lines.items()]):
            if line and line not in self._holders:
                if left > 0 and left_at.get(line[0], 0) > 0:
                    left, left_at[line[0]] = left - 1, left_at[line[0]] - 1
                else:
                    self._shut(found)

    def _count(self) -> None:
        began_s, sockets = time.thread_time(), dict.fromkeys(_sockets())
        self._lines = {found: line for found, line in self._lines.items() if found in sockets}
        self._lines |= {found: self._line_of(found) for found in sockets if found not in self._lines}
        self._holders = {line: self._holders[line] for line in self._lines.values() if line and line in self._holders}
        self._held_at = Counter([(line[0], holder) for line, holder in self._holders.items()])
        self._arrivals = 0
        self._fresh_until = time.monotonic() + max(_RECOUNT_AFTER_S, 10 * (time.thread_time() - began_s))

    def _line_of(self, found: _Socket) -> Line | None:
        with contextlib.suppress(OSError), _borrowed(found[0]) as end:
            if end.family in (socket.AF_INET, socket.AF_INET6) and (port := end.getsockname()[1]) in self.ports:
                return _line(port, *end.getpeername()[:2])
        return None

    def _shut(self, found: _Socket) -> None:
        if line := self._lines[found]:
            self._holders.pop(line, None)
        self._lines[found], (fd, inode) = None, found
        with contextlib.suppress(OSError), _borrowed(fd) as end:
            # Its server may have closed it since the count, and the number may be another socket's.
            if os.fstat(fd).st_ino == inode:
                end.shutdown(socket.SHUT_RDWR)
        if time.monotonic() - self._warned_at > _WARN_AFTER_S:
            self._warned_at = time.monotonic()
            log.warning("There are too many connections. Some are closed, first those that have shown no credential")


def _line(port: int, host: str, from_port: int) -> Line:
    """A socket of both families spells an IPv4 address in its own way, and gRPC a zone."""
    return port, host.removeprefix("::ffff:").partition("%")[0], from_port


def _sockets() -> Iterator[_Socket]:
    try:
        fds = sorted(map(int, os.listdir("/dev/fd")))
    except OSError:
        # No descriptor is left to list them with, so all are in use.
        fds = list(range(open_files.limit()))
    for fd in fds:
        try:
            facts = os.fstat(fd)
        except OSError:
            continue
        if stat.S_ISSOCK(facts.st_mode):
            yield fd, facts.st_ino


@contextlib.contextmanager
def _borrowed(fd: int) -> Iterator[socket.socket]:
    end = socket.socket(fileno=fd)
    try:
        yield end
    finally:
        end.detach()
