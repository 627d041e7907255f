"""The sender's half of an upload that can be taken up again."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable
from io import BufferedIOBase
from typing import IO

from covey.limits import MIB

PIECE_BYTES = MIB

# Sends a piece, given its offset, its data and the whole's size. Returns how many bytes the receiver then has.
SendPiece = Callable[[int, bytes, int], Awaitable[int]]


async def upload(file: IO[bytes], send: SendPiece) -> None:
    """Goes on from wherever the receiver says that it has got to. It is told of an empty file too."""
    total_bytes, offset = file.seek(0, os.SEEK_END), 0
    while True:
        file.seek(offset)
        data = await asyncio.to_thread(file.read, PIECE_BYTES)
        offset = await send(offset, data, total_bytes)
        if offset >= total_bytes or not data:
            return


async def digest_of(file: BufferedIOBase) -> str:
    """Named by its content, an upload that broke off is found again. The file is left at its start."""
    file.seek(0)
    digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
    file.seek(0)
    return digest.hexdigest()
