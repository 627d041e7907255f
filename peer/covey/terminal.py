"""Turns what a program printed into the text that a terminal would leave on its screen."""

import re
from collections.abc import Callable

# A control sequence, a title or link, a short escape, or a character that takes no room.
_INVISIBLE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]|\x1b[\]PX^_][^\x07\x1b\r\n]*+(?:\x07|\x1b\\)|\x1b[ -/]*+[0-~]"
    r"|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f\u200b\u2060\ufeff]"
)
_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
# Before 3.11.5, a possessive group keeps what its last, failed round has read. A branch that fails gives that back.
_RETURNS = re.compile(r"((?:\r|\x1b\[[01]?G|(?!))++)")
_STYLING = re.compile(r"\x1b\[[0-9;:]*+[mK]|\x1b\(B")
_BACKSPACES = re.compile("(\x08+)")


def is_plain(text: str) -> bool:
    return text.replace("\n", "").replace("\t", "").isprintable()


def shown(text: str, spared: Callable[[str], object]) -> str:
    """Takes whole lines. A line that is drawn over is dropped, unless it is `spared`."""
    if is_plain(text):
        return text
    text = _INVISIBLE.sub("", _TO_FIRST_COLUMN.sub("\r", text)).replace("\r\n", "\n")
    if "\r" not in text and "\x08" not in text:
        return text
    return "\n".join(_last_drawing(line, spared) for line in text.split("\n"))


def unstyled(text: str) -> str:
    """Without colours and the like, which would only be noise where control characters are spelt out."""
    return _STYLING.sub("", text)


def drawings(line: str) -> list[str]:
    """What was written on one line, each time from its first column."""
    parts = _RETURNS.split(line)
    # Returns at the very end have drawn nothing yet.
    if len(parts) > 1 and not parts[-1]:
        parts[-3:] = [parts[-3] + "\r"]
    return parts[::2]


def _last_drawing(line: str, spared: Callable[[str], object]) -> str:
    *earlier, last = map(_backed_over, line.rstrip("\r").split("\r"))
    return "\n".join([*filter(spared, earlier), last])


def _backed_over(line: str) -> str:
    if "\x08" not in line:
        return line
    kept: list[str] = []
    for piece in filter(None, _BACKSPACES.split(line)):
        if piece[0] == "\x08":
            del kept[-len(piece) :]
        else:
            kept += piece
    return "".join(kept)
