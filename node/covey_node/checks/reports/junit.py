"""JUnit XML."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, NoReturn
from xml.parsers import expat

from covey_node.checks.rolls import Roll
from covey_node.checks.tallies import KEPT_CHARS, Counting, Tally

MAX_DEPTH = 200_000
MAX_TAG_CHARS = 1_000_000

_GROUP_CHARS, _MOST_SUITES = 500, 4
_PIECE_BYTES = 256 * 1024
_ENCODING = re.compile(rb"""<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)""")
# Runners copy a message's colours and control characters into XML, which allows none, raw or by number.
_NOT_XML = re.compile(
    r"(?=[\0-\x1f&])(?:(?:\x1b|&#[xX]1[bB];|&#27;)\[[0-9;]{0,20}m|[\0-\x08\x0b\x0c\x0e-\x1f]"
    r"|&#(?i:x0?(?:[0-8bcef]|1[0-9a-f])|[0-8]|1[124-9]|2[0-9]|3[01]);)"
)
_MAYBE_CUT = re.compile(r"[\x1b&][^\x1b&]*\Z")
_LONGEST_NOT_XML = 32

# Spelt as entities, the characters that are kept take several times their number.
_VALUE_CHARS = 6 * KEPT_CHARS
_ENCLOSED = r"<!\[CDATA\[.*?]]>|<!--.*?-->|<\?.*?\?>"
_OPENING = r"<(?![!?]|\Z)|<!DOCTYPE"
# Before 3.11.5, a possessive group keeps what its last, failed round has read. A branch that fails gives that back.
_OR_NONE = "|(?!)"
_SHORT_VALUE = rf""""[^"]{{0,{_VALUE_CHARS}}}+"|'[^']{{0,{_VALUE_CHARS}}}+'"""
_SHORT_ONES = re.compile(
    rf"""(?:[^<]++|{_ENCLOSED}|(?:{_OPENING})(?:[^"'>]++|{_SHORT_VALUE}{_OR_NONE})*+>{_OR_NONE})*+""", re.DOTALL
)
_TAG = re.compile(rf"""(?:{_OPENING})(?:[^"'>]++|"[^"]*+"|'[^']*+'{_OR_NONE})*+>""")
_VALUE = re.compile(r"""(")([^"]*+)("?)|(')([^']*+)('?)""")
_OPEN_ENTITY = re.compile(r"&[^&;]*\Z")
# How pytest, Node, Jest and Go tell of a file or a package as if it were a test.
_NO_TEST = re.compile(r"\S+\.[cm]?[jt]sx?|.*Test suite failed to run.*|TestMain|\[(build|setup) failed]")
_NOT_COLLECTED = "collection failure"
_NODE_TOTAL = re.compile(r" (pass|fail|cancelled) (\d{1,9}) ")


def read(report: IO[bytes], roll: Roll | None) -> Tally:
    reader, parser = _Reader(roll), expat.ParserCreate(intern=None)
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler, parser.CommentHandler = reader.text, reader.comment
    parser.EntityDeclHandler = parser.AttlistDeclHandler = _refuse_declaration
    try:
        for text in _shortened(_legal(_decoded(report))):
            parser.Parse(text)
        parser.Parse("", True)
    except expat.ExpatError as error:
        raise ValueError(error) from None
    return reader.tally()


def _refuse_declaration(*_: object) -> NoReturn:
    raise ValueError("it declares entities or attributes, with which a few bytes can stand for gigabytes")


@dataclass(slots=True)
class _Case:
    depth: int
    name: str
    skipped: bool
    # Its file, class or suite, if a roll is kept.
    group: str = ""
    todo: bool = False
    # Of its first fault. The message is None while it has none.
    message: str | None = None
    text: str = ""


