"""Threads for blocking work, which go on serving when the machine will start no more."""

import contextlib
from concurrent.futures import ThreadPoolExecutor


class Threads(ThreadPoolExecutor):
    """The plain pool raises when a thread cannot start, and yet runs the job later, behind its caller's back.

    This one has a thread from the start, and the job waits for that.
    """

    def __init__(self, most: int | None, name: str) -> None:
        super().__init__(most, name)
        super()._adjust_thread_count()

    def _adjust_thread_count(self) -> None:
        with contextlib.suppress(RuntimeError):
            super()._adjust_thread_count()
