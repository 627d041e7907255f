"""Dotted keys such as `workers.rook.role`: reading, writing and looking them up."""

import json
import re
import tomllib
from collections.abc import Iterable

from covey.errors import InvalidSettings

# An item of a list goes by its position, counted from 0.
Key = tuple[str, ...]

MAX_KEY_CHARS = 1_000

_BARE = re.compile(r"[A-Za-z0-9_-]+")
_PART = re.compile(r"""[^\s."']+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'""")
_DOTTED = re.compile(rf"\s*(?:{_PART.pattern})(?:\s*\.\s*(?:{_PART.pattern}))*\s*")


def split_key(text: str) -> Key:
    if len(text) > MAX_KEY_CHARS:
        raise InvalidSettings(f"a key has at most {MAX_KEY_CHARS:,} characters")
    fault = InvalidSettings(f'{quoted(text)} is not a key; write it like node.name or labels."a.b"')
    if not _DOTTED.fullmatch(text):
        raise fault
    try:
        return tuple(tomllib.loads(f"v = {p}")["v"] if p[0] in "\"'" else p for p in _PART.findall(text))
    except tomllib.TOMLDecodeError:
        raise fault from None


def dotted(key: Key) -> str:
    return ".".join(part if _BARE.fullmatch(part) else quoted(part) for part in key)


def quoted(text: str) -> str:
    """Text for a message: on one line, short, and with invisible characters spelt out."""
    short = text if len(text) <= 80 else text[:77] + "..."
    return json.dumps(short, ensure_ascii=not short.isprintable())


def folded(word: str) -> str:
    return word.lower().replace("-", "_")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    spellings = {folded(name): name for name in known}
    matches = difflib.get_close_matches(folded(word[:MAX_KEY_CHARS]), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def is_position(part: str, count: int) -> bool:
    return len(part) < 10 and part.isdecimal() and int(part) < count


def find(data: object, key: Key) -> object | None:
    for part in key:
        if isinstance(data, dict):
            data = data.get(part)
        elif isinstance(data, list) and is_position(part, len(data)):
            data = data[int(part)]
        else:
            return None
    return data


def value_at(data: object, key: str) -> object:
    """The value of a dotted key in the settings' JSON dump."""
    parts = split_key(key)
    for depth, part in enumerate(parts):
        above = parts[:depth]
        if isinstance(data, dict) and part in data:
            data = data[part]
        elif isinstance(data, list) and is_position(part, len(data)):
            data = data[int(part)]
        elif isinstance(data, dict) and data:
            known = {name: (*above, name, *parts[depth + 1 :]) for name in data}
            if not nearest(part, known):
                below = ((name, table) for name, table in data.items() if isinstance(table, dict))
                known |= {inner: (*above, name, inner) for name, table in below for inner in table}
            best = known[nearest(part, known, cutoff=0) or ""]
            raise InvalidSettings(f"{dotted(parts)}: unknown key; the nearest is {dotted(best)}")
        else:
            raise InvalidSettings(f"{dotted(parts)}: unknown key; the nearest is {dotted(above)}")
    return data
