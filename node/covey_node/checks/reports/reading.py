"""Reads a report of any kind. Run as a program, it reads its standard input and prints what it found as JSON."""

import contextlib
import dataclasses
import json
import os
import resource
import sys
from collections.abc import Callable
from typing import IO

from covey_node.checks.reports import junit, libtest, vitest
from covey_node.checks.rolls import Roll
from covey_node.checks.tallies import Objection, Tally

# For shapes that no runner writes, such as millions of different names, which expat remembers.
MAX_MEMORY_BYTES = 160 * 2**20
MAX_CPU_S = 120

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_READERS: dict[str, Callable[[IO[bytes], Roll | None], Tally | None]] = {
    "libtest": libtest.read,
    "pytest-junit": junit.read,
    "vitest-json": vitest.read,
}


def read(kind: str, report: IO[bytes] | None, with_roll: bool = False) -> Tally | Objection:
    roll = Roll() if with_roll else None
    try:
        tally = _READERS[kind](report, roll) if report else None
    except _MALFORMED as error:
        return unreadable(kind, str(error))
    if tally:
        if roll:
            roll.close(tally.passed, tally.failed)
        return dataclasses.replace(tally, roll=roll)
    lack = "printed no `test result:` line" if kind == "libtest" else "wrote no report to $COVEY_TEST_REPORT"
    return Objection("report_missing", f"the command {lack}")


def unreadable(kind: str, why: str) -> Objection:
    return Objection("report_unreadable", f"the report cannot be read as {kind} ({why[:200]})")


def _main(kind: str, with_roll: bool) -> None:
    os.nice(10)
    for which, most in (
        (resource.RLIMIT_DATA, MAX_MEMORY_BYTES),
        (resource.RLIMIT_CPU, MAX_CPU_S),
        (resource.RLIMIT_CORE, 0),
    ):
        # The hard limit may be lower still.
        with contextlib.suppress(ValueError):
            resource.setrlimit(which, (most, resource.getrlimit(which)[1]))
    found = None
    with contextlib.suppress(MemoryError):
        found = read(kind, sys.stdin.buffer, with_roll)
    found = found or unreadable(kind, f"that takes more than {MAX_MEMORY_BYTES // 2**20} MiB")
    print(json.dumps(dataclasses.asdict(found)))


if __name__ == "__main__":
    _main(sys.argv[1], bool(sys.argv[2:]))
