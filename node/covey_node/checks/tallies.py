"""Reads what a test runner reports, and says whether that is enough."""

import codecs
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

_MOST_NAMED = 10
_FAILURE_CHARS = 300
_DETAIL_CHARS = 1200
_ALL_DETAIL_CHARS = 3000
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, ElementTree.ParseError)
_COLOUR = re.compile(r"\x1b(?:\[[0-9;]*m|\(B)")
_SUMMARY = re.compile(r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored;", re.MULTILINE)
_FAILED_TEST = re.compile(r"^test (.{1,300}) \.\.\. FAILED\r?$", re.MULTILINE)
_FAILED_PROGRAM = re.compile(r"^error: (?:doc)?test failed, to rerun pass (.{1,300})$", re.MULTILINE)
# Runners copy a message's colours and control characters into XML, which allows none, raw or by number.
_NOT_XML = re.compile(
    rb"(?:\x1b|&#x1b;|&#27;)\[[0-9;]{0,20}m|[\0-\x08\x0b\x0c\x0e-\x1f]"
    rb"|&#x0?(?:[0-8bcef]|1[0-9a-f]);|&#(?:[0-8]|1[124-9]|2[0-9]|3[01]);",
    re.IGNORECASE,
)
_NODE_TOTAL = re.compile(r" (pass|fail|cancelled) (\d{1,9}) ")
_LIBRARY_FRAME = re.compile(r"^[ \t]*at .*(?:node:|/node_modules/|<anonymous>\)$).*\n?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Failure:
    name: str
    message: str = ""
    # With its place in the code, and what was expected.
    text: str = ""

    @property
    def headline(self) -> str:
        return " ".join(_tidy(f"{self.name} ({self.message})" if self.message else self.name).split())[:_FAILURE_CHARS]


@dataclass(frozen=True, slots=True)
class Tally:
    passed: int
    failed: int
    skipped: int
    failures: Sequence[Failure] = ()

    @property
    def run(self) -> int:
        return self.passed + self.failed


@dataclass(frozen=True, slots=True)
class Objection:
    code: str
    reason: str
    failures: Sequence[Failure] = ()

    def explain(self, output: str) -> str:
        """The end of a command's output, after what only its report says: some runners print nothing beside that."""
        untold = [failure for failure in self.failures if failure.text and _gist(failure) not in output]
        unsaid = [_tidy(f"{failure.name}: {failure.text}")[:_DETAIL_CHARS] for failure in untold]
        return "\n\n".join(filter(None, ["\n\n".join(unsaid)[:_ALL_DETAIL_CHARS], output]))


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
        first = found.failures[:_MOST_NAMED]
        named = "; ".join(failure.headline for failure in first)
        reason = f"{found.failed:,} of {found.run:,} tests failed" + (named and f": {named}")
        return Objection("tests_failed", reason, first)
    if not found.run:
        return Objection("no_tests", f"no test ran ({found.skipped:,} skipped); the command {exited}")
    if exit_status:
        return Objection("exit_status", f"no test failed, but the command {exited}")
    if found.run < min_tests:
        return Objection("too_few_tests", f"only {found.run:,} ran, and min_tests is {min_tests:,}")
    return None


def _tidy(text: str) -> str:
    """Cut first, since the candidate chooses how long it is. JSON can spell what cannot be stored."""
    return _LIBRARY_FRAME.sub("", _COLOUR.sub("", text[: 4 * _DETAIL_CHARS])).encode(errors="replace").decode().strip()


def _gist(failure: Failure) -> str:
    return _tidy(failure.message or failure.text).partition("\n")[0][:_FAILURE_CHARS]


def _libtest(output: bytes) -> Tally | None:
    text = _COLOUR.sub("", output.decode(errors="replace"))
    if not (summaries := _SUMMARY.findall(text)):
        return None
    passed, failed, ignored = (sum(map(int, column)) for column in zip(*summaries, strict=True))
    # A test program that crashes prints no summary, and a pipe such as `| tee log` hides cargo's exit status.
    named = _FAILED_TEST.findall(text) or _FAILED_PROGRAM.findall(text)
    return Tally(passed, max(failed, len(named)), ignored, [Failure(name) for name in named[:_MOST_NAMED]])


def _junit(report: bytes) -> Tally:
    if not report.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        report = _NOT_XML.sub(b"", report)
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.fromstring(report, parser)
    if root.tag not in ("testsuites", "testsuite"):
        raise ValueError(f"its root is <{root.tag}>")
    passed, skipped, excused, failures = 0, 0, 0, []
    for case in root.iter("testcase"):
        faults = [child for child in case if child.tag in ("failure", "error")]
        if case.find("skipped[@type='todo']") is not None:
            skipped, excused = skipped + 1, excused + bool(faults)
        elif faults:
            text = (faults[0].text or "").strip()
            failures.append(Failure(case.get("name", "").strip(), faults[0].get("message") or text, text))
        elif case.find("skipped") is not None or case.get("status") in ("notrun", "disabled"):
            skipped += 1
        else:
            passed += 1
    # A suite can fail outside all of its cases, as when it cannot be loaded.
    suites = [*root.iter("testsuites"), *root.iter("testsuite")]
    admitted = max(int(suite.get("failures") or 0) + int(suite.get("errors") or 0) for suite in suites) - excused
    # Only Node's totals tell of a test that failed after its subtests passed, and that an empty suite is no test.
    comments = (_NODE_TOTAL.fullmatch(child.text or "") for child in root if not isinstance(child.tag, str))
    totals = {found[1]: int(found[2]) for found in comments if found}
    admitted = max(admitted, totals.get("fail", 0) + totals.get("cancelled", 0))
    unreal = max(passed - totals.get("pass", passed), 0)
    if root.get("name") == "jest tests":
        # It writes a todo as a case that passed, and leaves it out of its total.
        unreal = min(max(passed + skipped + len(failures) - int(root.get("tests") or 0), 0), passed)
    return Tally(passed - unreal, max(len(failures), admitted), skipped + unreal, failures)


def _vitest(report: bytes) -> Tally:
    results = json.loads(report)
    passed, skipped, failures = 0, 0, list[Failure]()
    for file in results["testResults"]:
        before = len(failures)
        for case in file["assertionResults"]:
            if case["status"] == "failed":
                text = "\n".join(case.get("failureMessages") or ["failed"])
                failures.append(Failure(str(case.get("fullName", "")), text.partition("\n")[0], text))
            elif case["status"] == "passed":
                passed += 1
            else:
                skipped += 1
        if file.get("status") == "failed" and len(failures) == before:
            text = str(file.get("message", ""))
            failures.append(Failure(file.get("name", "").rpartition("/")[2], text, text))
    admitted = max(int(results.get("numFailedTests", 0)), bool(passed) and results.get("success") is False)
    return Tally(passed, max(len(failures), admitted), skipped, failures)


_READERS: dict[str, Callable[[bytes], Tally | None]] = {
    "libtest": _libtest,
    "pytest-junit": _junit,
    "vitest-json": _vitest,
}
