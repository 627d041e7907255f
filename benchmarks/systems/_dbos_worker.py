"""DBOS's executor, with a workflow that has no steps."""

import signal
import sys
from pathlib import Path

from dbos import DBOS

POLL_S = 0.005


def echo(payload: str) -> str:
    return payload


if __name__ == "__main__":
    url, ready_file = sys.argv[1:]
    DBOS(config={"name": "benchmarks", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    DBOS.workflow(name="echo")(echo)
    DBOS.launch()
    DBOS.register_queue("tasks", polling_interval_sec=POLL_S)
    Path(ready_file).touch()
    signal.pause()
