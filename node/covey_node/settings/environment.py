"""Laying variables such as COVEY_NODE__NAME over the file's settings.

Not with pydantic-settings, which passes over a misspelt section, lowers the case of an `env` or a label's name, knows
neither TOML values nor positions in a list, and does not say which variable gave a bad value.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from covey_node.settings.faults import Fault, shape_at
from covey_node.settings.keys import Key, dotted, find, folded
from covey_node.settings.shapes import Kind, Shape, shape_of
from covey_node.settings.values import leaves, put, read_text, require_unicode

PREFIX = "COVEY_"
SEPARATOR = "__"


@dataclass(frozen=True)
class Overrides:
    """Which variables set which keys, and the lines for those that could not be used."""

    at: dict[Key, str] = field(default_factory=dict)
    below: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))
    faults: list[str] = field(default_factory=list)

    def setting(self, key: Key) -> list[str]:
        """The variables that give this key its whole value."""
        return [self.at[key[:depth]] for depth in range(1, len(key) + 1) if key[:depth] in self.at]

    def touching(self, key: Key) -> list[str]:
        return list(dict.fromkeys([*self.setting(key), *self.below.get(key, ())]))


def apply_environment(data: dict[str, Any], model: type[BaseModel], environ: Mapping[str, str]) -> Overrides:
    overrides = Overrides()
    variables = [name for name in environ if name.startswith(PREFIX) and SEPARATOR in name]
    # A whole table comes before its keys, and position 2 before position 10.
    for variable in sorted(variables, key=lambda name: (name.count(SEPARATOR), _padded(name))):
        root = shape_of(model)
        try:
            require_unicode((), variable)
            key = _key_of(variable, root, data)
            value = read_text(shape_at(root, key), key, environ[variable])
            put(data, root, key, value, merge=True)
        except Fault as fault:
            overrides.faults.append(fault.line(variable.encode(errors="replace").decode()))
            continue
        for leaf in leaves(key, value):
            overrides.at[leaf] = variable
            for depth in range(len(leaf)):
                overrides.below[leaf[:depth]].append(variable)
    return overrides


def _padded(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _key_of(variable: str, root: Shape, data: object) -> Key:
    parts = variable.removeprefix(PREFIX).split(SEPARATOR)
    key: Key = ()
    shape: Shape | None = root
    for depth, part in enumerate(parts):
        if shape is None or shape.kind is not Kind.TABLE:
            name = part.lower()
        elif shape.holds_sections:
            name = _table_name(key, part, find(data, key))
        else:
            return (*key, SEPARATOR.join(parts[depth:]))
        key, shape = (*key, name), shape and shape.child(name)
    return key


def _table_name(above: Key, part: str, tables: object) -> str:
    wanted = folded(part)
    matches = [name for name in tables if folded(name) == wanted] if isinstance(tables, dict) else []
    if len(matches) > 1 and part not in matches:
        raise Fault(above, f"could mean {' or '.join(dotted((name,)) for name in matches)}; rename one")
    return part if part in matches else matches[0] if matches else part.lower()
