"""The client for code that has no event loop."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from covey.client import Client

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @functools.wraps(method)
    def twin(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._finish(method(self._client, *args, **kwargs))

    return twin


class BlockingClient:
    """`Client` without `await`. Threads may share one, and their calls are batched together."""

    def __init__(
        self,
        *,
        home: Path | str | None = None,
        credential: str | None = None,
        address: str | None = None,
        connect_timeout_s: float = 10,
        reconnect_timeout_s: float = 120,
    ) -> None:
        self._client = Client(
            home=home,
            credential=credential,
            address=address,
            connect_timeout_s=connect_timeout_s,
            reconnect_timeout_s=reconnect_timeout_s,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="covey-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._finish(self._client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def follow(self, task_id: str, *, live: bool = True) -> Iterator[str]:
        """Yields the report from its start. With `live` it goes on until the attempt ends."""
        pages = self._client.follow(task_id, live=live)

        async def next_page() -> str | None:
            return await anext(pages, None)

        while (text := self._finish(next_page())) is not None:
            yield text

    call = _blocking(Client.call)
    send = _blocking(Client.send)
    run = _blocking(Client.run)
    follow_up = _blocking(Client.follow_up)
    message = _blocking(Client.message)
    wait = _blocking(Client.wait)
    get = _blocking(Client.get)
    list_tasks = _blocking(Client.list_tasks)
    output_page = _blocking(Client.output_page)
    output = _blocking(Client.output)
    cancel = _blocking(Client.cancel)
    retry = _blocking(Client.retry)
    waive = _blocking(Client.waive)
    send_plan = _blocking(Client.send_plan)
    tree = _blocking(Client.tree)
    inbox = _blocking(Client.inbox)
    status = _blocking(Client.status)
    wait_for_change = _blocking(Client.wait_for_change)
    workers = _blocking(Client.workers)
    add_user = _blocking(Client.add_user)
    users = _blocking(Client.users)
    remove_user = _blocking(Client.remove_user)
    invite = _blocking(Client.invite)
    join = _blocking(Client.join)
    enroll_peer = _blocking(Client.enroll_peer)
    peers = _blocking(Client.peers)
    remove_peer = _blocking(Client.remove_peer)
    settings = _blocking(Client.settings)
    configure = _blocking(Client.configure)
