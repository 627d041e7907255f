"""Huey's consumer."""

import sys

from huey import SqliteHuey
from huey.api import TaskWrapper

POLL_S = 0.001


def open_queue(file: str) -> tuple[SqliteHuey, TaskWrapper]:
    queue = SqliteHuey(filename=file, fsync=True, timeout=60)

    def echo(payload: str) -> str:
        return payload

    # Huey names a task by its module, which differs between the caller and this process.
    echo.__module__ = "benchmarks"
    return queue, queue.task()(echo)


if __name__ == "__main__":
    queue, _ = open_queue(sys.argv[1])
    queue.create_consumer(workers=1, periodic=False, initial_delay=POLL_S, max_delay=POLL_S, backoff=1).run()
