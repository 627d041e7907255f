"""Reads what a test runner reports, and says whether that is enough."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

_MOST_NAMED = 10
_FAILURE_CHARS = 300
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, ElementTree.ParseError)
_COLOUR = re.compile(r"\x1b(?:\[[0-9;]*m|\(B)")
_SUMMARY = re.compile(r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored;", re.MULTILINE)
_FAILED_TEST = re.compile(r"^test (.{1,300}) \.\.\. FAILED\r?$", re.MULTILINE)
_FAILED_PROGRAM = re.compile(r"^error: (?:doc)?test failed, to rerun pass (.{1,300})$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Tally:
    passed: int
    failed: int
    skipped: int
    failures: Sequence[str] = ()

    @property
    def run(self) -> int:
        return self.passed + self.failed


@dataclass(frozen=True, slots=True)
class Objection:
    code: str
    reason: str


def read(kind: str, report: bytes | None) -> Tally | Objection:
    try:
        tally = _READERS[kind](report) if report is not None else None
    except _MALFORMED as error:
        return Objection("report_unreadable", f"the report cannot be read as {kind} ({str(error)[:200]})")
    if tally:
        return tally
    lack = "printed no `test result:` line" if kind == "libtest" else "wrote no report to $COVEY_TEST_REPORT"
    return Objection("report_missing", f"the command {lack}")


def objection_to(found: Tally | Objection, exit_status: int, min_tests: int) -> Objection | None:
    exited = f"exited with status {exit_status}"
    if isinstance(found, Objection):
        return Objection(found.code, f"{found.reason}; it {exited}")
    if found.failed:
        named = "; ".join(" ".join(failure.split())[:_FAILURE_CHARS] for failure in found.failures[:_MOST_NAMED])
        return Objection("tests_failed", f"{found.failed:,} of {found.run:,} tests failed" + (named and f": {named}"))
    if not found.run:
        return Objection("no_tests", f"no test ran ({found.skipped:,} skipped); the command {exited}")
    if exit_status:
        return Objection("exit_status", f"no test failed, but the command {exited}")
    if found.run < min_tests:
        return Objection("too_few_tests", f"only {found.run:,} ran, and min_tests is {min_tests:,}")
    return None


def _libtest(output: bytes) -> Tally | None:
    text = _COLOUR.sub("", output.decode(errors="replace"))
    if not (summaries := _SUMMARY.findall(text)):
        return None
    passed, failed, ignored = (sum(map(int, column)) for column in zip(*summaries, strict=True))
    # A test program that crashes prints no summary, and a pipe such as `| tee log` hides cargo's exit status.
    named = _FAILED_TEST.findall(text) or _FAILED_PROGRAM.findall(text)
    return Tally(passed, max(failed, len(named)), ignored, named)


def _junit(report: bytes) -> Tally:
    root = ElementTree.fromstring(report)
    if root.tag not in ("testsuites", "testsuite"):
        raise ValueError(f"its root is <{root.tag}>")
    passed, skipped, failures = 0, 0, []
    for case in root.iter("testcase"):
        if faults := [child for child in case if child.tag in ("failure", "error")]:
            failures.append(f"{case.get('name', '')} ({faults[0].get('message', faults[0].tag)})")
        elif case.find("skipped") is not None or case.get("status") in ("notrun", "disabled"):
            skipped += 1
        else:
            passed += 1
    # A suite can fail outside all of its cases, as when it cannot be loaded.
    suites = [*root.iter("testsuites"), *root.iter("testsuite")]
    admitted = max(int(suite.get("failures") or 0) + int(suite.get("errors") or 0) for suite in suites)
    return Tally(passed, max(len(failures), admitted), skipped, failures)


def _vitest(report: bytes) -> Tally:
    results = json.loads(report)
    passed, skipped, failures = 0, 0, list[str]()
    for file in results["testResults"]:
        before = len(failures)
        for case in file["assertionResults"]:
            if case["status"] == "failed":
                messages = case.get("failureMessages") or ["failed"]
                failures.append(f"{case.get('fullName', '')} ({messages[0].partition(chr(10))[0]})")
            elif case["status"] == "passed":
                passed += 1
            else:
                skipped += 1
        if file.get("status") == "failed" and len(failures) == before:
            failures.append(f"{file.get('name', '').rpartition('/')[2]} ({file.get('message', '')})")
    admitted = max(int(results.get("numFailedTests", 0)), bool(passed) and results.get("success") is False)
    return Tally(passed, max(len(failures), admitted), skipped, failures)


_READERS: dict[str, Callable[[bytes], Tally | None]] = {
    "libtest": _libtest,
    "pytest-junit": _junit,
    "vitest-json": _vitest,
}
