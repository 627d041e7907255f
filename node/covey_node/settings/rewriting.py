"""Changing TOML text to hold new data, keeping its comments and order."""

import re
import tomllib
from collections import defaultdict, deque
from contextlib import suppress
from functools import reduce
from itertools import product, takewhile
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from covey_node.settings.abridging import Abridged
from covey_node.settings.keys import Key

_COMMENTED_HEADING = re.compile(r"^(?P<comment>\n(?:#.*\n)+)?(?P<heading>\[.*)", re.MULTILINE)
_HEADING = re.compile(r"^(?P<gap>\n?)(?P<heading>\[.*)", re.MULTILINE)


def rewritten(text: str, old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """`old` is what `text` holds now. None if no way was found to make it hold `new`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    abridged = Abridged(text, old, new)
    # The file has to say what was validated. Among dotted keys tomlkit puts a new heading in the wrong place, and
    # only a table in braces comes out right. A long string may hold lines that were taken for headings.
    for abridge, inline in product((True, False), (False, True)):
        with suppress(TOMLKitError, ValueError, LookupError):
            result = _changed(abridged.text if abridge else text, old, new, inline=inline)
            result = (abridged.restored(result) if abridge else result).replace("\n", newline)
            if _without_empty_tables(tomllib.loads(result)) == _without_empty_tables(new):
                return result
    return None


def _without_empty_tables(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {name: kept for name, inner in value.items() if (kept := _without_empty_tables(inner)) != {}}


def _changed(text: str, old: dict[str, Any], new: dict[str, Any], *, inline: bool) -> str:
    """With `inline`, new tables are written in braces."""
    if _loses_keys(old, new):
        document = tomlkit.parse(text)
        _remove(document, old, new)
        text = _with_heading_comments(text, tomlkit.dumps(document))

    # tomlkit would add a key between the next heading and its comment, so those comments are set aside.
    comments: dict[str, deque[str]] = defaultdict(deque)

    def set_aside(match: re.Match[str]) -> str:
        comments[match["heading"]].append(match["comment"] or "")
        return match["heading"]

    def put_back(match: re.Match[str]) -> str:
        waiting = comments[match["heading"]]
        comment = waiting.popleft() if waiting else ""
        return (comment or match["gap"]) + match["heading"]

    document = tomlkit.parse(_COMMENTED_HEADING.sub(set_aside, text))
    _update(document, old, new, inline=inline)
    return _HEADING.sub(put_back, tomlkit.dumps(document).replace("\r\n", "\n"))


def _loses_keys(old: object, new: object) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    return any(name not in new or _loses_keys(value, new[name]) for name, value in old.items())


def _remove(top: Any, old: dict[str, Any], new: dict[str, Any], above: Key = ()) -> None:
    for name, value in old.items():
        if name not in new:
            # Looked up afresh: tomlkit's view of a table written in pieces goes stale with each removal.
            del reduce(getitem, above, top)[name]
        elif isinstance(value, dict) and isinstance(new[name], dict) and value != new[name]:
            _remove(top, value, new[name], (*above, name))


def _update(table: Any, old: dict[str, Any], new: dict[str, Any], *, inline: bool) -> None:
    for name, value in new.items():
        before = old.get(name)
        # As text, because 1 == True.
        if repr(before) == repr(value):
            continue
        current = table.get(name)
        if isinstance(value, dict) and isinstance(before, dict) and current is not None:
            _update(current, before, value, inline=inline or isinstance(current, InlineTable))
        elif isinstance(current, AoT) and _are_tables(value) and len(value) >= len(current):
            for position, (was, item) in enumerate(zip(old[name], value, strict=False)):
                _remove(current[position], was, item)
                _update(current[position], was, item, inline=False)
            for item in value[len(current) :]:
                current.append(tomlkit.item(item))
        else:
            table[name] = _inline(value) if inline else value


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _inline(value: object) -> object:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({name: _inline(inner) for name, inner in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return value


def _with_heading_comments(before: str, after: str) -> str:
    """tomlkit drops the comments above a heading with the table before it. This puts them back."""
    result: list[str] = []
    dropped: list[str] = []
    kept = after.split("\n")[:-1]
    position = 0
    for line in before.split("\n")[:-1]:
        if position < len(kept) and line == kept[position]:
            result += [*_last_comments(dropped), line]
            dropped = []
            position += 1
        else:
            dropped.append(line)
    if position < len(kept):
        return after
    return "".join(f"{line}\n" for line in [*result, *_last_comments(dropped)])


def _last_comments(lines: list[str]) -> list[str]:
    last = list(takewhile(lambda line: line.lstrip()[:1] in ("", "#"), reversed(lines)))
    while last and not last[-1].strip():
        last.pop()
    return last[::-1]
