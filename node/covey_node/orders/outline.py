"""Cuts an order's Markdown into sections and fields. No character of a value is touched, so this is no renderer."""

import difflib
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

BULLET = re.compile(r"\s*(?:[-*+\u2022\u2013]|\d{1,3}[.)])(?:\s+|$)(?:\[[ xX]\]\s+)?")
_HEADING = re.compile(r"( {0,3})(#{1,6})(\s*)(.*)")
_FIELD = re.compile(r"[-*_`]{0,3}([^\W\d_][\w\s-]{0,30})[*`]{0,2}\s{0,3}[:\uff1a](?:\*\*(?=\s|$)|__(?=\s|$))?(.*)")
_OPENING_FENCE = re.compile(r"(?:[^`~]{0,40}[:\uff1a])?\s*(`{3,}|~{3,})\s?[\w-]*")
_RULE = re.compile(r"-{3,}|\*{3,}|_{3,}")
_STEP = re.compile(r"step ?(\d{1,6})(?!\w)")
# Their values are one word or one line, so a field that is indented below them is no part of them.
_SHORT_FIELDS = ("name", "on failure", "cycle", "retry", "version", "author", "date")
_COMMAND_FIELDS = ("execute", "check")
_QUOTES = "\"'`*\u2018\u2019\u201c\u201d"
_SECTIONS = {
    "goal": "Goal",
    "goals": "Goal",
    "general setting": "General Setting",
    "general settings": "General Setting",
    "expected output": "Expected Outputs",
    "expected outputs": "Expected Outputs",
    "execution procedure": "Execution Procedure",
    "execution procedures": "Execution Procedure",
    "final verification": "Final Verification",
}


@dataclass(frozen=True, slots=True, order=True)
class Fault:
    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    text: str
    # Inside a code fence, where nothing is a heading or a field.
    fenced: bool = False

    @property
    def indent(self) -> int:
        expanded = self.text.expandtabs(4)
        return len(expanded) - len(expanded.lstrip())


@dataclass(frozen=True, slots=True)
class Section:
    line: int
    # 1 for the title. A section that Covey knows is 2, however deep it was written.
    level: int
    heading: str
    # `Goal`, `Step 2` and so on, or empty for a heading that is none of them.
    name: str
    lines: list[Line] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Field:
    line: Line
    first: str
    more: list[Line] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.joined(self.more)

    def joined(self, more: Sequence[Line]) -> str:
        rest = textwrap.dedent("\n".join(line.text for line in more))
        # YAML's marks for a value over several lines.
        if self.first in (">", ">-"):
            return " ".join(rest.splitlines()).strip()
        return (rest if self.first in ("|", "|-") else f"{self.first}\n{rest}").strip()


def plain_name(written: str) -> str:
    return " ".join(re.sub(r"[_*`-]", " ", unicodedata.normalize("NFKC", written)).casefold().split()).rstrip(": ")


def plain_word(text: str) -> str:
    """A short value without its quotes, or a remark after it."""
    unremarked = re.split(r"\s#|\(|<!--|\n", unicodedata.normalize("NFKC", text))[0]
    return unremarked.strip(f"{_QUOTES} \t").rstrip(".\u3002").casefold()


def read_sections(lines: Sequence[Line], faults: list[Fault]) -> list[Section]:
    """What stands above the first heading is left out."""
    sections = [Section(1, 0, "", "")]
    for line in _content(_after_front_matter(lines, faults), faults):
        if section := _opened_by(line):
            sections.append(section)
        else:
            sections[-1].lines.append(line)
    return sections[1:]


