"""Celery with one Redis as broker and result store, which syncs its log before it answers."""

import contextlib
import sys
from collections.abc import AsyncIterator

from benchmarks.load import Load, blocking_load
from benchmarks.servers import Servers, free_port
from benchmarks.systems._celery_worker import open_app

_RESULT_TIMEOUT_S = 120


@contextlib.asynccontextmanager
async def start(servers: Servers) -> AsyncIterator[Load]:
    port = free_port()
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    redis = servers.start("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", servers.folder, *durable)
    await redis.until_listening(port)
    url = f"redis://127.0.0.1:{port}"
    servers.start(sys.executable, "-m", "benchmarks.systems._celery_worker", url)
    app, echo = open_app(url)
    with app:
        yield blocking_load(
            lambda key, payload: echo.apply_async([payload], task_id=key),
            lambda result: result.get(timeout=_RESULT_TIMEOUT_S),
        )
