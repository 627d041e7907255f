"""Finds the connections that went past a sandbox's proxy, and so failed with no word of why."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

_SYN, _LISTENING = 0x02, "0A"


def ports_of_the_machine(handshakes: socket.socket) -> list[int]:
    """Loopback ports that were tried inside, where nothing ever answered, while the machine has a service there.

    A test that waits for its own server to start, or that expects a refusal, is none of these.
    """
    refused, answered = dict[int, None](), dict[int, None]()
    with contextlib.suppress(BlockingIOError):
        while packet := handshakes.recv(80, socket.MSG_DONTWAIT):
            tcp = packet[(packet[0] & 15) * 4 :]
            (answered if tcp[13] & _SYN else refused)[int.from_bytes(tcp[:2])] = None
    missed = [port for port in refused if port not in answered]
    served = set(_listening()) if missed else ()
    return [port for port in missed if port in served]


def lacked_a_route(counters_fd: int) -> bool:
    names, values = os.pread(counters_fd, 4096, 0).decode().splitlines()[:2]
    return values.split()[names.split().index("OutNoRoutes")] != "0"


def _listening() -> Iterator[int]:
    for table in Path("/proc/net").glob("tcp*"):
        with table.open() as lines:
            next(lines)
            # The kernel lists the listeners first.
            for _, local, _, state, *_ in map(str.split, lines):
                if state != _LISTENING:
                    break
                yield int(local.rpartition(":")[2], 16)
