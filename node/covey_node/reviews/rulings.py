"""Reads a reviewer's verdict out of its report. Whatever is in doubt is no approval."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from covey import terminal
from covey.words import ReviewStatus

MAX_COMMENT_CHARS = 8_000

_FLAGS = re.IGNORECASE | re.ASCII
_MARKS = r"[ \t*_`]*+"
_LINE = re.compile(
    rf" {{0,3}}+(?:\#{{1,6}}[ \t]++)?[*_`]*+(?:(?:final|overall|review|my) )?verdict{_MARKS}[:\uff1a]{_MARKS}(.*)",
    _FLAGS,
)
_APPROVE = re.compile(r"[\u2705\u2714\ufe0f ]*+approved?(?![a-z0-9])(.*)", _FLAGS)
_CHANGES = re.compile(r"[\u274c ]*+(?:(?:request|need)s?[ _-])?changes?(?![a-z0-9])(.*)", _FLAGS)
# What takes an approval back: "approve, but...", "approve or changes", "approve once it is tested".
_HEDGE = re.compile(
    rf"{_MARKS}[?/|]|[\W_]*+(?:no\W*$|changes\W*$|with (?:(?!no )\w+ )?(?:change|condition|reservation)|"
    r"(?:or|if|only|unless|once|after|when|provided|pending|assuming|but|however|except|subject|conditional(?:ly)?|"
    r"not|never|would|cannot|denied|withheld|refused|is|was)\b)|.*\b(?:only if|provided that|as long as|verdict)\b",
    _FLAGS,
)
_SECOND_THOUGHT = re.compile(r"verdict[\W_]{0,9}(?:(?:is|to)[\W_]{1,9})?(?:\w{1,9} )?change", _FLAGS)
_CHOICE = re.compile(r"[\W_]*+(?:candidate[\W_]*+(\d\d?)(?!\d)|(\d\d?)[\W_]*$)", _FLAGS)
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})(.*)")
_MAX_LINE_CHARS = 1_000


class Ruling(NamedTuple):
    status: ReviewStatus
    comment: str = ""
    # What follows the word on its line.
    rest: str = ""


def lines_of(text: str) -> list[str]:
    return terminal.unstyled(text).split("\n")


def approves(line: str) -> bool:
    """Whether it could be taken for an approval, were it printed."""
    return bool((found := _LINE.match(line.strip())) and _APPROVE.match(found[1]))


def read(report: str, is_the_authors: Callable[[str], bool]) -> Ruling:
    """The last verdict counts. One in a quotation or a code block is not the reviewer's, nor is a line of the work."""
    lines = lines_of(report)
    status, at, rest = ReviewStatus.NO_VERDICT, -1, ""
    for number, line in _unquoted(lines):
        if not (found := _LINE.match(line)) or not found[1].strip():
            if status == ReviewStatus.APPROVED and _SECOND_THOUGHT.search(line):
                status = ReviewStatus.NO_VERDICT
        elif word := _CHANGES.match(found[1]):
            status, at, rest = ReviewStatus.CHANGES, number, word[1]
        elif not (word := _APPROVE.match(found[1])) or _HEDGE.match(word[1][:_MAX_LINE_CHARS]):
            status = ReviewStatus.NO_VERDICT
        elif not is_the_authors(line.strip()):
            status, at, rest = ReviewStatus.APPROVED, number, word[1]
    if status != ReviewStatus.NO_VERDICT:
        lines[at] = rest.strip(" \t\r*_`.:,;-\u2013\u2014")
    comment = "\n".join(lines).strip()
    if len(comment) > MAX_COMMENT_CHARS:
        comment = "…" + comment[1 - MAX_COMMENT_CHARS :]
    return Ruling(status, comment, rest)


def choice_in(ruling: Ruling) -> int:
    """The number of the candidate that an approval names, or 0."""
    found = _CHOICE.match(ruling.rest[:_MAX_LINE_CHARS])
    return int(found[1] or found[2]) if found and ruling.status == ReviewStatus.APPROVED else 0


def _unquoted(lines: list[str]) -> Iterator[tuple[int, str]]:
    fence = ""
    for number, line in enumerate(lines):
        marks = _FENCE.match(line[:_MAX_LINE_CHARS])
        if fence:
            fence = "" if marks and marks[1].startswith(fence) and not marks[2].strip() else fence
        elif marks:
            fence = marks[1]
        elif not line.lstrip().startswith((">", "+", "# >")):
            yield number, line
