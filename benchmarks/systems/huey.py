"""Huey on SQLite, syncing every commit, with its consumer in a process of its own."""

import contextlib
import sys
import time
from collections.abc import AsyncIterator

from huey.api import Result

from benchmarks.load import Load, blocking_load
from benchmarks.servers import Servers
from benchmarks.systems._huey_consumer import POLL_S, open_queue

_RESULT_TIMEOUT_S = 60


def _wait(result: Result) -> object:
    # Huey's own blocking `get` pauses far longer. `preserve` saves it a write, too.
    give_up_at = time.monotonic() + _RESULT_TIMEOUT_S
    while (value := result.get(preserve=True)) is None and time.monotonic() < give_up_at:
        time.sleep(POLL_S)
    return value


@contextlib.asynccontextmanager
async def start(servers: Servers) -> AsyncIterator[Load]:
    file = str(servers.folder / "huey.db")
    queue, echo = open_queue(file)
    servers.start(sys.executable, "-m", "benchmarks.systems._huey_consumer", file)
    with contextlib.closing(queue.storage):
        yield blocking_load(lambda key, payload: queue.enqueue(echo.s(payload, id=key)), _wait)