def read_fields(section: Section, known: Collection[str], faults: list[Fault]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    name, current = "", None
    indented: dict[str, int] = {}
    for line in section.lines:
        bullet = BULLET.match(line.text)
        content = line.text[bullet.end() if bullet else 0 :].strip()
        match = None if line.fenced else _FIELD.fullmatch(content)
        key = plain_name(match[1]) if match else ""
        inside = line.fenced or bool(current and name not in _SHORT_FIELDS and line.indent >= current.line.indent + 2)
        if match and key in known and not inside:
            name, current = key, Field(line, match[2].strip())
            if fields.setdefault(key, current) is not current:
                faults.append(Fault(line.number, f"`{key}` was given before, on line {fields[key].line.number}"))
        elif not inside and section.name and (fault := _no_field(content, key, known, name, bulleted=bool(bullet))):
            faults.append(Fault(line.number, fault))
            name, current = "", Field(line, "")
        elif current and (name not in _SHORT_FIELDS or line.indent > current.line.indent):
            current.more.append(line)
            if key in _COMMAND_FIELDS and key in known:
                indented[key] = line.number
    faults += (
        Fault(number, f"`{key}` is indented as a part of the field above; line it up with the others, or reword it")
        for key, number in indented.items()
        if key not in fields
    )
    return fields


def _no_field(content: str, key: str, known: Collection[str], above: str, *, bulleted: bool) -> str:
    """Why a line that looks meant as a field is none. Passing it over could drop a command."""
    if key and (near := difflib.get_close_matches(key, known, 1, 0.8)):
        return f"there is no field `{key}`; did you mean `{near[0]}`?"
    if not (bulleted and content):
        return ""
    if key:
        return f"there is no field `{key}` here; the fields are {', '.join(known)}"
    if above not in ("prompt", "note") or re.match(r"(?i)(execute|check) +`", content):
        return "this item is not written as `field: value`"
    return ""


def _after_front_matter(lines: Sequence[Line], faults: list[Fault]) -> Sequence[Line]:
    filled = [line for line in lines if line.text.strip()]
    if not filled or filled[0].text.strip() != "---":
        faults.append(Fault(1, 'the file must begin with the three lines ---, schema_version: "1.0" and ---'))
        return lines
    start = filled[0].number
    end = next((line.number for line in filled[1:] if line.text.strip() in ("---", "...")), 0)
    if not end or any(line.text.startswith("## ") for line in lines[start:end]):
        faults.append(Fault(start, "the front matter is never closed with ---"))
        return lines[start:]
    pairs = {line: line.text.replace("\uff1a", ":").partition(":") for line in lines[start:end]}
    versions = [(line, value) for line, (key, _, value) in pairs.items() if plain_name(key) == "schema version"]
    if not versions:
        faults.append(Fault(start, 'the front matter has no schema_version: "1.0"'))
    for line, value in versions:
        if plain_word(value) != "1.0":
            faults.append(Fault(line.number, f'schema_version is {value.strip()[:20]!r}, and only "1.0" is known'))
    return lines[end:]


def _content(lines: Sequence[Line], faults: list[Fault]) -> Iterator[Line]:
    """Marks what is fenced, and leaves out comments and horizontal rules."""
    fence, in_comment, opened_at = "", False, 0
    for line in lines:
        bare = line.text.strip()
        if fence:
            yield Line(line.number, line.text, fenced=True)
            fence = "" if bare.startswith(fence) and not bare.strip(fence[0]) else fence
        elif in_comment or line.text.startswith("<!--"):
            opened_at = opened_at if in_comment else line.number
            in_comment = "-->" not in bare
        elif line.indent or not _RULE.fullmatch(bare):
            yield line
            if opening := _OPENING_FENCE.fullmatch(bare.replace("**", "")):
                fence, opened_at = opening[1], line.number
    if fence or in_comment:
        faults.append(Fault(opened_at, f"this {'code fence' if fence else 'comment'} is never closed"))


def _opened_by(line: Line) -> Section | None:
    if line.fenced or not (match := _HEADING.fullmatch(line.text)):
        return None
    indent, marks, gap, heading = match.groups()
    heading = heading.strip()
    if (closed := heading.rstrip("#")).endswith(" "):
        heading = closed.strip()
    name = plain_name(heading)
    name = f"Step {int(step[1])}" if (step := _STEP.match(name)) else _SECTIONS.get(name, "")
    if name and len(marks) > 1:
        return Section(line.number, 2, heading, name)
    # An indented `#` is a comment of a command that runs over several lines.
    if len(indent) < 2 and len(marks) <= 2 and (gap or heading[:1].isalpha()):
        return Section(line.number, len(marks), heading, "")
    return None
