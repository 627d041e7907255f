"""Reads a report's file without holding up the node. A thread would not do, since parsers keep the GIL."""

import asyncio
import contextlib
import json
import os
import signal
import stat
import sys
from pathlib import Path
from typing import IO

from covey.limits import KIB, MIB
from covey.shortage import Resource, Shortage, named_in, raise_if_shortage
from covey_node.checks.reports import reading
from covey_node.checks.rolls import Roll
from covey_node.checks.tallies import Failure, Objection, Tally

MAX_REPORT_FILE_BYTES = 64 * MIB
# Up to here it takes less than a process takes to start.
_SMALL_BYTES = 32 * KIB


async def read_report(kind: str, file: Path, with_roll: bool = False) -> Tally | Objection:
    """The candidate's code could put anything at this path."""
    with contextlib.ExitStack() as opened:
        try:
            report = opened.enter_context(open(file, "rb", opener=_without_following))
        except FileNotFoundError:
            return reading.read(kind, None)
        except OSError as error:
            raise_if_shortage(error)
            return Objection("report_unreadable", f"the report cannot be read ({error.strerror})")
        facts = os.fstat(report.fileno())
        if not stat.S_ISREG(facts.st_mode) or facts.st_size >= MAX_REPORT_FILE_BYTES:
            most = MAX_REPORT_FILE_BYTES // MIB
            return Objection("report_unreadable", f"the report is not a plain file below {most} MiB")
        if facts.st_size <= _SMALL_BYTES:
            return reading.read(kind, report, with_roll)
        return await _read_apart(kind, report, with_roll)


def _without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


async def _read_apart(kind: str, report: IO[bytes], with_roll: bool) -> Tally | Objection:
    pipe, argv = asyncio.subprocess.PIPE, (sys.executable, "-P", "-m", reading.__name__, kind, *["roll"] * with_roll)
    # In a session of its own, a Ctrl-C that gives the node's work its grace does not end it.
    reader = await asyncio.create_subprocess_exec(*argv, stdin=report, stdout=pipe, stderr=pipe, start_new_session=True)
    try:
        said, complaint = await reader.communicate()
    finally:
        if reader.returncode is None:
            reader.kill()
            await reader.wait()
    if reader.returncode == -signal.SIGXCPU:
        return reading.unreadable(kind, f"that takes more than {reading.MAX_CPU_S} s")
    if reader.returncode:
        last_words = complaint.decode(errors="replace")[-500:].strip()
        if lack := Resource.MEMORY if reader.returncode == -signal.SIGKILL else named_in(last_words):
            raise Shortage(lack, "the reader of a test report ended")
        raise RuntimeError(f"the reader of a test report ended with status {reader.returncode}: {last_words}")
    found = json.loads(said)
    found["failures"] = [Failure(**failure) for failure in found["failures"]]
    if found.get("roll"):
        found["roll"] = Roll(**found["roll"])
    return Objection(**found) if "code" in found else Tally(**found)
