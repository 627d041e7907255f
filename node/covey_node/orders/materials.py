"""Unpacks a ZIP into a workspace's `materials/`, or refuses it whole. All of this blocks."""

import contextlib
import functools
import io
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from covey.errors import InvalidArgument, LimitExceeded, StorageFailed, WrongState
from covey.limits import MIB
from covey.orders import require_materials_size
from covey.shortage import shortage_in
from covey_node.orders.settings import MOST_UNPACKED_MIB
from covey_node.orders.workspace import folder_in
from covey_node.trees.removing import clear, remove

MAX_FILES = 50_000
_MATERIALS = "materials"
_STAGING = ".materials-arriving"
_MAX_INDEX_BYTES = 8 * MIB
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 64
_REMEDY = "Nothing was changed. Make a ZIP of plain files with relative paths."

Parts = tuple[str, ...]


class _Archive(io.BufferedReader):
    """zipfile takes an archive's whole index into memory with one read."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_INDEX_BYTES:
            raise LimitExceeded("the ZIP's list of files is larger than 8 MiB", _REMEDY, limit="max_materials_files")
        return super().read(size)


def unpack(archive: Path, workspace: Path, max_unpacked_mib: int) -> int:
    """Returns how many files it held."""
    with _opened(archive) as opened:
        entries = _vetted(opened.infolist(), max_unpacked_mib)
        files = [(parts, entry) for parts, entry in entries.items() if not _is_folder(entry)]
        with _staging(workspace) as staging:
            for number, (_, entry) in enumerate(files):
                _extract(opened, entry, staging, str(number))
            for parts, entry in entries.items():
                _require_place(workspace, parts, is_folder=_is_folder(entry))
            for parts in entries.keys() - dict(files).keys():
                with folder_in(workspace, parts, create=True):
                    pass
            for number, (parts, _) in enumerate(files):
                with folder_in(workspace, parts[:-1], create=True) as folder:
                    os.replace(str(number), parts[-1], src_dir_fd=staging, dst_dir_fd=folder)
        return len(files)


def check(archive: Path) -> None:
    """Refuses what `unpack` would on any node and in any workspace, and writes nothing."""
    require_materials_size(archive.stat().st_size)
    with _opened(archive) as opened:
        for entry in _vetted(opened.infolist(), MOST_UNPACKED_MIB).values():
            with opened.open(entry) as source:
                while source.read(MIB):
                    pass


@contextlib.contextmanager
def _opened(archive: Path) -> Iterator[zipfile.ZipFile]:
    """Whatever goes wrong inside the block becomes a refusal."""
    try:
        # macOS writes names in UTF-8 without saying so.
        with _Archive(io.FileIO(archive)) as file, zipfile.ZipFile(file, metadata_encoding="utf-8") as opened:
            yield opened
    except UnicodeDecodeError as error:
        remedy = "Nothing was changed. Rename the file, or make the ZIP with UTF-8 names (7-Zip: -mcu=on)."
        raise InvalidArgument(f"the name {error.object[:200]!r} in the ZIP is not UTF-8", remedy) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InvalidArgument(f"the materials are no ZIP, or a damaged one: {str(error)[:200]}", _REMEDY) from None
    except OSError as error:
        refusal = StorageFailed if shortage_in(error) else InvalidArgument
        raise refusal(f"the materials cannot be unpacked: {error.strerror}") from None


def _is_folder(entry: zipfile.ZipInfo) -> bool:
    return entry.filename.endswith(("/", "\\"))


def _vetted(listed: list[zipfile.ZipInfo], max_unpacked_mib: int) -> Mapping[Parts, zipfile.ZipInfo]:
    """By their paths in the workspace."""
    if len(listed) > MAX_FILES:
        raise LimitExceeded(f"the ZIP may hold {MAX_FILES:,} files", _REMEDY, limit="max_materials_files")
    # zipfile reads no further than an entry's stated size.
    if sum(entry.file_size for entry in listed) > max_unpacked_mib * MIB:
        raise LimitExceeded(
            f"the ZIP unpacks to more than {max_unpacked_mib:,} MiB (orders.max_unpacked_mib)",
            limit="orders.max_unpacked_mib",
        )
    entries: dict[Parts, zipfile.ZipInfo] = {}
    for entry in listed:
        # Some Windows tools write backslashes.
        parts = tuple(part for part in re.split(r"[/\\]", entry.filename) if part not in ("", "."))
        if objection := _objection(entry, parts):
            raise InvalidArgument(f"{entry.filename[:200]!r} in the ZIP {objection}", _REMEDY)
        if parts and parts[0] != "__MACOSX":
            entries[_MATERIALS, *parts] = entry
    for parts in entries:
        for depth in range(2, len(parts)):
            if (above := entries.get(parts[:depth])) and not _is_folder(above):
                raise InvalidArgument(f"{above.filename[:200]!r} in the ZIP is both a file and a folder", _REMEDY)
    return entries


def _objection(entry: zipfile.ZipInfo, parts: Parts) -> str:
    if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", entry.filename):
        return "leads out of materials/"
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or another special file"
    if entry.flag_bits & 1:
        return "is encrypted"
    # zipfile unpacks the other methods with no bound on memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed with another method than deflate"
    if len(parts) > _MAX_DEPTH or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        return f"has a name over {_MAX_NAME_BYTES} bytes, or lies over {_MAX_DEPTH} folders deep"
    return ""


@contextlib.contextmanager
def _staging(workspace: Path) -> Iterator[int]:
    """In the workspace, so that moving a file to its place is a rename."""
    with folder_in(workspace, [], create=True):
        # A crash or a command may have left something of that name.
        clear(workspace / _STAGING)
    try:
        with folder_in(workspace, [_STAGING], create=True) as folder:
            yield folder
    finally:
        with contextlib.suppress(OSError):
            remove(workspace / _STAGING)


def _extract(opened: zipfile.ZipFile, entry: zipfile.ZipInfo, staging: int, name: str) -> None:
    mode = 0o777 if entry.external_attr >> 16 & stat.S_IXUSR else 0o666
    with (
        opened.open(entry) as source,
        open(name, "xb", opener=functools.partial(os.open, mode=mode, dir_fd=staging)) as target,
    ):
        shutil.copyfileobj(source, target, MIB)
        target.flush()
        os.fsync(target.fileno())


def _require_place(workspace: Path, parts: Parts, *, is_folder: bool) -> None:
    try:
        with folder_in(workspace, parts if is_folder else parts[:-1]) as folder:
            if is_folder or not stat.S_ISDIR(os.lstat(parts[-1], dir_fd=folder).st_mode):
                return
        obstacle = "a folder has that name"
    except FileNotFoundError:
        return
    except NotADirectoryError:
        obstacle = "a file or a link stands where it needs a folder"
    raise WrongState(
        f"{'/'.join(parts)[:200]!r} cannot be written: {obstacle}", "Nothing was changed. Clear it from the workspace."
    )
