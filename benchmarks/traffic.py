"""Reads from the kernel what the nodes have sent each other, through `ss`."""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class End:
    """One end of a TCP connection. The bytes include TLS, but no TCP or IP header."""

    pid: int
    sent_bytes: int
    sent_packets: int


def ends_at(ports: Iterable[int]) -> list[End]:
    """Both ends of every connection to one of these ports."""
    chosen = " or ".join(f"{side} = :{port}" for port in ports for side in ("sport", "dport"))
    argv = ["ss", "--tcp", "--info", "--processes", "--numeric", "--oneline", "--no-header", "state", "established"]
    listing = subprocess.run([*argv, f"( {chosen} )"], check=True, capture_output=True, text=True).stdout
    return [
        End(_number(line, "pid="), _number(line, "bytes_sent:"), _number(line, "segs_out:"))
        for line in listing.splitlines()
    ]


def _number(line: str, label: str) -> int:
    """`ss` leaves out a count that is zero."""
    return int(found[1]) if (found := re.search(rf"\b{label}(\d+)", line)) else 0
