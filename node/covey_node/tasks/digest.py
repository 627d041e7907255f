"""Reads the outcome, summary, evidence and open points out of a report as it streams in."""

import re
from typing import NamedTuple

from covey import terminal
from covey.v1.task_pb2 import Evidence
from covey.words import Outcome

MAX_SUMMARY_CHARS = 2_000
MAX_ENTRIES = 20
MAX_ENTRY_CHARS = 300

# No line starts with a marker, so an agent that echoes this sets nothing.
REPORT_INSTRUCTIONS = (
    "End your report with four sections, each label at the very start of its own line: "
    "`RESULT:` and one word (completed, partial, blocked or failed); "
    "`SUMMARY:` and a few sentences, which say why if you did not complete the work; "
    "`EVIDENCE:` and one line for each file, command or test, such as `- test: pytest (passed)`; "
    "`NEXT:` and one line for each open point, or the word none."
)

# Text is scanned in blocks of exactly this size, so the caller's cuts cannot matter.
BLOCK_CHARS = 16_384

# Each pattern starts at the line break before its line: a literal first character searches much faster.
_MARKER = (
    r"(?P<heading>\#{1,6}[ \t]*+)?(?P<bold>[*_]{1,3}+)?"
    r"(?P<name>(?ai:result|summary|evidence|next(?:\ steps)?))"
    r"(?P<shut>[*_]{1,3}+)?[ \t]*+(?:(?P<colon>[:\uff1a])|(?(heading)\#*+[ \t]*+|(?(bold)|(?!)))(?![^\n]))"
    r"(?(shut)|(?(bold)[*_]*+))"
)
_FENCE = r"(?P<lead>\ {0,3}+(?:(?:[-*+]|\d{1,9}[.)])\ {1,4})?)(?P<fence>`{3,}+(?![^\n`]*+`)|~{3,}+)[^\n]*"
# Only for speed: it turns most lines away at their first characters.
_LINE_START = r"\n(?=[-#*_+`~ 0-9RSENrsen][^\n][^\n])(?=\#|[-*_+ 0-9.)]*+[`~RSENrsen])"
_OUTSIDE_SECTION = re.compile(rf"{_LINE_START}(?:{_MARKER}|{_FENCE})")
_FENCE_END = re.compile(r"\n(?P<indent> *+)(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?![^\n])")
_LABELLED = re.compile(_MARKER)
_INSIDE_SECTION = re.compile(rf"{_LINE_START}(?:{_MARKER}|{_FENCE}|\#{{1,2}}[ \t])")

