"""Reading a value typed on a command line or in a variable, and putting it in its place."""

import json
import re
import tomllib
from contextlib import suppress
from typing import Any

from covey_node.settings.faults import Fault
from covey_node.settings.keys import Key, dotted, is_position
from covey_node.settings.shapes import Kind, Shape, described

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
# `[ -f x ] && make` is a command, but `["make"` is a list with a slip in it.
_MEANT_AS_LIST = re.compile(r"""\[\s*["'\u2018\u201c](?!.*\s\])|\[[^\s\]]*\]$""")


def read_text(shape: Shape, key: Key, text: str) -> object:
    """Text that fits no type of the key stays text, for validation to refuse with the rest."""
    require_unicode(key, text)
    options = shape.options or (shape,)
    kinds = {option.kind: option for option in options}
    word = text.strip()
    for choice in (choice for option in options for choice in option.choices):
        if word == (choice if isinstance(choice, str) else json.dumps(choice)):
            return choice
    if kinds.keys() & {Kind.INTEGER, Kind.NUMBER}:
        for number in (int, float):
            with suppress(ValueError):
                return number(word)
    if Kind.BOOLEAN in kinds and word.lower() in _TRUTHS:
        return _TRUTHS[word.lower()]
    if kinds.keys() & {Kind.SECTION, Kind.TABLE}:
        if isinstance(table := _literal(key, word), dict):
            return table
        if Kind.TEXT not in kinds:
            raise Fault(key, 'is a table; set one of its keys, or write it like {key = "value"}')
    if Kind.LIST in kinds:
        if isinstance(items := _literal(key, word), list):
            return items
        if Kind.TEXT in kinds and not _MEANT_AS_LIST.match(word):
            return text
        if word.startswith("[") or re.search(r"[\s,]", word):
            raise Fault(key, f'must be {described(shape)}; write a list like ["a", "b"], in straight quotes')
        return [read_text(kinds[Kind.LIST].item or shape, key, word)] if word else []
    return text


def _literal(key: Key, text: str) -> object:
    with suppress(ValueError, RecursionError):
        document = tomllib.loads(f"value = {text}")
        return document["value"] if len(document) == 1 else None
    with suppress(Fault):
        return read_json(key, text)
    return None


def read_json(key: Key, text: str) -> object:
    """TOML has no null, so a key that is null is left out."""
    try:
        value = json.loads(text, object_hook=lambda table: {k: v for k, v in table.items() if v is not None})
        require_unicode(key, json.dumps(value, ensure_ascii=False))
    except (ValueError, RecursionError):
        raise Fault(key, "the value is not valid JSON") from None
    return value


def require_unicode(key: Key, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Fault(key, "is not UTF-8 text") from None


def put(data: Any, root: Shape, key: Key, value: object, *, merge: bool) -> None:
    """Sets a known key, making the tables above it. The position after a list's end adds an item."""
    shape = root
    for depth, part in enumerate(key):
        if not isinstance(data, list if shape.kind is Kind.LIST else dict):
            raise Fault(key[:depth], f"must be {described(shape)} before {dotted(key)} can be set")
        shape = shape.child(part) or shape
        empty: object = [] if shape.kind is Kind.LIST else {}
        slot: Any = part
        if isinstance(data, dict):
            data.setdefault(part, empty)
        elif not is_position(part, len(data) + 1):
            raise Fault(key[: depth + 1], f"is past the end of the list; the next position is {len(data)}")
        elif (slot := int(part)) == len(data):
            data.append(empty)
        if depth == len(key) - 1:
            data[slot] = _merged(data[slot], value) if merge else value
        data = data[slot]


def _merged(old: object, new: object) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new


def leaves(key: Key, value: object) -> list[Key]:
    """The keys that merging this value sets."""
    if isinstance(value, dict) and value:
        return [leaf for name, inner in value.items() for leaf in leaves((*key, name), inner)]
    return [key]
