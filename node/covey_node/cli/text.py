"""Lines for people. Colour travels beside the text, so nothing that a user wrote can become an escape."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import click


@dataclass(frozen=True, slots=True)
class Styled:
    text: str
    style: str = ""
    """`dim`, `bold` or a colour."""
    elastic: bool = False
    """At the end of a line, it is cut to fit the terminal. An id never is."""
    margin: str = ""
    """On a terminal, it and the cells after it move to lines of their own, which start with this and wrap."""


Cell = str | Styled
Line = Cell | Sequence[Cell]

# Control characters, and the marks that reorder or break the text around them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# ASCII, and the marks that Covey's own lines have.
_NARROW = re.compile(r"[\x00-\x7f·…]*")
_COLOURS = {
    "green": (
        "verified",
        "approved",
        "chosen",
        "accepted",
        "completed",
        "satisfied",
        "connected",
        "passed",
        "landed",
        "ok",
    ),
    "cyan": ("pending", "running", "checking", "testing", "busy"),
    "yellow": (
        "unchecked",
        "nothing_changed",
        "no_new_failures",
        "needs_approval",
        "out_of_date",
        "changes",
        "sent_back",
        "no_verdict",
        "evidence_unavailable",
        "waiting",
        "partial",
        "blocked",
        "no_result",
        "interrupted",
        "indeterminate",
        "warn",
    ),
    "red": ("rejected", "failed", "timed_out", "left_out", "unreachable", "missing", "fail"),
    "dim": ("queued", "cancelled", "dropped", "not_run", "asleep"),
}
_STYLE_OF_WORD = {word: style for style, words in _COLOURS.items() for word in words}


def dim(text: str) -> Styled:
    return Styled(text, "dim")


def bold(text: str) -> Styled:
    return Styled(text, "bold")


def word(state: str, text: str = "") -> Styled:
    """A state, or a text about it, in that state's colour."""
    return Styled(text or state, _STYLE_OF_WORD.get(state, ""))


def harmless(text: str) -> str:
    """Spells out what a terminal would obey, except line breaks and tabs."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def _flat(cell: Cell) -> Styled:
    styled = Styled(cell) if isinstance(cell, str) else cell
    return replace(styled, text=harmless(styled.text).replace("\n", " ").replace("\t", " "))


def _cells(line: Line) -> list[Styled]:
    return [_flat(cell) for cell in ([line] if isinstance(line, Cell) else line)]


def _width(text: str) -> int:
    """rich is imported only for text that needs it, or every command would start later."""
    if _NARROW.fullmatch(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if _NARROW.fullmatch(text):
        return text[:width]
    from rich.cells import set_cell_size

    return set_cell_size(text, width)


def render(line: Line, *, columns: int | None = None, colour: bool = False) -> str:
    cells = _cells(line)
    if (start := next((at for at, cell in enumerate(cells) if cell.margin), None)) is not None:
        head, (first, *rest) = cells[:start], cells[start:]
        tail = [replace(first, margin=""), *rest]
        if not columns:
            return render([*head, "  ", *tail], colour=colour)
        below = ([dim(first.margin), *part] for part in _wrapped(tail, columns - _width(first.margin)))
        return "\n".join(render(part, columns=columns, colour=colour) for part in (head, *below))
    if columns and cells and (last := cells[-1]).elastic:
        room = max(columns - sum(_width(cell.text) for cell in cells[:-1]), 1)
        if _width(last.text) > room:
            cells[-1] = Styled(_cut(last.text, room - 1) + "…", last.style)
    while cells and not (text := cells[-1].text.rstrip(" ")):
        cells.pop()
    if cells:
        cells[-1] = Styled(text, cells[-1].style)
    return "".join(_painted(cell) if colour and cell.style else cell.text for cell in cells)


def _wrapped(cells: Sequence[Styled], room: int) -> list[list[Styled]]:
    """Breaks only at spaces, so that a name can be copied. rich would fold or crop a long one."""
    lines: list[list[Styled]] = [[]]
    used = 0
    for cell in cells:
        for piece in re.findall(r"[^ ]+ *| +", cell.text):
            if used and (wanted := _width(piece.rstrip(" "))) and used + wanted > room:
                lines.append([])
                used = 0
            lines[-1].append(Styled(piece, cell.style))
            used += _width(piece)
    return lines


def _painted(cell: Styled) -> str:
    if cell.style in ("dim", "bold"):
        return click.style(cell.text, dim=cell.style == "dim" or None, bold=cell.style == "bold" or None)
    return click.style(cell.text, fg=cell.style)


def table(rows: Iterable[Sequence[Line]], header: Sequence[str] = (), *, indent: str = "") -> list[Line]:
    """Aligned columns. One that is empty in every row is left out.

    Not rich's Table, which on a narrow terminal cuts letters off every column, and is several times as slow.
    """
    grid = [[_cells(cell) for cell in row] for row in rows]
    used = [any(c.text for cell in column for c in cell) for column in zip(*grid, strict=True)]
    if header and grid:
        grid.insert(0, [[dim(title.upper())] for title in header])
    grid = [[cell for cell, keep in zip(row, used, strict=True) if keep] for row in grid]
    sizes = [[sum(_width(c.text) for c in cell) for cell in row] for row in grid]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    lines: list[Line] = []
    for row, row_sizes in zip(grid, sizes, strict=True):
        line: list[Cell] = [indent]
        for cell, size, width in zip(row, row_sizes, widths, strict=True):
            line += [*cell, " " * (width - size + 2)]
        lines.append(line[:-1])
    return lines


def with_asides(lines: Sequence[Line], asides: Sequence[Sequence[Cell]]) -> list[Line]:
    """Puts cells that start with a `margin` after the rows of a table, whose columns they do not widen."""
    header = len(lines) - len(asides)
    return [*lines[:header], *([*_cells(line), *aside] for line, aside in zip(lines[header:], asides, strict=True))]


def apart(blocks: Iterable[Iterable[Line]]) -> list[Line]:
    """With an empty line between each two."""
    return [line for block in blocks for line in ("", *block)][1:]


def paragraph(text: Cell, indent: str = "") -> list[Line]:
    styled = Styled(text) if isinstance(text, str) else text
    parts = styled.text.replace("\r\n", "\n").rstrip("\n").split("\n") if styled.text else []
    return [[indent, Styled(part, styled.style)] if indent else Styled(part, styled.style) for part in parts]


def fields(named: Mapping[str, Cell | Sequence[Line]], *, indent: str = "  ") -> list[Line]:
    """Names with their values, each a text or some lines. Empty ones are left out."""
    rows: list[Sequence[Line]] = []
    for name, value in named.items():
        lines = paragraph(value) if isinstance(value, Cell) else value
        rows += [(dim("" if number else name), line) for number, line in enumerate(lines)]
    return table(rows, indent=indent)


def notice_lines(notices: Iterable[str]) -> list[Line]:
    return [[Styled("note", "yellow"), "  ", notice] for notice in notices]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def moment(at: float) -> str:
    """A local time, not an age, which would go stale on a screen that is redrawn only on changes."""
    if not at:
        return ""
    then = time.localtime(at)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", then)


def duration(span_s: float) -> str:
    if span_s < 60:
        return f"{max(span_s, 0):.1f}s"
    minutes, seconds = divmod(int(span_s), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
