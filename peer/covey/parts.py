"""What the client's parts, such as `Client.items`, and their blocking twins are made of."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from google.protobuf.message import Message

from covey.errors import Unavailable

A = TypeVar("A")
M = TypeVar("M", bound=Message)
P = ParamSpec("P")
T = TypeVar("T")


class Caller(Protocol):
    async def __call__(self, method: str, request: Message, response: type[M]) -> M: ...


class Part:
    def __init__(self, call: Caller) -> None:
        self._call = call


def several(name: str, given: Sequence[str]) -> Sequence[str]:
    """A string passes for a sequence of strings, and would be taken letter by letter."""
    if isinstance(given, str):
        raise TypeError(f"{name} takes a list, not one string")
    return given


async def to_cancel(current: Awaitable[M], any_attempt: M) -> M:
    """A cancel is kept for an origin that is away, which cannot say what the current attempt is."""
    try:
        return await current
    except Unavailable as error:
        if "node" not in error.details:
            raise
        return any_attempt


class Twin(Generic[A]):
    """The blocking face of `inner`. Each method is declared as `name = blocking(Inner.name)`."""

    def __init__(self, inner: A) -> None:
        self._inner = inner


def blocking(method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Twin[A], P], T]:
    @functools.wraps(method)
    def twin(self: Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return twin


def finish(work: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _background_loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()


_starting = threading.Lock()


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """One for the process, never closed: gRPC goes on posting to every loop that it has seen."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="covey-client", daemon=True).start()
    return loop
