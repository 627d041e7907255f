"""Records and refusals as plain data, the same on the command line and over HTTP."""

import base64
from typing import Any

from google.protobuf.message import Message

from covey.errors import CoveyError


def as_data(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this has every field, and 64-bit numbers stay numbers."""
    return {field.name: plain(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def refusal_data(error: CoveyError) -> dict[str, Any]:
    """Each detail also stands beside the code, as `required` does in a refusal of proof."""
    said = {"error": error.code, "message": error.message, "remedy": error.remedy}
    return error.details | said | {"details": error.details}


def plain(value: Any) -> object:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Message):
        return as_data(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "items"):
        return {key: plain(inner) for key, inner in sorted(value.items())}
    return [plain(inner) for inner in value]
