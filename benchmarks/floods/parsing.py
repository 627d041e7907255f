"""Floods of text that the node must read: what turns print, and the reports of checks."""

import asyncio
import shlex
import sys
from functools import partial
from pathlib import Path

from benchmarks.floods.scene import Flood, Scene
from benchmarks.load import require
from covey import State

_TURNS, _PRINTED_BYTES = 4, 4_000_000
_CHUNKS = 50_000
_REPORT_BYTES = 60_000_000
_CASE = '<testcase classname="t" name="a"/>'


async def _print(scene: Scene, *, line: str) -> None:
    count = scene.scaled(_PRINTED_BYTES) // len(line) // 2 * 2
    end = "\nRESULT: blocked\n"
    program = f"import sys; sys.stdout.write({line!r} * {count} + {end!r})"
    async with scene.measured():
        tasks = await asyncio.gather(*(scene.client.run("python", program) for _ in range(_TURNS)))
    for task in tasks:
        require(task.outcome == "blocked", f"a turn's outcome is {task.outcome}: {task.reason}")
        require(task.report_chars == len(line) * count + len(end), f"a report has {task.report_chars:,} characters")


async def _chatter(scene: Scene) -> None:
    count = scene.scaled(_CHUNKS)
    async with scene.measured():
        tasks = await asyncio.gather(*(scene.client.run("agent", f"{count} chunks") for _ in range(_TURNS)))
    for task in tasks:
        require(task.outcome == "blocked", f"a turn's outcome is {task.outcome}: {task.reason}")
        require(task.report_chars == 2 * count + 15, f"a report has {task.report_chars:,} characters")


async def _report(scene: Scene, *, kind: str, start: str, piece: str, end: str, tests_each: int) -> None:
    count = scene.scaled(_REPORT_BYTES) // len(piece)
    program = (
        "import os; file = open(os.environ['COVEY_TEST_REPORT'], 'w'); "
        f"file.write({start!r}); file.writelines({piece!r} * 100 for _ in range({count // 100})); file.write({end!r})"
    )
    profile = {"name": "unit", "roles": ["coder"], "command": shlex.join([_PYTHON, "-c", program]), "report": kind}
    await scene.client.configure({"task_acceptance": {"enabled": True, "profiles": [profile]}})
    async with scene.measured():
        task = await scene.client.run("coder", "echo work > work.txt; echo done")
    require(task.state == State.COMPLETED, f"the task is {task.state}: {task.reason}")
    counted = task.verification.checks[-1].tests_run
    require(counted == count // 100 * 100 * tests_each + 1, f"{counted:,} tests were counted")


_PYTHON = f"{sys.base_prefix}/bin/python3"
_PRINTER = {"python": {"command": [_PYTHON, "-"], "persistent": False}}
_CHATTERER = Path(__file__).with_name("chatterer.py").read_text(encoding="utf-8")
_AGENT = {"agent": {"runner": "acp", "command": [_PYTHON, "-c", _CHATTERER], "persistent": False}}
_CODER = {"coder": {"command": ["sh"], "role": "coder"}}
_junit = partial(_report, kind="pytest-junit")
FLOODS = (
    Flood("fences", "Four turns print 4 MB of code fences each", partial(_print, line="```\n"), _PRINTER),
    Flood("results", "Four turns print 4 MB of `RESULT:` lines each", partial(_print, line="RESULT: ok\n"), _PRINTER),
    Flood("redrawn", "Four turns print 4 MB of one redrawn line each", partial(_print, line="a\bb\r"), _PRINTER),
    Flood("chatter", "Four ACP agents send 50,000 chunks each", _chatter, _AGENT),
    Flood(
        "junit",
        "A JUnit report of 60 MB, in 1.8 million cases",
        partial(_junit, start="<testsuite>", piece=_CASE, end=f"{_CASE}</testsuite>", tests_each=1),
        _CODER,
    ),
    Flood(
        "attribute",
        "A JUnit report of 60 MB, in one attribute",
        partial(_junit, start='<testsuite><testcase name="', piece="name &amp; ", end='"/></testsuite>', tests_each=0),
        _CODER,
    ),
    Flood(
        "vitest",
        "A Vitest report of 60 MB",
        partial(
            _report,
            kind="vitest-json",
            start='{"testResults":[{"assertionResults":[',
            piece='{"status":"passed","fullName":"a","meta":{}},',
            end='{"status":"passed"}]}]}',
            tests_each=1,
        ),
        _CODER,
    ),
)
