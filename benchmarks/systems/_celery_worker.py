"""Celery's worker."""

import sys

from celery import Celery, Task

_PREFETCH = 64


def open_app(url: str) -> tuple[Celery, Task]:
    app = Celery("benchmarks", broker=url, backend=url, set_as_current=False)
    # Without the late acknowledgement, a worker's crash would lose the task.
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=_PREFETCH, worker_enable_remote_control=False)

    def echo(payload: str) -> str:
        return payload

    return app, app.task(echo, name="echo", shared=False)


if __name__ == "__main__":
    app, _ = open_app(sys.argv[1])
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    app.worker_main(["worker", "--pool=solo", "--hostname=worker@localhost", *quiet])