_RESULT_WORDS = {
    Outcome.COMPLETED: r"completed?|success(?:ful|fully)?|succeeded|done|finished|ok|okay|pass(?:ed)?",
    Outcome.PARTIAL: r"partial(?:ly)?|partly|incomplete|unfinished",
    Outcome.BLOCKED: r"blocked|stuck",
    Outcome.FAILED: r"fail(?:ed|ure)?|error(?:ed)?|unsuccessful|aborted",
}
_RESULT = re.compile(
    r"[\W_]*+(?:"
    + "|".join(f"(?P<{outcome}>{words})" for outcome, words in _RESULT_WORDS.items())
    + r")(?![^\W_])[*_`]*"
)
# What takes a good word back: "done, but...", "complete failure", "completed | partial".
_HEDGE = re.compile(
    r"\s*\?|[\s|/,]*(?:fail|block)|\W*(?:no\W*$|with (?:(?!no )\w+ )?(?:error|failure)|"
    r"(?:but|except|or|only|false|partial|partially|partly|mostly|in part|unsuccessfully)\b)"
)
_STANDS_ALONE = re.compile(r"\W*$|\s*[.:(\u2013\u2014-]\s*\D")
_DECORATION = " \t-*_="
_INK = bytes(byte if byte == ord("\n") else ord("x") for byte in range(256))
_BULLET = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s+")
_NOTHING = re.compile(
    r"[\W_]*(?:none|nothing|n/a)(?: (?:needed|required|further|else|left))?"
    r"(?:[\W_]*$|[*_]* [-\u2013\u2014(])",
    re.IGNORECASE,
)
_KIND = re.compile(r"[*_]*((?a:file|command|test|note))s?[*_]*:(?:[*_]+(?=\s))?\s*(?=\S)", re.IGNORECASE)
_GUESSED_KINDS = (
    ("test", re.compile(r"\b(?:pytest|unittest|jest|tests?)\b(?![/.]\w)", re.IGNORECASE)),
    ("command", re.compile(r"^(?:\$ |[Rr]an |`[^` ]+ [^`]+`)")),
    ("file", re.compile(r"(?:^|[\s`])[\w./-]*\w\w\.[a-z]\w{0,4}\b")),
)
_ZERO_COUNT = re.compile(r"\b(?:0|no|none|without) (?:tests? )?\w+|\b\w+[=:] ?0\b(?! \w)")
_EXIT_STATUS = re.compile(r"\bexit(?:ed)?(?: with)?(?: code| status)?[ :=]+(\d+)")
_FAILED = re.compile(
    r"(?<![\w/.-])(?:fail(?:s|ed|ures?)?|\d+ errors?|(?:not|\w+n't) (?:pass(?:ed)?|ok))\b(?![/.]\w)|[❌✗]"
)
_PASSED = re.compile(r"(?<![\w/.-])(?:pass(?:es|ed|ing)?|ok|succeeded|success)\b(?![/.]\w)|[✅✓✔]")
_VERDICT = re.compile(r"\s*(?:\((passed|failed)\)|(?:[:\u2013\u2014]|\s-|->)\s+(passed|failed))\.?$", re.IGNORECASE)


class Digest(NamedTuple):
    """What a report says of itself. The caller decides what an `empty` one means."""

    empty: bool
    outcome: Outcome
    summary: str
    evidence: tuple[Evidence, ...] = ()
    open_points: tuple[str, ...] = ()
    more_evidence: int = 0
    more_open_points: int = 0
    # Says why the outcome is `partial` when the `RESULT:` line could not be read.
    notice: str = ""
    # Whether it has a result line at all.
    stated: bool = False


