"""Threads for blocking work, which go on serving when the machine will start no more."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

# As many as Python's own pool may have.
_USUAL = min(32, (os.cpu_count() or 1) + 4)


class Threads(ThreadPoolExecutor):
    """All are started at once.

    The plain pool starts them late. When one cannot start it raises, and yet runs the job behind its caller's back.
    And one that finds no memory as it starts holds its caller for good.
    """

    def __init__(self, name: str, count: int = _USUAL) -> None:
        super().__init__(count, name)
        all_there = threading.Event()
        try:
            for _ in range(count):
                self.submit(all_there.wait)
        finally:
            all_there.set()
