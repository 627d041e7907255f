"""Turning covey.toml and the environment into validated settings."""

import json
import math
import pickle
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from covey.errors import InvalidSettings
from covey.limits import MIB
from covey_node.settings.environment import Overrides, apply_environment
from covey_node.settings.faults import explained
from covey_node.settings.shapes import shape_of

T = TypeVar("T", bound=BaseModel)

MAX_FILE_BYTES = 8 * MIB

# What to suspect on a line that is not TOML, likeliest first.
_SYNTAX_HINTS = {
    r"^[^\"'#]*[\u2018\u2019\u201c-\u201e]|^[^\"]*\"[^\"]*[\u201c\u201d][^\"]*$": (
        'it has curly quotes; use straight ones (")'
    ),
    r"[\u00a0\u200b\u202f\ufeff]": "it has a no-break space or another invisible character; type it again",
    r"^\s*```": "remove the Markdown fence lines",
    r"\r": "lines must end in LF or CRLF, not in CR alone",
    r'"[^"]*\\[^"\\nt]': "put text with backslashes in single quotes",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"^[^=]*=\s*(?!true\b|false\b)[A-Za-z~/]": "text needs quotes around it",
}


def load(model: type[T], path: Path, environ: Mapping[str, str]) -> T:
    """A missing file means all defaults. Raises `InvalidSettings` with one line for each fault."""
    data = parse(path, decode(path, read_file(path)))
    return validate(model, path, data, apply_environment(data, model, environ))


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InvalidSettings(f"{path}: cannot be read: {error.strerror}") from None


def decode(path: Path, content: bytes) -> str:
    if len(content) > MAX_FILE_BYTES:
        raise InvalidSettings(f"{path}: is over the limit of {MAX_FILE_BYTES // MIB} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidSettings(f"{path}: line {line}: is not UTF-8 text; save the file as UTF-8") from None


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        # A copy lies close together. The original lies among the parser's scraps, five times its size, and
        # whatever is made while it lives would keep that memory from the system for good.
        return copied(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettings(f"{path}: {_syntax_fault(text, str(error))}") from None
    except (ValueError, RecursionError):
        raise InvalidSettings(f"{path}: a value is nested too deeply or is far too large") from None


def copied(data: dict[str, Any]) -> dict[str, Any]:
    pickled = pickle.dumps(data)
    del data
    copy: dict[str, Any] = pickle.loads(pickled)
    return copy


def _syntax_fault(text: str, message: str) -> str:
    # Before Python 3.14 the position is only in the message.
    reason, _, place = message.rpartition(" (at ")
    lines = text.replace("\r\n", "\n").split("\n")
    position = re.match(r"line (\d+)", place)
    number = int(position[1]) if position else text.rstrip().count("\n") + 1
    line = lines[number - 1][:500]
    if reason.startswith(("Cannot overwrite", "Cannot declare")):
        return f"line {number}: this key or section is given twice"
    if "\0" in line:
        return f"line {number}: is not UTF-8 text; save the file as UTF-8"
    hint = next((f"; {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)), "")
    return f"line {number}: not valid TOML ({reason[:1].lower()}{reason[1:200]}){hint}"


def validate(model: type[T], path: Path, data: dict[str, Any], overrides: Overrides) -> T:
    lines = list(overrides.faults)
    try:
        # Strict, so that `true` is no number; through JSON, where a list still makes a tuple and text a
        # path. No key takes a TOML date, and none takes the NaN that stands in for it.
        document = json.dumps(data, default=lambda _: math.nan)
    except (ValueError, RecursionError):
        raise InvalidSettings(f"{path}: a value is nested too deeply or is far too large") from None
    try:
        settings = model.model_validate_json(document, strict=True)
    except ValidationError as error:
        for fault in explained(error, shape_of(model), data):
            sources = overrides.setting(fault.key) or [str(path), *overrides.touching(fault.key)]
            lines.append(fault.line(", ".join(sources)))
    if lines:
        raise InvalidSettings("\n".join(lines))
    return settings
