"""The counts that a test runner reports, and whether they are enough."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from covey_node.checks.rolls import Roll

MOST_NAMED = 10
_FAILURE_CHARS = 300
_DETAIL_CHARS = 1200
_ALL_DETAIL_CHARS = 3000
# All of a text that is ever shown lies within this much of its start.
KEPT_CHARS = 4 * _DETAIL_CHARS
COLOUR = re.compile(r"\x1b(?:\[[0-9;]*m|\(B)")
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
    # The first `MOST_NAMED` of them.
    failures: Sequence[Failure] = ()
    # If it was asked for.
    roll: Roll | None = None

    @property
    def run(self) -> int:
        return self.passed + self.failed


class Counting:
    """A tally in the making."""

    def __init__(self) -> None:
        self.passed = self.failed = self.skipped = 0
        self.failures: list[Failure] = []

    def fail(self, name: str, message: str = "", text: str = "") -> None:
        self.failed += 1
        if len(self.failures) < MOST_NAMED:
            self.failures.append(Failure(name[:KEPT_CHARS], message[:KEPT_CHARS], text[:KEPT_CHARS]))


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


def objection_to(found: Tally | Objection, exit_status: int, min_tests: int) -> Objection | None:
    exited = f"exited with status {exit_status}"
    if isinstance(found, Objection):
        return Objection(found.code, f"{found.reason}; it {exited}")
    if found.failed:
        named = "; ".join(failure.headline for failure in found.failures)
        reason = f"{found.failed:,} of {found.run:,} tests failed" + (named and f": {named}")
        return Objection("tests_failed", reason, found.failures)
    if not found.run:
        return Objection("no_tests", f"no test ran ({found.skipped:,} skipped); the command {exited}")
    if exit_status:
        return Objection("exit_status", f"no test failed, but the command {exited}")
    if found.run < min_tests:
        return Objection("too_few_tests", f"only {found.run:,} ran, and min_tests is {min_tests:,}")
    return None


def _tidy(text: str) -> str:
    """Cut first, since the candidate chooses how long it is. JSON can spell what cannot be stored."""
    return _LIBRARY_FRAME.sub("", COLOUR.sub("", text[:KEPT_CHARS])).encode(errors="replace").decode().strip()


def _gist(failure: Failure) -> str:
    return _tidy(failure.message or failure.text).partition("\n")[0][:_FAILURE_CHARS]
