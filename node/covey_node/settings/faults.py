"""Saying in plain words what is wrong with a key or its value."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from covey_node.settings.keys import Key, dotted, find, folded, nearest, quoted
from covey_node.settings.shapes import Kind, Shape, described

_OWN_WORDS = ("value_error", "assertion_error")


@dataclass
class Fault(Exception):
    key: Key
    problem: str

    def line(self, source: object) -> str:
        return ": ".join(filter(None, (str(source), dotted(self.key), self.problem)))


def shape_at(root: Shape, key: Key) -> Shape:
    shape = root
    for depth, part in enumerate(key):
        child = shape.child(part)
        if child is None:
            raise Fault(key[: depth + 1], _unknown(root, shape, key[:depth], part))
        shape = child
    return shape


def _unknown(root: Shape, parent: Shape, above: Key, word: str) -> str:
    if parent.kind is Kind.LIST:
        return f"unknown key; {dotted(above)} is a list, whose items go by position, from 0"
    if not parent.fields:
        return f"unknown key; {dotted(above)} is {described(parent)} and has no keys"
    beside, elsewhere = _suggestion(root, parent, word)
    if elsewhere:
        return f"unknown key here; did you mean {elsewhere}?"
    what = "key" if above else "section"
    if beside:
        return f"unknown {what}; did you mean {dotted((*above, beside))}?"
    best = dotted((*above, nearest(word, parent.fields, cutoff=0) or ""))
    return f"unknown {what}; the nearest is {best} (there are: {', '.join(parent.fields)})"


# One slip may be repeated in thousands of tables.
@lru_cache(maxsize=256)
def _suggestion(root: Shape, parent: Shape, word: str) -> tuple[str | None, str | None]:
    """The likely key in the same section, or else in others."""
    if beside := nearest(word, parent.fields, cutoff=0.8):
        return beside, None
    everywhere = list(_all_keys(root, ()))
    beside = nearest(word, parent.fields)
    name = folded(word) if beside else nearest(word, (key[-1] for key in everywhere), cutoff=0.8)
    return beside, " or ".join(dotted(key) for key in everywhere if key[-1] == name)


def _all_keys(shape: Shape, above: Key) -> Iterator[Key]:
    if shape.item:
        yield from _all_keys(shape.item, (*above, "NAME" if shape.kind is Kind.TABLE else "0"))
    for name, child in shape.fields.items():
        yield (*above, name)
        yield from _all_keys(child, (*above, name))


def explained(error: ValidationError, root: Shape, data: object) -> list[Fault]:
    faults: dict[tuple[Key, bool], Fault] = {}
    for detail in error.errors(include_url=False, include_input=False):
        key, shape, is_name = _located(root, detail)
        # Each side of a union complains. One line is enough, and a validator's own words say most.
        if (key, is_name) not in faults or detail["type"] in _OWN_WORDS:
            faults[key, is_name] = Fault(key, _problem(detail, root, key, shape, is_name, find(data, key)))
    return list(faults.values())


def _located(root: Shape, detail: ErrorDetails) -> tuple[Key, Shape, bool]:
    """The key at fault, its shape, and whether it is the key's own name that is wrong."""
    location = tuple(map(str, detail["loc"]))
    shape = root
    for depth, part in enumerate(location):
        if shape.names and location[depth + 1 :] == ("[key]",):
            return location[: depth + 1], shape.names, True
        child = shape.child(part)
        if child is None:
            return location[: depth + (shape.kind is Kind.SECTION)], shape, False
        shape = child
    return location, shape, False


def _problem(detail: ErrorDetails, root: Shape, key: Key, shape: Shape, is_name: bool, value: object) -> str:
    kind = detail["type"]
    if kind in _OWN_WORDS:
        return " ".join(str(detail["ctx"]["error"]).splitlines())
    if kind == "json_invalid":
        return "a value is nested too deeply or is far too large"
    if kind == "extra_forbidden" and shape.kind is Kind.SECTION:
        return _unknown(root, shape, key[:-1], key[-1])
    if kind == "missing":
        return f"is missing; it must be {described(shape)}"
    if kind == "string_pattern_mismatch" and described(shape).startswith("text"):
        return f"{quoted(key[-1]) if is_name else _shown(value)} is not in the form that this key takes"
    if is_name:
        return f"{quoted(key[-1])} must be {described(shape)}"
    return f"must be {described(shape)}, not {_shown(value)}{_hint(shape, key, value)}"


def _hint(shape: Shape, key: Key, value: object) -> str:
    choices = [str(choice) for option in shape.options or (shape,) for choice in option.choices]
    if isinstance(value, str) and (best := nearest(value, choices, cutoff=0)):
        return f"; the nearest is {quoted(best)}"
    if shape.kind is Kind.TEXT and not isinstance(value, str | list | dict):
        return "; put it in quotes"
    if shape.kind in (Kind.INTEGER, Kind.NUMBER, Kind.BOOLEAN) and isinstance(value, str):
        return "; write it without quotes" if re.fullmatch(r"-?[\d.]+|true|false", value) else ""
    if shape.kind is Kind.LIST and shape.holds_sections and isinstance(value, dict):
        return f"; head each one [[{dotted(key)}]]"
    if shape.kind is Kind.SECTION and not isinstance(value, list | dict):
        return f"; its keys go under a line such as [{dotted((*key[:-1], 'NAME') if key[1:] else key)}]"
    return ""


def _shown(value: object) -> str:
    match value:
        case str():
            return f"the text {quoted(value)}"
        case dict():
            return "a table" if value else "an empty table"
        case list():
            return "this list" if value else "an empty list"
        case bool() | None:
            return json.dumps(value)
        case _:
            return str(value)[:80]
