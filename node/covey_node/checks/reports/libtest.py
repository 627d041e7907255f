"""What `cargo test` prints."""

import re
from collections.abc import Iterator
from typing import IO

from covey_node.checks.rolls import Roll
from covey_node.checks.tallies import COLOUR, Counting, Tally

_PIECE_BYTES = 256 * 1024
_SUMMARY = re.compile(r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored;", re.MULTILINE)
_FAILED_SUMMARY = re.compile(r"^test result: FAILED\.", re.MULTILINE)
_FAILED_TEST = re.compile(r"^test (.{1,300}) \.\.\. FAILED\r?$", re.MULTILINE)
_PASSED_TEST = re.compile(r"^test (.{1,300}) \.\.\. ok\r?$", re.MULTILINE)
_FAILED_PROGRAM = re.compile(r"^error: (?:doc)?test failed, to rerun pass (.{1,300})$", re.MULTILINE)


def read(output: IO[bytes], roll: Roll | None) -> Tally | None:
    sums: list[int] = []
    summaries = 0
    tests, programs = Counting(), Counting()
    for lines in _whole_lines(output):
        text = COLOUR.sub("", lines.decode(errors="replace"))
        sums = [sum(map(int, column)) for column in zip(*filter(None, [sums, *_SUMMARY.findall(text)]), strict=True)]
        for named, pattern in ((tests, _FAILED_TEST), (programs, _FAILED_PROGRAM)):
            for name in pattern.findall(text):
                named.fail(name)
        if roll:
            for names, pattern in ((roll.passed, _PASSED_TEST), (roll.failed, _FAILED_TEST)):
                for name in pattern.findall(text):
                    roll.add(names, name)
            summaries += len(_FAILED_SUMMARY.findall(text))
    if not sums:
        return None
    passed, failed, ignored = sums
    # A test program that crashes prints no summary, and a pipe such as `| tee log` hides cargo's exit status.
    if roll and programs.failed > summaries:
        for program in programs.failures:
            roll.add(roll.broken, program.name)
    named = tests if tests.failed else programs
    return Tally(passed, max(failed, named.failed), ignored, named.failures)


def _whole_lines(output: IO[bytes]) -> Iterator[bytes]:
    """Of a very long line, only its start."""
    while lines := output.read(_PIECE_BYTES):
        yield lines + (rest := output.readline(_PIECE_BYTES))
        while rest and not rest.endswith(b"\n"):
            rest = output.readline(_PIECE_BYTES)
