"""DBOS on SQLite: its client enqueues workflows, and another process runs them."""

import contextlib
import sqlite3
import sys
from collections.abc import AsyncIterator

from dbos import DBOSClient

from benchmarks.load import Load, blocking_load, require
from benchmarks.servers import Servers
from benchmarks.systems._dbos_worker import POLL_S

_SYNCHRONOUS_FULL = 2


@contextlib.asynccontextmanager
async def start(servers: Servers) -> AsyncIterator[Load]:
    file, ready_file = servers.folder / "dbos.db", servers.folder / "ready"
    # DBOS sets neither. The faster journal stays with the file, and syncing is left to SQLite's default.
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        require(db.execute("PRAGMA synchronous").fetchone()[0] >= _SYNCHRONOUS_FULL, "this SQLite would not sync")
    url = f"sqlite:///{file}"
    await servers.start(sys.executable, "-m", "benchmarks.systems._dbos_worker", url, ready_file).until(
        ready_file.exists
    )
    client = DBOSClient(system_database_url=url)
    try:
        yield blocking_load(
            lambda key, payload: client.enqueue(
                {"queue_name": "tasks", "workflow_name": "echo", "workflow_id": key}, payload
            ),
            lambda handle: handle.get_result(polling_interval_sec=POLL_S),
        )
    finally:
        client.destroy()
