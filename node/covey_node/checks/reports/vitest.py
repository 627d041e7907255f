"""The JSON of Vitest and Jest."""

from collections.abc import Callable
from typing import IO, Any

from covey_node.checks.reports.json_walk import Walk
from covey_node.checks.rolls import MOST_NAMES, Roll
from covey_node.checks.tallies import Counting, Tally

_NAME_CHARS = 500


def read(report: IO[bytes], roll: Roll | None) -> Tally:
    walk, count = Walk(report), Counting()
    # Those of the file that is being read, whose name may come after them.
    cases: list[tuple[list[str], str]] = []

    def case() -> None:
        case = walk.value()
        if roll and case["status"] in ("passed", "failed") and len(cases) < MOST_NAMES:
            names = roll.passed if case["status"] == "passed" else roll.failed
            cases.append((names, str(case.get("fullName", ""))[:_NAME_CHARS]))
        if case["status"] == "failed":
            text = "\n".join(case.get("failureMessages") or ["failed"])
            count.fail(str(case.get("fullName", "")), text.partition("\n")[0], text)
        elif case["status"] == "passed":
            count.passed += 1
        else:
            count.skipped += 1

    def file() -> None:
        before = count.failed
        file = _record(walk, "assertionResults", case, "status", "message", "name")
        if file.get("status") == "failed" and count.failed == before:
            text = str(file.get("message", ""))
            count.fail(file.get("name", "").rpartition("/")[2], text, text)
            if roll:
                roll.add(roll.broken, str(file.get("name", "")))
        if roll:
            for names, name in cases:
                roll.add(names, f"{file.get('name', '')}::{name}")
            cases.clear()

    results = _record(walk, "testResults", file, "numFailedTests", "success")
    walk.end()
    admitted = max(int(results.get("numFailedTests", 0)), bool(count.passed) and results.get("success") is False)
    return Tally(count.passed, max(count.failed, admitted), count.skipped, count.failures)


def _record(walk: Walk, listed: str, read_item: Callable[[], None], *wanted: str) -> dict[str, Any]:
    """The wanted fields of an object that must have a list, which may be long."""
    fields: dict[str, Any] = {}
    for name in walk.members():
        if name == listed:
            fields[listed] = None
            for _ in walk.items():
                read_item()
        elif name in wanted:
            fields[name] = walk.value()
        else:
            walk.value()
    if listed not in fields:
        raise ValueError(f"{listed} is missing")
    return fields
