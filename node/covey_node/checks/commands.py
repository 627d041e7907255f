"""Runs one of a profile's commands in a copy, and judges how it ended."""

import asyncio
import contextlib
import hashlib
import os
import re
import string
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from covey.limits import MIB
from covey.shortage import Resource, named_in
from covey.v1.coding_pb2 import Check
from covey_node.checks import tallies
from covey_node.checks.decisions import Ending
from covey_node.checks.reports.files import read_report
from covey_node.checks.rolls import Roll
from covey_node.checks.settings import REPORT_VARIABLE, Profile
from covey_node.checks.tallies import Objection, Tally
from covey_node.workers.surroundings import toolchain_environment
from covey_node.workspaces.limits import Limits
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement
from covey_node.workspaces.toolchains import Room, overlay

MAX_OUTPUT_BYTES = 64 * MIB

_NOT_FOUND = re.compile(r"^/bin/sh: (?:line )?\d+: (.+): (?:(?:command )?not found|No such file or directory)$", re.M)
# A search holds the interpreter, and so the loop, until it is done.
_SEARCHED_BYTES = 16 * 1024
_SLICES = 10
_NEVER_COPIED = {".venv", "venv", "node_modules"}


@dataclass(frozen=True, slots=True)
class Bench:
    """Where one decision's commands run."""

    profile: Profile
    copy: Path
    report_file: Path
    cache: Path
    confinement: Confinement | None
    import_roots: tuple[Path, ...]
    room: Room
    # Where the commands start: the copy, or its counterpart of the folder that the profile names.
    start: Path
    limits: Limits
    roll: Roll | None = None

    def environment(self) -> dict[str, str]:
        own = {
            "COVEY_CHECK_DIR": str(self.copy),
            "COVEY_CHECK_CACHE": str(self.cache),
            REPORT_VARIABLE: str(self.report_file),
        }
        # Ahead of a virtualenv's editable install, which would have the original's code judged.
        folders = (self.start / "src", *(self.copy / root for root in self.import_roots), self.start)
        roots = dict.fromkeys(str(folder) for folder in folders if folder.is_dir())
        usual = toolchain_environment(self.room if self.confinement else None, self.copy)
        usual |= {"CI": "true", "NO_COLOR": "1", "PYTHONPATH": os.pathsep.join(roots)}
        # Poetry makes a virtualenv for each path, and each copy has another.
        usual["POETRY_VIRTUALENVS_PATH"] = str(self.room.session / "virtualenvs")
        given = {name: string.Template(value).safe_substitute(usual | own) for name, value in self.profile.env.items()}
        return overlay(usual, given, own)


async def run(bench: Bench, command: str, check: Check, output_file: Path, report: str | None) -> Objection | None:
    """Fills in `check`, also when it is cancelled. With no `report`, the exit status decides."""
    profile, began_at, receipt = bench.profile, time.monotonic(), hashlib.sha256()
    try:
        async with _time_limit(profile.timeout_secs):
            check.exit_status = await _run_into(bench, command, output_file, receipt.update)
    except TimeoutError:
        check.ending = Ending.TIMED_OUT
        return Objection("check_timed_out", f"{check.name} did not end within {profile.timeout_secs:,} s")
    finally:
        check.duration_s = time.monotonic() - began_at
        check.receipt = receipt.hexdigest()
    if report:
        found = await read_report(report, output_file if report == "libtest" else bench.report_file, bool(bench.roll))
        if bench.roll:
            bench.roll.take((isinstance(found, Tally) and found.roll) or Roll())
        if isinstance(found, Tally):
            check.tests_run, check.tests_failed, check.tests_skipped = (
                min(number, 2**32 - 1) for number in (found.run, found.failed, found.skipped)
            )
        objection = tallies.objection_to(found, check.exit_status, profile.min_tests)
    elif check.exit_status:
        objection = Objection("exit_status", f"{check.name} ({command[:200]}) exited with status {check.exit_status}")
    else:
        objection = None
    check.ending = Ending.FAILED if objection else Ending.PASSED
    return objection


def missing_program(command: str, check: Check, output: str) -> str | None:
    """A program of the command's that was not found, and that no change to the candidate could supply."""
    if check.exit_status and "-m pytest" in command and output.endswith(": No module named pytest"):
        return "pytest"
    if check.exit_status != 127 or check.tests_run:
        return None
    for name in map(str, _NOT_FOUND.findall(output)):
        is_outside = "/" not in name or os.path.isabs(name) or _NEVER_COPIED.intersection(name.split("/"))
        if is_outside and "/checks/copies/" not in name and name.rpartition("/")[2] in command:
            return name
    return None


def lack_named_in(output_file: Path) -> Resource | None:
    with output_file.open("rb") as output:
        pieces = iter(lambda: output.read(_SEARCHED_BYTES) + output.readline(_SEARCHED_BYTES), b"")
        return next(filter(None, (named_in(piece.decode(errors="replace")) for piece in pieces)), None)


@contextlib.asynccontextmanager
async def _time_limit(seconds: float) -> AsyncIterator[None]:
    """Counted in slices, so that a pause of the node, however long, uses up only one."""

    async def count() -> None:
        for _ in range(_SLICES):
            await asyncio.sleep(seconds / _SLICES)
        limit.reschedule(0)

    async with asyncio.timeout(None) as limit:
        counting = asyncio.create_task(count())
        try:
            yield
        finally:
            counting.cancel()


async def _run_into(bench: Bench, command: str, output_file: Path, digest: Callable[[bytes], None]) -> int:
    argv = ["/bin/sh", "-c", f"exec 2>&1\n{command}"]
    with output_file.open("wb") as output:
        async with process_tree(
            argv, cwd=bench.start, env=bench.environment(), confinement=bench.confinement, limits=bench.limits
        ) as process:
            process.stdin.close()
            while data := await process.stdout.read(MIB):
                output.write(kept := data[: MAX_OUTPUT_BYTES - output.tell()])
                digest(kept)
                output.flush()
            status = await process.wait()
            # The shell's own complaints come before its redirection.
            output.write(complaints := await process.stderr.read(MIB))
            digest(complaints)
            return status
