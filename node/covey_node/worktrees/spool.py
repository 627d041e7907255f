"""Bundles and patches on their way in or out, kept as files so that a transfer can go on from any offset."""

import asyncio
import contextlib
import hashlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import IO

from covey.errors import GitFailed, InvalidArgument, NotFound
from covey.git import CHUNK_BYTES
from covey.v1.worktree_pb2 import Chunk
from covey_node.home import Home
from covey_node.worktrees.locks import Locks

_KEEP_S = 24 * 3600


class Spool:
    def __init__(self, home: Home) -> None:
        self._folder = home.path / "transfers"
        self._making = Locks()

    def path(self, *key: object) -> Path:
        """The key must say whose file it is."""
        self._folder.mkdir(exist_ok=True)
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()

    async def make(self, file: Path, write: Callable[[IO[bytes]], Awaitable[object]]) -> None:
        """Does nothing if the file is there from an earlier try."""
        async with self._making(file):
            if not file.exists():
                self.sweep()
                draft = file.with_suffix(".new")
                try:
                    with draft.open("wb") as out:
                        await write(out)
                    draft.rename(file)
                finally:
                    draft.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes what abandoned transfers have left."""
        for file in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _KEEP_S:
                    file.unlink()


def size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def read_chunk(file: Path, offset: int, name: str = "") -> Chunk:
    try:
        with file.open("rb") as source:
            total_bytes = os.fstat(source.fileno()).st_size
            source.seek(min(offset, total_bytes))
            return Chunk(name=name, offset=offset, total_bytes=total_bytes, data=source.read(CHUNK_BYTES))
    except FileNotFoundError:
        raise NotFound("that file is not kept here") from None


def chunks(file: Path, offset: int, name: str) -> Iterator[Chunk]:
    """Ends early if the file goes meanwhile. Were it to raise, gRPC would cancel whoever awaits the stream."""
    with contextlib.suppress(NotFound):
        for start in range(offset, size_of(file), CHUNK_BYTES):
            yield read_chunk(file, start, name)


def append(file: Path, chunk: Chunk, total_bytes: int) -> int:
    """Takes what is new in a chunk that leaves no gap. Returns the first offset that is still lacking."""
    if not re.fullmatch(r"[0-9a-f]{64}", chunk.name) or chunk.offset + len(chunk.data) > total_bytes:
        raise InvalidArgument("a chunk must be named by its bundle's SHA-256, and lie within that bundle")
    with file.open("ab") as out:
        if chunk.offset <= out.tell():
            out.write(chunk.data[out.tell() - chunk.offset :])
        return out.tell()


async def digest_of(file: Path) -> str:
    with file.open("rb") as source:
        return (await asyncio.to_thread(hashlib.file_digest, source, "sha256")).hexdigest()


async def unpack(file: Path, name: str, take: Callable[[IO[bytes]], Awaitable[None]]) -> None:
    """Hands on a file that has arrived whole."""
    try:
        if await digest_of(file) != name:
            raise GitFailed("the bundle was damaged on its way", "Send it again.")
        with file.open("rb") as bundle:
            await take(bundle)
    finally:
        file.unlink(missing_ok=True)
