"""Trying out changes to covey.toml, and saving them once they are known to be good."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from covey.errors import InvalidSettings, StorageFailed
from covey.v1.node_pb2 import SettingEdit
from covey_node.settings.environment import Overrides, apply_environment
from covey_node.settings.faults import Fault, shape_at
from covey_node.settings.keys import Key, dotted, find, split_key
from covey_node.settings.loading import T, copied, decode, parse, read_file, validate
from covey_node.settings.shapes import Shape, shape_of
from covey_node.settings.values import put, read_json, read_text


@dataclass(frozen=True)
class Draft(Generic[T]):
    """Valid settings, with the environment applied, that are not yet on disk."""

    settings: T
    notices: tuple[str, ...]
    _path: Path
    _before: bytes = field(repr=False)
    _after: bytes = field(repr=False)

    def save(self) -> None:
        if self._after == self._before:
            return
        if read_file(self._path) not in (self._before, self._after):
            raise InvalidSettings(f"{self._path}: was changed during the edit", "Make the edit again.")
        try:
            _replace_file(self._path.resolve(), self._after)
        except OSError as error:
            remedy = "Make room on the disk, or make the file and its folder writable."
            raise StorageFailed(f"{self._path}: cannot be written: {error.strerror}", remedy) from None


def edited(model: type[T], path: Path, environ: Mapping[str, str], edits: Sequence[SettingEdit]) -> Draft[T]:
    """Applies all the edits, in order, or raises `InvalidSettings`. Writes nothing."""
    root = shape_of(model)
    content = read_file(path)
    text = decode(path, content)
    old = parse(path, text)
    new = _copy(path, old) if edits else old
    changes: list[tuple[Key, object]] = []
    notices: list[str] = []
    faults: list[str] = []
    for edit in edits:
        try:
            key = split_key(edit.key)
            value = _value_of(edit, root, key)
            if value is not None:
                put(new, root, key, value, merge=False)
            elif not _unset(new, root, key):
                notices.append(f"{dotted(key)} was not set in {path}")
            changes.append((key, value))
        except Fault as fault:
            faults.append(fault.line(path))
        except InvalidSettings as error:
            faults.append(error.message)

    effective = _copy(path, new) if edits else new
    overrides = apply_environment(effective, model, environ)
    overrides.faults[:0] = faults
    settings = validate(model, path, effective, overrides)
    for key, _ in changes:
        for variable in overrides.touching(key):
            notices.append(f"{variable} is set in the node's environment and overrides {dotted(key)}")
    if masked := [key for key, _ in changes if overrides.touching(key) and find(new, key) is not None]:
        # A bad value behind a variable would stop the node on the day that the variable goes.
        for key in masked:
            with suppress(Fault):
                put(effective, root, key, find(new, key), merge=True)
        validate(model, path, effective, Overrides())

    after = content
    if edits and repr(new) != repr(old):
        mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        after = mark + _rendered(path, text, old, new).encode()
        decode(path, after)  # An edit must not take the file past its limit.
    return Draft(settings, tuple(dict.fromkeys(notices)), path, content, after)


def _copy(path: Path, data: dict[str, Any]) -> dict[str, Any]:
    try:
        return copied(data)
    except RecursionError:
        raise InvalidSettings(f"{path}: a value is nested too deeply") from None


def _value_of(edit: SettingEdit, root: Shape, key: Key) -> object | None:
    match edit.WhichOneof("change"):
        case "text":
            return read_text(shape_at(root, key), key, edit.text)
        case "json":
            shape_at(root, key)
            return read_json(key, edit.json)
        case "unset" if edit.unset:
            return None
        case _:
            raise Fault(key, "the edit neither gives a value nor unsets the key")


def _unset(data: dict[str, Any], root: Shape, key: Key) -> bool:
    """A misspelt key that is in the file can be unset, since that is how it is mended."""
    if find(data, key) is None:
        shape_at(root, key)
        return False
    parent: Any = find(data, key[:-1])
    del parent[int(key[-1]) if isinstance(parent, list) else key[-1]]
    return True


def _rendered(path: Path, text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    # tomlkit is slow to import, and a node that only starts has no use for it.
    from covey_node.settings.rewriting import rewritten

    if (result := rewritten(text, old, new)) is None:
        raise InvalidSettings(f"{path}: this edit cannot be made in the file's layout", "Edit the file by hand.")
    return result


def _replace_file(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
