"""Large files on their way in or out. They lie on disk, so they cost no memory and can go on from any offset."""

import asyncio
import contextlib
import hashlib
import math
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from covey.errors import CoveyError, GitFailed, InvalidArgument, LimitExceeded, NotFound, StorageFailed, Unavailable
from covey.shortage import Shortage, require_room
from covey.uploads import PIECE_BYTES, SendPiece, digest_of
from covey.v1.worktree_pb2 import Chunk
from covey_node.clock import Alarm, Clock

_WHOLE = ".whole"
_RESUME = "What has arrived is kept. Make room on the node's disk, then send it again."


class Spool:
    """A folder of such files. Each is known by a key, which must say whose it is."""

    def __init__(self, folder: Path, clock: Clock, keep_s: float, max_uploads: int | None = None) -> None:
        self._folder, self._clock, self._keep_s, self._max_uploads = folder, clock, keep_s, max_uploads
        self._alarm = Alarm(clock, self._ring)
        self._sweeping: asyncio.Task[None] | None = None
        self._making = weakref.WeakValueDictionary[Path, asyncio.Lock]()
        # Not the loop's kind, since a write goes on in its thread when its call is cancelled.
        self._writing = threading.Lock()

    def upload(self, *key: object) -> "Upload":
        part = self._path(key)
        return Upload(part.with_suffix(_WHOLE), partial(self._add, part))

    async def made(self, write: Callable[[IO[bytes]], Awaitable[object]], *key: object) -> Path:
        """A file to send. It is written only if it is not there from an earlier try."""
        file = self._path(key)
        async with self._making.setdefault(file, asyncio.Lock()):
            if not file.exists():
                self._sweep_in(self._keep_s)
                self._folder.mkdir(parents=True, exist_ok=True)
                draft = file.with_suffix(".new")
                try:
                    with draft.open("wb") as out:
                        await write(out)
                    draft.rename(file)
                finally:
                    draft.unlink(missing_ok=True)
        return file

    async def sweep(self) -> None:
        """Removes each file that is left for `keep_s`, whatever its name: now, and from now on."""
        self._sweep_in(await asyncio.to_thread(self._remove_abandoned))

    def _sweep_in(self, delay_s: float) -> None:
        self._alarm.set(self._clock.now() + delay_s)

    def _ring(self) -> None:
        self._sweeping = asyncio.create_task(self.sweep())

    def _remove_abandoned(self) -> float:
        """Returns how long it is until the next may be."""
        next_s = math.inf
        with contextlib.suppress(OSError):
            for file in self._folder.iterdir():
                with contextlib.suppress(OSError), self._writing:
                    if (left_s := file.stat().st_mtime + self._keep_s - time.time()) > 0:
                        next_s = min(next_s, left_s)
                    else:
                        file.unlink()
        return next_s

    async def _add(self, part: Path, offset: int, data: bytes, total_bytes: int) -> int:
        if offset + len(data) > total_bytes:
            raise InvalidArgument("the pieces of an upload must lie within total_bytes")
        self._sweep_in(self._keep_s)
        try:
            return await asyncio.to_thread(self._append, part, offset, data, total_bytes)
        except OSError as error:
            raise StorageFailed(f"the upload cannot be stored: {error.strerror}", _RESUME) from error
        except Shortage as error:
            raise StorageFailed(f"the upload cannot be stored: {error.message}", _RESUME) from error

    def _append(self, part: Path, offset: int, data: bytes, total_bytes: int) -> int:
        """The file only grows at its end, so what a failed write leaves is still the upload's beginning."""
        with self._writing:
            with contextlib.suppress(FileNotFoundError):
                return part.with_suffix(_WHOLE).stat().st_size
            self._folder.mkdir(parents=True, exist_ok=True)
            if self._max_uploads and not part.exists() and len(os.listdir(self._folder)) >= self._max_uploads:
                remedy = f"One that is left for {self._keep_s / 60:g} minutes is dropped."
                raise LimitExceeded(f"{self._max_uploads} uploads are under way", remedy, limit="max_uploads")
            require_room(self._folder, total_bytes - size_of(part))
            with part.open("ab") as out:
                if offset <= out.tell():
                    out.write(data[out.tell() - offset :])
                received_bytes = out.tell()
            if received_bytes >= total_bytes:
                part.replace(part.with_suffix(_WHOLE))
            return received_bytes

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Upload:
    """A file that arrives in pieces."""

    # Is there once all has arrived.
    whole: Path
    # Takes what is new in a piece that leaves no gap.
    add: SendPiece

    @contextlib.contextmanager
    def used_up(self) -> Iterator[None]:
        """Discards it after the block, unless that met something which may pass: then it stays for the next try."""
        try:
            yield
        except CoveyError as refusal:
            if not isinstance(refusal, Unavailable | StorageFailed):
                self.whole.unlink(missing_ok=True)
            raise
        self.whole.unlink(missing_ok=True)


def size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def read_chunk(file: Path, offset: int, name: str = "") -> Chunk:
    try:
        with file.open("rb") as source:
            total_bytes = os.fstat(source.fileno()).st_size
            source.seek(min(offset, total_bytes))
            return Chunk(name=name, offset=offset, total_bytes=total_bytes, data=source.read(PIECE_BYTES))
    except FileNotFoundError:
        raise NotFound("that file is not kept here") from None


def chunks(file: Path, offset: int, name: str) -> Iterator[Chunk]:
    """Ends early if the file cannot be read. Were it to raise, gRPC would cancel whoever awaits the stream."""
    with contextlib.suppress(NotFound, OSError, MemoryError):
        for start in range(offset, size_of(file), PIECE_BYTES):
            yield read_chunk(file, start, name)


async def unpack(upload: Upload, sha256: str, take: Callable[[IO[bytes]], Awaitable[None]]) -> None:
    """Hands on a whole upload that is named by its content."""
    with upload.used_up(), upload.whole.open("rb") as file:
        if await digest_of(file) != sha256:
            raise GitFailed("the bundle was damaged on its way", "Send it again.")
        await take(file)
