"""Temporal's dev server on an SQLite file. A task is a standalone activity, which costs less than a workflow."""

import contextlib
import sys
from collections.abc import AsyncIterator
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import ActivityIDReusePolicy

from benchmarks.load import Load, async_load
from benchmarks.servers import Servers, free_port
from benchmarks.systems._temporal_worker import QUEUE

# An attempt that an overloaded server starts but never hands over is repeated only after this long.
_ATTEMPT_TIMEOUT = timedelta(seconds=3)
_OPTIONS = (
    *("--headless", "--ip=127.0.0.1", "--disable-config-file", "--disable-config-env"),
    *("--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=2"),
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    "--dynamic-config-value=activity.enableStandalone=true",
    "--dynamic-config-value=history.enableChasm=true",
    # At the default of 20, a lone task spends most of its time waiting for the next poll.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
)


@contextlib.asynccontextmanager
async def start(servers: Servers) -> AsyncIterator[Load]:
    port, file = free_port(), servers.folder / "temporal.db"
    program = ("env", "TEMPORAL_VERSION_CHECK_DISABLED=1", "temporal", "server", "start-dev")
    await servers.start(*program, f"--port={port}", f"--db-filename={file}", *_OPTIONS).until_listening(port)
    address = f"127.0.0.1:{port}"
    client = await Client.connect(address)
    servers.start(sys.executable, "-m", "benchmarks.systems._temporal_worker", address)
    yield async_load(
        lambda key, payload: client.execute_activity(
            "echo",
            payload,
            id=key,
            task_queue=QUEUE,
            start_to_close_timeout=_ATTEMPT_TIMEOUT,
            id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
        )
    )
