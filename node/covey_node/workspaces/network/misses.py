"""Finds the connections that went past a sandbox's proxy, and so failed with no word of why."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

_SYN, _LISTENING = 0x02, "0A"
# More than the socket's buffer holds. The rest between two reads bounds what a flood costs the node.
_MOST_AT_ONCE, _REST_S = 512, 0.02


class Handshakes:
    """Follows how those on a sandbox's loopback end."""

    def __init__(self, packets: socket.socket) -> None:
        self._packets, self._loop = packets, asyncio.get_running_loop()
        self._refused, self._answered = dict[int, None](), dict[int, None]()
        self._resting: asyncio.TimerHandle | None = None
        self._loop.add_reader(packets, self._on_packets)

    def close(self) -> None:
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._packets)
        self._packets.close()

    def ports_of_the_machine(self) -> list[int]:
        """Those that were tried inside, where nothing ever answered, while the machine has a service there.

        A test that waits for its own server to start, or that expects a refusal, is none of these.
        """
        self._read()
        missed = [port for port in self._refused if port not in self._answered]
        served = set(_listening()) if missed else ()
        return [port for port in missed if port in served]

    def _on_packets(self) -> None:
        self._read()
        self._loop.remove_reader(self._packets)
        self._resting = self._loop.call_later(_REST_S, self._loop.add_reader, self._packets, self._on_packets)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MOST_AT_ONCE):
                packet = self._packets.recv(80, socket.MSG_DONTWAIT)
                tcp = packet[(packet[0] & 15) * 4 :]
                (self._answered if tcp[13] & _SYN else self._refused)[int.from_bytes(tcp[:2])] = None


def lacked_a_route(counters_fd: int) -> bool:
    """Or a name server on the machine's loopback, such as systemd's."""
    lines = [line.split() for line in os.pread(counters_fd, 8192, 0).decode().splitlines()]
    tables = (zip(names, values, strict=True) for names, values in zip(lines[::2], lines[1::2], strict=True))
    return any(name in ("OutNoRoutes", "NoPorts") and value != "0" for table in tables for name, value in table)


def _listening() -> Iterator[int]:
    for table in Path("/proc/net").glob("tcp*"):
        with table.open() as lines:
            next(lines)
            # The kernel lists the listeners first.
            for _, local, _, state, *_ in map(str.split, lines):
                if state != _LISTENING:
                    break
                yield int(local.rpartition(":")[2], 16)
