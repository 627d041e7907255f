"""Changing TOML text to hold new data, keeping its comments and order."""

from itertools import takewhile
from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable


def rewritten(text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    """`old` is what `text` holds now."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    document = tomlkit.parse(text)
    if _remove(document, old, new):
        shorter = tomlkit.dumps(document)
        document = tomlkit.parse(_with_heading_comments(text, shorter))
    _update(document, old, new, inline=False)
    return tomlkit.dumps(document).replace("\r\n", "\n").replace("\n", newline)


def _remove(table: Any, old: dict[str, Any], new: dict[str, Any]) -> bool:
    removed = False
    for name, value in old.items():
        if name not in new:
            del table[name]
            removed = True
        elif isinstance(value, dict) and isinstance(new[name], dict) and value != new[name]:
            removed |= _remove(table[name], value, new[name])
    return removed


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
