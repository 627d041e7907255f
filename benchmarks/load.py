"""Keeps a number of no-op tasks in flight for a time, and checks every result."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.servers import Servers

H = TypeVar("H")

# Given how many to keep in flight and for how many seconds, it returns the seconds that each task took.
Load = Callable[[int, float], Awaitable[list[float]]]

_PAYLOAD_BYTES = 200


@dataclass(frozen=True)
class System:
    name: str
    start: Callable[[Servers], AbstractAsyncContextManager[Load]]


class WrongResult(Exception):
    """A figure for work that was not done would be worthless, so this ends the run."""


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise WrongResult(fault)


def _new_task() -> tuple[str, str]:
    """A random key, and a payload that has it, so that another task's result cannot pass."""
    key = uuid.uuid4().hex
    return key, key.ljust(_PAYLOAD_BYTES, ".")


def _check(payload: str, result: object) -> None:
    if result != payload:
        raise WrongResult(f"sent {payload!r} and got {result!r}")


def async_load(run: Callable[[str, str], Awaitable[object]]) -> Load:
    """For a client whose `await run(key, payload)` returns the result."""

    async def load(in_flight: int, span_s: float) -> list[float]:
        took_s: list[float] = []
        stop_at = time.perf_counter() + span_s

        async def caller() -> None:
            while not took_s or time.perf_counter() < stop_at:
                (key, payload), sent_at = _new_task(), time.perf_counter()
                _check(payload, await run(key, payload))
                took_s.append(time.perf_counter() - sent_at)

        await asyncio.gather(*(caller() for _ in range(in_flight)))
        return took_s

    return load


def blocking_load(submit: Callable[[str, str], H], wait: Callable[[H], object]) -> Load:
    """For a blocking client. One thread slides a window, since a thread for each task would slow it down."""

    def slide(in_flight: int, span_s: float) -> list[float]:
        took_s: list[float] = []
        window: deque[tuple[float, str, H]] = deque()
        stop_at = time.perf_counter() + span_s
        while True:
            while len(window) < in_flight and (not took_s or time.perf_counter() < stop_at):
                key, payload = _new_task()
                window.append((time.perf_counter(), payload, submit(key, payload)))
            if not window:
                return took_s
            sent_at, payload, handle = window.popleft()
            _check(payload, wait(handle))
            took_s.append(time.perf_counter() - sent_at)

    return lambda in_flight, span_s: asyncio.to_thread(slide, in_flight, span_s)