def clip(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


class _Prose:
    """The start of a text, without the white space around it."""

    def __init__(self) -> None:
        self.text = ""

    def add(self, text: str) -> None:
        if len(self.text) <= 2 * MAX_SUMMARY_CHARS:
            self.text = (self.text + text).lstrip()

    def clipped(self) -> str:
        return clip(self.text.rstrip(), MAX_SUMMARY_CHARS)


class _Lines:
    """The first lines of a section that are not blank, and a count of the rest."""

    def __init__(self) -> None:
        self.kept: list[str] = []
        self.more = 0

    def add(self, text: str) -> None:
        if len(self.kept) == MAX_ENTRIES:
            # Counts millions of lines without making an object for each.
            self.more += text.encode(errors="replace").translate(_INK, _DECORATION.encode()).count(b"\nx")
        elif text.strip():
            found = [line for line in text.split("\n") if line.strip(_DECORATION)]
            room = MAX_ENTRIES - len(self.kept)
            self.kept += found[:room]
            self.more += len(found[room:])

    def entries(self) -> list[str]:
        bare = (line[bullet.end() :] if (bullet := _BULLET.match(line)) else line for line in self.kept)
        entries = [entry for line in bare if (entry := line.strip())]
        # What follows a lone "none" is a farewell, not a list.
        if entries and _NOTHING.match(entries[0]) and not any(map(_BULLET.match, self.kept[1:])):
            self.more = 0
            return []
        return entries


class _Fence(NamedTuple):
    lead: str
    marks: str

    def end(self, text: str, at: int) -> re.Match[str] | None:
        """CommonMark: as many of the same character or more, indented by at most three within its list item."""
        indent = 3 + (len(self.lead) if self.lead.strip() else 0)
        for found in _FENCE_END.finditer(text, at):
            if len(found["indent"]) <= indent and found["fence"].startswith(self.marks):
                return found
        return None


class ReportReader:
    """Feed it a report in pieces of any size, then call `finish` once. The last section of a kind counts."""

    def __init__(self) -> None:
        # If set, a report with no result line is `partial`, with this notice.
        self.unless_stated = ""
        self._unscanned = ""
        self._open_line = ""
        self._begun = self._has_answered = False
        self._start = _Prose()
        self._fence: _Fence | None = None
        self._section: _Prose | _Lines | None = None
        self._summary: _Prose | None = None
        self._lists: dict[str, _Lines] = {}

    def feed(self, text: str) -> None:
        text = self._unscanned + text
        whole_chars = len(text) - len(text) % BLOCK_CHARS
        for start in range(0, whole_chars, BLOCK_CHARS):
            self._read(text[start : start + BLOCK_CHARS], final=False)
        self._unscanned = text[whole_chars:]

    def would_scan(self, text: str) -> bool:
        """Otherwise `feed` only keeps the text for later."""
        return len(self._unscanned) + len(text) >= BLOCK_CHARS

    def end_part(self) -> None:
        """What follows is a text of its own, which no code fence that was left open can hide."""
        if self._begun or "```" in self._unscanned or "~~~" in self._unscanned:
            self._read(self._unscanned, final=True)
            self._unscanned, self._open_line, self._fence = "", "", None

    def end_answer(self) -> Digest:
        """What it has read so far. What follows is another answer, outside any open section or code fence."""
        self._end_message()
        self._has_answered = bool(self._start.text)
        return self.finish()

    def void_result(self) -> None:
        """For an agent that goes on working: what it said of its result before that no longer holds."""
        self._end_message()
        self._lists = {name: lines for name, lines in self._lists.items() if not name.startswith("result")}

    def finish(self) -> Digest:
        text = self._unscanned
        plain = not (self._begun or self.unless_stated) and terminal.is_plain(text)
        if plain and not (_may_hold_marker(text) and _OUTSIDE_SECTION.search("\n" + text)):
            text = text.strip()
            return Digest(not text, Outcome.COMPLETED, clip(text, MAX_SUMMARY_CHARS))
        self._read(text, final=True)
        summary = (self._summary and self._summary.clipped()) or self._start.clipped()
        if not (self._lists or summary):
            return Digest(True, Outcome.COMPLETED, "")
        stated = self._outcome()
        outcome, notice = stated or (Outcome.PARTIAL if self.unless_stated else Outcome.COMPLETED, self.unless_stated)
        evidence, points = self._lists.get("evidence", _Lines()), self._lists.get("next", _Lines())
        return Digest(
            empty=False,
            outcome=outcome,
            summary=summary,
            evidence=tuple(map(_evidence, evidence.entries())),
            open_points=tuple(clip(point, MAX_ENTRY_CHARS) for point in points.entries()),
            more_evidence=evidence.more,
            more_open_points=points.more,
            notice=notice,
            stated=bool(stated),
        )

    def _end_message(self) -> None:
        if self._unscanned or self._open_line:
            self._read(self._unscanned, final=True)
        self._unscanned = self._open_line = ""
        self._section = self._fence = None

    def _read(self, block: str, *, final: bool) -> None:
        self._begun = True
        text = f"\n{self._open_line}{block}"
        if not final:
            text, _, open_line = text.rpartition("\n")
            self._open_line = _shortened(open_line)
        # A label that is drawn over still counts: lines may end in a carriage return alone.
        text = terminal.shown(text, _LABELLED.match)
        # A result that had to be asked for is no part of the summary.
        label = self._has_answered and _OUTSIDE_SECTION.search(text)
        self._start.add(text[: label.start()] if label else text)
        self._scan(text)

    def _scan(self, text: str) -> None:
        """Takes whole lines, each with the line break before it."""
        if not (_may_hold_marker(text) or "`" in text or "~" in text):
            if self._section:
                self._section.add(text)
            return
        at = 0
        while True:
            section = self._section
            found = (
                self._fence.end(text, at)
                if self._fence
                else (_INSIDE_SECTION if section else _OUTSIDE_SECTION).search(text, at)
            )
            if section:
                section.add(text[at : found.start() if found else None])
            if not found:
                return
            at = found.end()
            if found["fence"]:
                self._fence = None if self._fence else _Fence(found["lead"], found["fence"])
                if isinstance(section, _Prose):
                    section.add(found[0])
            elif found["name"]:
                self._open_section(found["name"].lower().removesuffix(" steps"), bool(found["colon"]))
            else:
                self._section = None

    def _open_section(self, name: str, has_colon: bool) -> None:
        if name == "summary":
            self._section = self._summary = _Prose()
            return
        if name == "result":
            if has_colon:
                self._lists.pop("result heading", None)
            else:
                name = "result heading"
        self._section = self._lists[name] = _Lines()

    def _outcome(self) -> tuple[Outcome, str] | None:
        # A bare "## Result" often heads an ordinary answer, so it counts only over a lone outcome word.
        heading = self._lists.get("result heading")
        if heading and (word := _RESULT.match(value := _value(heading).lower())):
            lone = _STANDS_ALONE.match(value, word.end())
            if lone and (word.lastgroup != Outcome.COMPLETED or "result" not in self._lists):
                return Outcome(str(word.lastgroup)), ""
        if "result" not in self._lists:
            return None
        value = _value(self._lists["result"])
        word = _RESULT.match(lowered := value.lower())
        if word and not (word.lastgroup == Outcome.COMPLETED and _HEDGE.match(lowered, word.end())):
            return Outcome(str(word.lastgroup)), ""
        return Outcome.PARTIAL, f"Counted as partial: the result {clip(value, 80)!r} is no clear outcome."


def _shortened(open_line: str) -> str:
    """Nothing that is kept lies deep in a line, but a progress bar may end in a line that matters."""
    if len(open_line) <= BLOCK_CHARS:
        return open_line
    *earlier, last = terminal.drawings(open_line)
    labelled = [drawing[: 2 * MAX_SUMMARY_CHARS] for drawing in filter(_LABELLED.match, earlier)]
    return "\r".join([*labelled, last[:BLOCK_CHARS]][-MAX_ENTRIES:])


def _may_hold_marker(text: str) -> bool:
    """Far cheaper than the pattern: every marker and heading holds one of these characters."""
    return ":" in text or "#" in text or "*" in text or "_" in text or "\uff1a" in text


def _value(section: _Lines) -> str:
    return section.kept[0].strip()[:MAX_ENTRY_CHARS] if section.kept else ""


def _evidence(entry: str) -> Evidence:
    label = _KIND.match(entry)
    entry = entry[label.end() :] if label else entry
    # The verdict usually ends the line, so it is read before the line is shortened.
    verdict = _VERDICT.search(entry, max(1, len(entry) - 20))
    text = clip(entry[: verdict.start()] if verdict else entry, MAX_ENTRY_CHARS)
    guesses = (kind for kind, pattern in _GUESSED_KINDS if pattern.search(text))
    kind = label[1].casefold() if label else next(guesses, "note")
    if verdict:
        return Evidence(kind=kind, text=text, result=(verdict[1] or verdict[2]).casefold())
    return Evidence(kind=kind, text=text, result=_how_it_went(text) if kind in ("test", "command") else "")


def _how_it_went(text: str) -> str:
    text = text.lower()
    if status := _EXIT_STATUS.search(text):
        return "failed" if int(status[1]) else "passed"
    text = _ZERO_COUNT.sub("", text)
    return "failed" if _FAILED.search(text) else "passed" if _PASSED.search(text) else ""
