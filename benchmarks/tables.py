"""Turns repeated measurements into the Markdown of docs/benchmarks.md."""

import os
import platform
import sqlite3
import statistics
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.graphs import Case, Timing
from benchmarks.round_trips import IN_FLIGHT, Sample


def spread(values: Iterable[float], places: int) -> str:
    """The median, with the least and the greatest."""
    ordered = sorted(values)
    median, least, most = (f"{v:,.{places}f}" for v in (statistics.median(ordered), ordered[0], ordered[-1]))
    return median if least == most else f"{median} ({least} to {most})"


def round_trips(samples: Mapping[str, Sequence[Sample]]) -> str:
    header = ("System", f"Tasks/s, {IN_FLIGHT} in flight", "p50 ms, 1 in flight", "Idle MB")
    rows = [
        (
            name,
            spread((run.tasks_per_s for run in runs), 0),
            spread((run.p50_ms for run in runs), 1),
            spread((run.idle_mb for run in runs), 0),
        )
        for name, runs in samples.items()
    ]
    others = spread((run.other_cores for runs in samples.values() for run in runs), 2)
    return f"{_table(header, rows)}\n\nOther programs used {others} cores meanwhile."


def plans(timings: Mapping[Case, Sequence[Timing]]) -> str:
    rows = [
        (
            case.name,
            spread((run.accept_s * 1000 for run in runs), 0),
            spread((run.finish_s * 1000 for run in runs), 0),
            spread(((run.accept_s + run.finish_s) / case.tasks * 1e6 for run in runs), 0),
        )
        for case, runs in timings.items()
    ]
    return _table(("Plan", "Accepted, ms", "Then ended, ms", "In all, µs for each task"), rows)


def conditions(repeats: int, phase_s: float) -> str:
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    return (
        f"Medians of {repeats} runs, with the range; each timed phase lasts {phase_s:g} s. "
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, data on {file_system}; "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, grpcio {version('grpcio')}."
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    return "\n".join([head, "|---" + "|--:" * (len(header) - 1) + "|", *body])
