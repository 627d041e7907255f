"""Reads a `Task.md`, or refuses it with every fault and its line. It needs no node."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import KIB
from covey_node.orders import values
from covey_node.orders.outline import BULLET, Fault, Field, Line, Section, plain_word, read_fields, read_sections

MAX_ORDER_BYTES = 64 * KIB
MAX_NAME_CHARS = 64
MAX_TITLE_CHARS = 200
MAX_OUTPUTS = 200
MAX_COUNTS = {"cycle": 1_000_000, "retry": 1_000}

_ABOUT = ("version", "author", "date")
_STEP_FIELDS = ("name", "prompt", "on failure", "execute", "check", "note")

BLANK = Path(__file__).with_name("blank.md").read_text(encoding="utf-8")


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    line: int
    name: str
    prompt: str
    on_failure: str
    execute: str
    check: str
    note: str


@dataclass(frozen=True, slots=True)
class Document:
    """Commands are as they were written."""

    title: str
    version: str
    author: str
    date: str
    goal: str
    cycles: int
    retries: int
    outputs: tuple[str, ...]
    # What stands under Execution Procedure.
    guidance: str
    steps: tuple[Step, ...]
    verification: str
    success_condition: str

    def require_commands(self) -> None:
        faults = [
            Fault(step.line, f"Step {step.number} has no `execute`, so only a worker can do it")
            for step in self.steps
            if not step.execute
        ]
        if faults:
            raise _refusal(faults, "Give each step a command, or leave out --commands-only.")


def read_file(file: Path) -> str:
    with file.open("rb") as opened:
        return read(opened)


def read(file: IO[bytes]) -> str:
    data = file.read(MAX_ORDER_BYTES + 1)
    _require_size(len(data))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _refusal([Fault(line, "this is not UTF-8 text")], "Save the file as UTF-8.") from None


def parse(text: str) -> Document:
    _require_size(len(text.encode()))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise _refusal([Fault(line, "this is not UTF-8 text: it has a NUL character")], "Save the file as UTF-8.")
    reading = _Reading(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    document = reading.document()
    if reading.faults:
        raise _refusal(reading.faults, "Correct the file. `covey order new` prints a blank one.")
    return document


def _require_size(size_bytes: int) -> None:
    if size_bytes > MAX_ORDER_BYTES:
        raise LimitExceeded("an order may have 64 KiB", "Move scripts into its materials.", limit="max_order_bytes")


def _refusal(faults: list[Fault], remedy: str) -> InvalidArgument:
    lines = "".join(f"\nline {fault.line}: {fault.text}" for fault in sorted(faults))
    return InvalidArgument(f"the order has {len(faults)} fault{'s' * (len(faults) > 1)}{lines}", remedy)


class _Reading:
    """Goes on past each fault, so that all are found."""

    def __init__(self, text: str) -> None:
        self.faults: list[Fault] = []
        lines = [Line(number, line) for number, line in enumerate(textwrap.dedent(text).rstrip().split("\n"), 1)]
        self._last_line = len(lines)
        self._titles: list[Section] = []
        self._sections: dict[str, Section] = {}
        for section in read_sections(lines, self.faults):
            if section.level == 1:
                self._titles.append(section)
            elif not section.name:
                self._fault(section.line, f"an order has no section {section.heading[:60]!r}")
            elif (first := self._sections.setdefault(section.name, section)) is not section:
                self._fault(section.line, f"{section.name} was given before, on line {first.line}")

    def document(self) -> Document:
        title, about = self._title()
        counts = self._counts()
        if not (goal := self._prose("Goal")) and "Goal" in self._sections:
            self._fault(self._sections["Goal"].line, "Goal is empty")
        final = self._fields("Final Verification", ("execute", "success condition"), required=("execute",))
        return Document(
            title=title,
            version=_text(about, "version")[:MAX_TITLE_CHARS],
            author=_text(about, "author")[:MAX_TITLE_CHARS],
            date=_text(about, "date")[:MAX_TITLE_CHARS],
            goal=goal,
            cycles=counts["cycle"],
            retries=counts["retry"],
            outputs=self._outputs(),
            guidance=self._prose("Execution Procedure"),
            steps=self._steps(needed=counts["cycle"] > 0),
            verification=self._command(final, "execute", required=True),
            success_condition=_text(final, "success condition"),
        )

    def _fault(self, line: int, text: str) -> None:
        self.faults.append(Fault(line, text))

    def _title(self) -> tuple[str, dict[str, Field]]:
        if not self._titles:
            self._fault(min((each.line for each in self._sections.values()), default=1), "there is no `# Title`")
            return "", {}
        title, *others = self._titles
        for other in others:
            self._fault(other.line, f"a second title; the first is on line {title.line}, and sections begin with ##")
        if not 0 < len(title.heading) <= MAX_TITLE_CHARS:
            self._fault(title.line, f"the title must have 1 to {MAX_TITLE_CHARS} characters")
        return title.heading, read_fields(title, _ABOUT, self.faults)

    def _section(self, name: str) -> Section | None:
        if name not in self._sections:
            self._fault(self._last_line, f"the section `## {name}` is missing")
        return self._sections.get(name)

    def _prose(self, name: str) -> str:
        section = self._section(name)
        return "\n".join(line.text.rstrip() for line in section.lines).strip() if section else ""

    def _fields(self, name: str, known: tuple[str, ...], *, required: tuple[str, ...]) -> dict[str, Field]:
        if not (section := self._section(name)):
            return {}
        fields = read_fields(section, known, self.faults)
        for key in required:
            if key not in fields:
                self._fault(section.line, f"{name} has no `{key}`")
            elif not fields[key].text:
                self._fault(fields.pop(key).line.number, f"`{key}` is empty")
        return fields

    def _counts(self) -> dict[str, int]:
        counts = dict.fromkeys(MAX_COUNTS, 0)
        for key, field in self._fields("General Setting", tuple(counts), required=tuple(counts)).items():
            if re.fullmatch(r"\d{1,9}", word := plain_word(field.text)) and int(word) <= MAX_COUNTS[key]:
                counts[key] = int(word)
            else:
                wanted = f"a whole number from 0 to {MAX_COUNTS[key]}"
                self._fault(field.line.number, f"`{key}` must be {wanted}, not {field.text[:20]!r}")
        return counts

    def _outputs(self) -> tuple[str, ...]:
        if not (section := self._sections.get("Expected Outputs")):
            return ()
        paths: list[str] = []
        is_a_list = any(BULLET.match(line.text) for line in section.lines)
        for line in section.lines:
            bullet = BULLET.match(line.text)
            item = line.text[bullet.end() if bullet else 0 :].strip()
            if values.means_nothing(item) or item.startswith(("```", "~~~")):
                continue
            if bullet or re.fullmatch(r"`.*|[^\s.]*[./][\w./-]*\w", item):
                try:
                    paths += values.paths_of(item)
                except ValueError as error:
                    self._fault(line.number, f"the output {item[:60]!r} {error}")
            elif not is_a_list:
                self._fault(line.number, "write each output as an item, such as - `report.txt`, or leave this empty")
        if len(paths) > MAX_OUTPUTS:
            self._fault(section.line, f"an order may have {MAX_OUTPUTS} outputs")
        return tuple(dict.fromkeys(paths))

    def _steps(self, *, needed: bool) -> tuple[Step, ...]:
        steps: list[Step] = []
        for name, section in self._sections.items():
            if name.startswith("Step "):
                number, expected = int(name.removeprefix("Step ")), steps[-1].number + 1 if steps else 1
                if number != expected:
                    self._fault(section.line, f"{name} stands where Step {expected} belongs")
                steps.append(self._step(number, section))
        if needed and not steps:
            self._section("Step 1")
        return tuple(steps)

    def _step(self, number: int, section: Section) -> Step:
        fields = self._fields(section.name, _STEP_FIELDS, required=("name", "prompt", "on failure"))
        name, on_failure = " ".join(_text(fields, "name").split()), plain_word(_text(fields, "on failure"))
        if (length := len(unicodedata.normalize("NFC", name))) > MAX_NAME_CHARS:
            self._fault(fields["name"].line.number, f"`name` has {length} characters; the most is {MAX_NAME_CHARS}")
        if "on failure" in fields and on_failure not in ("stop", "continue"):
            said = fields["on failure"]
            self._fault(said.line.number, f"`on failure` must be stop or continue, not {said.text[:20]!r}")
        before = len(self.faults)
        execute, check = self._command(fields, "execute"), self._command(fields, "check")
        if check and not execute and len(self.faults) == before:
            self._fault(fields["check"].line.number, "`check` needs an `execute` in the same step")
        prompt, note = _text(fields, "prompt"), _text(fields, "note")
        return Step(number, section.line, name, prompt, on_failure, execute, check, note)

    def _command(self, fields: dict[str, Field], key: str, *, required: bool = False) -> str:
        if key not in fields:
            return ""
        try:
            if (command := values.command_of(fields[key])) or not required:
                return command
            raise ValueError("is empty")
        except ValueError as error:
            self._fault(fields[key].line.number, f"`{key}` {error}")
            return ""


def _text(fields: dict[str, Field], key: str) -> str:
    return fields[key].text if key in fields else ""