class _Reader(Counting):
    def __init__(self, roll: Roll | None) -> None:
        super().__init__()
        self._roll, self._suites = roll, list[str]()
        self._depth = self._admitted = self._excused = 0
        self._root: dict[str, str] = {}
        self._cases: list[_Case] = []
        # The case whose fault's text is being read.
        self._told: _Case | None = None
        self._node_totals: dict[str, int] = {}

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth, self._told = self._depth + 1, None
        if self._depth == 1:
            if tag not in ("testsuites", "testsuite"):
                raise ValueError(f"its root is <{tag}>")
            self._root = attributes
        elif self._depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH:,} deep")
        if tag == "testcase":
            skipped = attributes.get("status") in ("notrun", "disabled")
            self._cases.append(_Case(self._depth, attributes.get("name", "").strip(), skipped))
            if self._roll:
                # Node gives every test the same class.
                group = attributes.get("classname", "")[:_GROUP_CHARS]
                self._cases[-1].group = " ".join(self._suites[-_MOST_SUITES:]) if group == "test" else group
        elif tag in ("testsuites", "testsuite"):
            # A suite can fail outside all of its cases, as when it cannot be loaded.
            admitted = int(attributes.get("failures") or 0) + int(attributes.get("errors") or 0)
            self._admitted = max(self._admitted, admitted)
            if self._roll and tag == "testsuite":
                self._suites.append(attributes.get("name", "")[:_GROUP_CHARS])
        elif self._cases and (case := self._cases[-1]).depth == self._depth - 1:
            if tag == "skipped":
                case.skipped, case.todo = True, case.todo or attributes.get("type") == "todo"
            elif tag in ("failure", "error") and case.message is None:
                case.message, self._told = attributes.get("message", ""), case

    def text(self, text: str) -> None:
        if (case := self._told) and len(case.text) < KEPT_CHARS:
            case.text = (case.text + text).lstrip()

    def comment(self, text: str) -> None:
        if self._depth == 1 and (found := _NODE_TOTAL.fullmatch(text)):
            self._node_totals[found[1]] = int(found[2])

    def end(self, tag: str) -> None:
        self._depth, self._told = self._depth - 1, None
        if self._roll and tag == "testsuite":
            self._suites.pop()
        if tag != "testcase":
            return
        case = self._cases.pop()
        if self._roll and not case.todo and (case.message is not None or not case.skipped):
            _enrol(self._roll, case)
        if case.todo:
            self.skipped, self._excused = self.skipped + 1, self._excused + (case.message is not None)
        elif case.message is not None:
            self.fail(case.name, case.message or case.text.rstrip(), case.text.rstrip())
        elif case.skipped:
            self.skipped += 1
        else:
            self.passed += 1

    def tally(self) -> Tally:
        # Only Node's totals tell of a test that failed after its subtests passed, and that an empty suite is no test.
        totals, passed = self._node_totals, self.passed
        admitted = max(self._admitted - self._excused, totals.get("fail", 0) + totals.get("cancelled", 0))
        unreal = max(passed - totals.get("pass", passed), 0)
        if self._root.get("name") == "jest tests":
            # It writes a todo as a case that passed, and leaves it out of its total.
            unreal = min(max(passed + self.skipped + self.failed - int(self._root.get("tests") or 0), 0), passed)
        return Tally(passed - unreal, max(self.failed, admitted), self.skipped + unreal, self.failures)


def _enrol(roll: Roll, case: _Case) -> None:
    is_no_test = case.message == _NOT_COLLECTED or _NO_TEST.fullmatch(case.name[:_GROUP_CHARS])
    names = roll.passed if case.message is None else roll.broken if is_no_test else roll.failed
    roll.add(names, f"{case.group}::{case.name}" if case.group else case.name)


def _decoded(report: IO[bytes]) -> Iterator[str]:
    start = report.read(256)
    report.seek(0)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = declared[1].decode() if (declared := _ENCODING.match(start)) else "utf-8-sig"
    # This refuses the codecs that are not for text, such as `bz2`.
    "".encode(encoding)
    return codecs.iterdecode(iter(partial(report.read, _PIECE_BYTES), b""), encoding)


def _legal(pieces: Iterable[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        text = held + piece
        cut = found.start() if (found := _MAYBE_CUT.search(text, max(len(text) - _LONGEST_NOT_XML, 0))) else len(text)
        held = text[cut:]
        yield _NOT_XML.sub("", text[:cut])
    yield _NOT_XML.sub("", held)


def _shortened(pieces: Iterable[str]) -> Iterator[str]:
    """Only whole tags and comments, and none that is long: expat keeps an open one, and reads it anew at each piece."""
    text = ""
    for piece in pieces:
        text, at = text + piece, 0
        while short := _SHORT_ONES.match(text, at):
            yield short[0]
            at = short.end()
            if not (tag := _TAG.match(text, at)):
                break
            yield _VALUE.sub(_shortened_value, tag[0])
            at = tag.end()
        text = text[at:]
        if not text.startswith(("<![CDATA[", "<!--", "<?")):
            text = _VALUE.sub(_shortened_value, text)
            if len(text) > MAX_TAG_CHARS:
                raise ValueError(f"a tag has more than {MAX_TAG_CHARS:,} characters besides its long values")
        elif len(text) > 2 * _VALUE_CHARS:
            # The last two characters may be the start of its end.
            text = f"{text[:_VALUE_CHARS]} {text[-2:]}"
    yield text


def _shortened_value(found: re.Match[str]) -> str:
    quote, value, closing = found.group(1, 2, 3) if found[1] else found.group(4, 5, 6)
    if len(value) <= _VALUE_CHARS:
        return found[0]
    # One that is still open stays too long, so that it comes here again.
    kept = _OPEN_ENTITY.sub("", value[:_VALUE_CHARS]) if closing else value[: _VALUE_CHARS + 1]
    return quote + kept + closing
