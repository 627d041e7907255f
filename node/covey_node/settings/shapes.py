"""What each key takes, worked out once from the model and put in plain words."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from covey_node.settings.section import NAME_PATTERN, NAME_RULE


class Kind(Enum):
    SECTION = auto()
    TABLE = auto()
    LIST = auto()
    EITHER = auto()
    CHOICE = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    NUMBER = auto()
    TEXT = auto()


_SCALARS: dict[object, Kind] = {bool: Kind.BOOLEAN, int: Kind.INTEGER, float: Kind.NUMBER}
_CONSTRAINTS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
_BOUND_WORDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclass(frozen=True, eq=False)
class Shape:
    kind: Kind
    # The keys of a section.
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    # What a table or list holds, and what a table's names look like.
    item: "Shape | None" = None
    names: "Shape | None" = None
    options: tuple["Shape", ...] = ()
    choices: tuple[object, ...] = ()
    constraints: Mapping[str, Any] = field(default_factory=dict)
    # Present where this is the shape of a section's key.
    info: FieldInfo | None = None
    # Present where this is the shape of a section.
    model: type[BaseModel] | None = None

    @property
    def holds_sections(self) -> bool:
        return self.item is not None and self.item.kind is Kind.SECTION

    def child(self, part: str) -> "Shape | None":
        if self.kind is Kind.LIST and not part.isdecimal():
            return None
        return self.item or self.fields.get(part)


@cache
def shape_of(model: type[BaseModel]) -> Shape:
    fields = {
        info.alias or name: replace(_shape(info.annotation, info.metadata), info=info)
        for name, info in model.model_fields.items()
    }
    return Shape(Kind.SECTION, fields=fields, model=model)


def _shape(annotation: Any, metadata: Sequence[object] = ()) -> Shape:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _shape(args[0], [*args[1:], *metadata])
    if origin in (Union, UnionType):
        options = tuple(_shape(arg, metadata) for arg in args if arg is not NoneType)
        return options[0] if len(options) == 1 else Shape(Kind.EITHER, options=options)
    if origin is Literal:
        return Shape(Kind.CHOICE, choices=args)
    constraints = dict(_constraints(metadata))
    if origin in (dict, Mapping):
        return Shape(Kind.TABLE, names=_shape(args[0]), item=_shape(args[1]), constraints=constraints)
    if origin in (list, tuple, set, frozenset, Sequence):
        return Shape(Kind.LIST, item=_shape(args[0]), constraints=constraints)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return shape_of(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return Shape(Kind.CHOICE, choices=tuple(member.value for member in annotation))
    return Shape(_SCALARS.get(annotation, Kind.TEXT), constraints=constraints)


def _constraints(metadata: Sequence[object]) -> Iterator[tuple[str, object]]:
    for entry in metadata:
        if isinstance(entry, FieldInfo):
            yield from _constraints(entry.metadata)
        for name in _CONSTRAINTS:
            if (value := getattr(entry, name, None)) is not None:
                yield name, value


def described(shape: Shape) -> str:
    """Completes the sentence "It must be ..."."""
    match shape.kind:
        case Kind.EITHER:
            return " or ".join(map(described, shape.options))
        case Kind.CHOICE:
            *others, last = (json.dumps(choice) for choice in shape.choices)
            return f"{', '.join(others)} or {last}" if others else last
        case Kind.BOOLEAN:
            return "true or false"
        case Kind.INTEGER:
            return "a whole number" + _range(shape)
        case Kind.NUMBER:
            return "a number" + _range(shape)
        case Kind.TEXT if shape.constraints.get("pattern") == NAME_PATTERN:
            return f"a name ({NAME_RULE})"
        case Kind.TEXT:
            return "text" + _length(shape, "character")
        case Kind.LIST | Kind.TABLE if shape.item:
            whole = "a list" if shape.kind is Kind.LIST else "a table"
            item = described(shape.item)
            items = {"text": " of text", "a table": " of tables"}.get(item, f" with each item {item}")
            return whole + items + _length(shape, "item")
        case _:
            return "a table"


def _range(shape: Shape) -> str:
    bounds = {name: shape.constraints[name] for name in _BOUND_WORDS if name in shape.constraints}
    if bounds.keys() == {"ge", "le"}:
        return f" from {bounds['ge']} to {bounds['le']}"
    words = " and ".join(f"{_BOUND_WORDS[name]} {bound}" for name, bound in bounds.items())
    return words and f" ({words})"


def _length(shape: Shape, unit: str) -> str:
    least, most = shape.constraints.get("min_length"), shape.constraints.get("max_length")
    if most is None:
        return "" if not least else " (not empty)" if least == 1 else f" (at least {least} {unit}s)"
    return f" ({least} to {most} {unit}s)" if least else f" (at most {most} {unit}s)"
