"""The JSON form of a record's fields: how each is read, and its schema.

Protobuf's own parser takes `""` for an object and `"NaN"` for a number, and its errors do not give a field's path.
"""

import base64
import difflib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message

from covey.errors import InvalidArgument

Schema = dict[str, Any]

# Messages that stand for JSON of any shape, with their schemas.
FREE_FORM: dict[str, Schema] = {"google.protobuf.Value": {}, "google.protobuf.Struct": {"type": "object"}}
_MAX_FREE_DEPTH = 20


@dataclass(frozen=True, slots=True)
class Scalar:
    schema: Schema
    # Completes "FIELD must be".
    words: str
    # Gives None, or raises ValueError, for a value that is not of this kind.
    read: Callable[[Any], object]


def _whole(low: int, high: int) -> Scalar:
    def read(value: Any) -> int | None:
        return int(value) if type(value) in (int, float) and low <= value <= high and value == int(value) else None

    return Scalar({"type": "integer", "minimum": low, "maximum": high}, f"a whole number from {low} to {high}", read)


_NUMBER = Scalar(
    {"type": "number"},
    "a finite number",
    lambda value: float(value) if type(value) in (int, float) and abs(value) <= sys.float_info.max else None,
)


def _text(value: Any) -> str | None:
    if type(value) is not str:
        return None
    if not value.isascii():
        # This refuses half of a surrogate pair, which JSON can spell.
        value.encode()
    return value


TEXT = Scalar({"type": "string"}, "a string", _text)
_BYTES = Scalar(
    {"type": "string", "contentEncoding": "base64"},
    "a string in base64",
    lambda value: base64.b64decode("".join(value.split()), validate=True) if type(value) is str else None,
)
_SCALARS = {
    Field.CPPTYPE_STRING: TEXT,
    Field.CPPTYPE_BOOL: Scalar({"type": "boolean"}, "true or false", lambda v: v if type(v) is bool else None),
    Field.CPPTYPE_DOUBLE: _NUMBER,
    Field.CPPTYPE_FLOAT: _NUMBER,
    Field.CPPTYPE_ENUM: _whole(-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT32: _whole(-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: _whole(-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: _whole(0, 2**32 - 1),
    Field.CPPTYPE_UINT64: _whole(0, 2**64 - 1),
}


def scalar_of(field: Any) -> Scalar:
    return _BYTES if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]


def map_values(field: Any) -> Any:
    """The field that describes a map's values, or None for a field that is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def unknown_field(path: str, name: str, known: Iterable[str]) -> InvalidArgument:
    names = list(known)
    close = difflib.get_close_matches(name[:80], names, 1)
    remedy = f"Did you mean {path}{close[0]}?" if close else f"The fields there are: {', '.join(names) or 'none'}."
    return InvalidArgument(f"there is no field {path + name[:80]!r}", remedy, field=path + name[:80])


def wrong(path: str, words: str) -> InvalidArgument:
    return InvalidArgument(f"{path} must be {words}", field=path)


def read(scalar: Scalar, value: object, path: str) -> Any:
    try:
        if (taken := scalar.read(value)) is not None:
            return taken
    except UnicodeError:
        raise wrong(path, "valid Unicode") from None
    except ValueError:
        pass
    raise wrong(path, scalar.words)


def fill(message: Message, data: object, path: str = "") -> None:
    """Sets the fields that a JSON object names. A null is the same as leaving the field out."""
    if message.DESCRIPTOR.full_name in FREE_FORM:
        _fill_freely(message, data, path.rstrip("."))
        return
    if not isinstance(data, dict):
        raise wrong(path.rstrip("."), "an object")
    message.SetInParent()
    fields = message.DESCRIPTOR.fields_by_name
    for name, value in data.items():
        if name not in fields:
            raise unknown_field(path, name, fields)
        if value is None:
            continue
        if (oneof := fields[name].containing_oneof) and (other := message.WhichOneof(oneof.name)):
            raise InvalidArgument(f"{path}{other} and {path}{name} cannot both be given", field=path + name)
        _set(message, fields[name], value, path + name)


def _fill_freely(message: Message, data: Any, path: str) -> None:
    try:
        ParseDict(data, message, max_recursion_depth=_MAX_FREE_DEPTH)
    except (ParseError, ValueError, OverflowError, SystemError):
        raise wrong(path, f"valid Unicode, with finite numbers, nested at most {_MAX_FREE_DEPTH} deep") from None


def _set(message: Message, field: Any, value: Any, path: str) -> None:
    target = getattr(message, field.name)
    if values := map_values(field):
        if not isinstance(value, dict):
            raise wrong(path, "an object")
        for given, inner in value.items():
            key = read(TEXT, given, f"each key of {path}")
            if values.message_type:
                fill(target[key], inner, f"{path}.{key[:80]}.")
            else:
                target[key] = read(scalar_of(values), inner, f"{path}.{key[:80]}")
    elif field.is_repeated:
        if not isinstance(value, list):
            raise wrong(path, "an array")
        for index, inner in enumerate(value):
            if field.message_type:
                fill(target.add(), inner, f"{path}[{index}].")
            else:
                target.append(read(scalar_of(field), inner, f"{path}[{index}]"))
    elif field.message_type:
        fill(target, value, f"{path}.")
    else:
        setattr(message, field.name, read(scalar_of(field), value, path))
