"""Reads a key or a token, and keeps it out of text."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

_MAX_KEY_CHARS = 16_384
# Local servers take stand-ins such as "none", which are no secret and would blot out ordinary words.
SHORTEST_SECRET_CHARS = 8
_BLOT = "[key removed]"


class NoKey(Exception):
    """Says where the key was looked for, and never what was found."""


class Scrubber:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = sorted({key for key in keys if len(key) >= SHORTEST_SECRET_CHARS}, key=len, reverse=True)
        self._held = ""

    def clean(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, _BLOT)
        # JSON can carry half a surrogate pair, which nothing that is stored can.
        return text.encode(errors="replace").decode()

    def feed(self, piece: str) -> str:
        """Cleans a stream. What may be the start of a key is held back until more comes, or until `flush`."""
        text = self.clean(self._held + piece)
        starts = (
            at
            for key in self._keys
            for at in range(max(len(text) - len(key) + 1, 0), len(text))
            if key.startswith(text[at:])
        )
        cut = min(starts, default=len(text))
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def read_key(file: str, variable: str, path: Callable[[str], Path]) -> str:
    """From the file if one is named, or else the variable. Empty if neither is."""
    if file:
        place = f"the key file {file}"
        key = _text_of(path(file), place)
    elif variable:
        place = f"the variable {variable} of the node's environment"
        key = os.environ.get(variable, "").strip()
    else:
        return ""
    if not key:
        raise NoKey(f"{place} holds no key")
    if len(key) > _MAX_KEY_CHARS or re.search(r"""[^!-~]|["']|^[A-Z_]+=[^=]""", key):
        raise NoKey(f"{place} must hold the key alone, in ASCII: no name, quotes, spaces or second line")
    return key


def _text_of(file: Path, place: str) -> str:
    try:
        if not file.is_file():
            raise NoKey(f"{place} is missing, or is not a file")
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            return text.read(2 * _MAX_KEY_CHARS).strip()
    except OSError as error:
        raise NoKey(f"{place} cannot be read: {error.strerror}") from None
