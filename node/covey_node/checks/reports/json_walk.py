"""Walks through JSON of any size, with no more than a window of it in memory."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

_WINDOW_CHARS = 256 * 1024
_KEPT_ENTRIES = 64
_SPACE = re.compile(r"[ \t\r\n]*")
_WITHIN_STRING = re.compile(r'(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+')
_decode = json.JSONDecoder().raw_decode


class Walk:
    def __init__(self, file: IO[bytes]) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self._pieces = codecs.iterdecode(iter(partial(file.read, _WINDOW_CHARS), b""), encoding)
        self._text, self._at = "", 0

    def members(self) -> Iterator[str]:
        """The names in an object. The caller takes each one's value before it asks for the next."""
        for _ in self._entries("{", "}"):
            if self._next() != '"':
                raise ValueError("a name in quotes is missing")
            name = self.value()
            self._take(":")
            yield name

    def items(self) -> Iterator[None]:
        """The same for a list."""
        return self._entries("[", "]")

    def value(self) -> Any:
        """Of one that is larger than the window, only the first characters or entries."""
        first = self._next()
        try:
            value, self._at = _decode(self._text, self._at)
        except json.JSONDecodeError:
            if first == '"':
                return self._long_string()
            if first not in ("{", "["):
                raise
            # What is wrong with it shows on the way through.
            entries = ((name, self.value()) for name in (self.members() if first == "{" else self.items()))
            kept = [entry for number, entry in enumerate(entries) if number < _KEPT_ENTRIES]
            return dict(kept) if first == "{" else [item for _, item in kept]
        return value

    def end(self) -> None:
        if self._next():
            raise ValueError("it goes on after its end")

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self._next() != closing:
            yield
            while self._next() == ",":
                self._at += 1
                yield
        self._take(closing)

    def _long_string(self) -> str:
        self._at += 1
        start = self._pass(_WITHIN_STRING)
        while self._pass(_WITHIN_STRING):
            pass
        self._take('"')
        return str(json.loads(f'"{start}"'))

    def _take(self, mark: str) -> None:
        if (found := self._next()) != mark:
            raise ValueError(f"{mark} is missing before {found or 'the end'}")
        self._at += 1

    def _next(self) -> str:
        while self._pass(_SPACE):
            pass
        return self._text[self._at : self._at + 1]

    def _pass(self, pattern: re.Pattern[str]) -> str:
        while len(self._text) - self._at < _WINDOW_CHARS and (piece := next(self._pieces, "")):
            self._text, self._at = self._text[self._at :] + piece, 0
        passed = found[0] if (found := pattern.match(self._text, self._at)) else ""
        self._at += len(passed)
        return passed
