"""Generated ids. They sort by time, which keeps inserts at the end of an index."""

import functools
import os
import time

ID_CHARS = 20
_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
ID_GLOB = f"[{_ALPHABET}]" * ID_CHARS
_FROM_BYTE = _ALPHABET.encode() * 8


def new_id() -> str:
    """Nine characters of milliseconds and eleven random ones."""
    now_ms = time.time_ns() // 1_000_000
    return f"{_stamp(now_ms >> 5)}{_ALPHABET[now_ms & 31]}{os.urandom(11).translate(_FROM_BYTE).decode()}"


@functools.lru_cache(maxsize=1)
def _stamp(ticks: int) -> str:
    return "".join([_ALPHABET[ticks >> shift & 31] for shift in range(35, -1, -5)])


def run_task_id(run_key: str, node: str) -> str:
    """A run's task starts on its order's node, wherever its user asked, so its id says where to find it."""
    return f"run-{run_key}.{node}"


def node_of_run_task(task_id: str) -> str:
    return task_id.rpartition(".")[2] if task_id.startswith("run-") else ""
