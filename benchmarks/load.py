"""Keeps a number of no-op tasks in flight for a time, and checks every result."""

import asyncio
import threading
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

H = TypeVar("H")
T = TypeVar("T")

# Given how many to keep in flight and for how many seconds, it returns the seconds that each task took.
Load = Callable[[int, float], Awaitable[list[float]]]

IN_FLIGHT = 64
TASKS_PER_S = f"Tasks/s, {IN_FLIGHT} in flight"

_PAYLOAD_BYTES = 200


class WrongResult(Exception):
    """A figure for work that was not done would be worthless, so this ends the run."""


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise WrongResult(fault)


def new_key() -> str:
    return uuid.uuid4().hex


def payload_of(key: str) -> str:
    """It has the key, so that another task's result cannot pass."""
    return key.ljust(_PAYLOAD_BYTES, ".")


def check(key: str, result: object) -> None:
    if result != payload_of(key):
        raise WrongResult(f"sent {payload_of(key)!r} and got {result!r}")


async def warm_up(load: Load, span_s: float) -> None:
    if span_s:
        await load(IN_FLIGHT, span_s)


async def tasks_per_s(load: Load, span_s: float, in_flight: int = IN_FLIGHT) -> float:
    began_at = time.perf_counter()
    done = len(await load(in_flight, span_s))
    return done / (time.perf_counter() - began_at)


def async_load(run: Callable[[str, str], Awaitable[object]]) -> Load:
    """For a client whose `await run(key, payload)` returns the result."""

    async def load(in_flight: int, span_s: float) -> list[float]:
        took_s: list[float] = []
        stop_at = time.perf_counter() + span_s

        async def caller() -> None:
            while not took_s or time.perf_counter() < stop_at:
                key, sent_at = new_key(), time.perf_counter()
                check(key, await run(key, payload_of(key)))
                took_s.append(time.perf_counter() - sent_at)

        await asyncio.gather(*(caller() for _ in range(in_flight)))
        return took_s

    return load


def blocking_load(submit: Callable[[str, str], H], wait: Callable[[H], object]) -> Load:
    """For a blocking client. It slides a window, since a thread for each task would slow it down."""

    def slide(in_flight: int, span_s: float) -> list[float]:
        took_s: list[float] = []
        window: deque[tuple[float, str, H]] = deque()
        stop_at = time.perf_counter() + span_s
        while True:
            while len(window) < in_flight and (not took_s or time.perf_counter() < stop_at):
                key = new_key()
                window.append((time.perf_counter(), key, submit(key, payload_of(key))))
            if not window:
                return took_s
            sent_at, key, handle = window.popleft()
            check(key, wait(handle))
            took_s.append(time.perf_counter() - sent_at)

    return lambda in_flight, span_s: _in_daemon_thread(lambda: slide(in_flight, span_s))


def _in_daemon_thread(work: Callable[[], T]) -> Awaitable[T]:
    """After Ctrl-C a client may wait for ever on servers that are gone, and Python would wait for a pool's thread."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
