"""Keeps the ZIPs that are on their way in, on disk, so that their size costs no memory."""

import contextlib
import hashlib
import os
import threading
import time
from pathlib import Path

from covey.errors import InvalidArgument, LimitExceeded, NotFound, StorageFailed
from covey.orders import PIECE_BYTES, require_materials_size
from covey.v1.order_pb2 import UploadMaterialsRequest

MAX_UPLOADS = 16
_ABANDONED_AFTER_S = 3600


class Uploads:
    """`store` and `sweep` block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writing = threading.Lock()

    def store(self, scope: str, piece: UploadMaterialsRequest) -> int:
        """Returns how many bytes have arrived. A piece that does not start there is dropped."""
        require_materials_size(piece.total_bytes)
        if len(piece.data) > PIECE_BYTES:
            raise LimitExceeded("a piece of an upload may have 1 MiB", limit="max_piece_bytes")
        if not piece.total_bytes:
            raise InvalidArgument("the materials are empty, and so no ZIP")
        if not piece.key or piece.offset + len(piece.data) > piece.total_bytes:
            raise InvalidArgument("an upload needs a key, and its pieces must lie within total_bytes")
        whole = self._path(scope, piece.key)
        part = whole.with_suffix(".part")
        with self._writing:
            if whole.exists():
                return whole.stat().st_size
            try:
                if not part.exists():
                    self._make_room()
                with part.open("ab") as file:
                    if file.tell() == piece.offset:
                        file.write(piece.data)
                    received_bytes = file.tell()
                if received_bytes == piece.total_bytes:
                    part.replace(whole)
            except OSError as error:
                part.unlink(missing_ok=True)
                raise StorageFailed(f"the materials cannot be stored: {error.strerror}") from None
            return received_bytes

    def finished(self, scope: str, key: str) -> Path:
        if not (file := self._path(scope, key)).exists():
            raise NotFound(f"there is no finished upload {key[:80]!r}", "Upload the materials.", missing="materials")
        return file

    def discard(self, scope: str, key: str) -> None:
        self._path(scope, key).unlink(missing_ok=True)

    def sweep(self) -> None:
        for file in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                    file.unlink()

    def _make_room(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self.sweep()
        if len(os.listdir(self._folder)) >= MAX_UPLOADS:
            raise LimitExceeded(
                f"{MAX_UPLOADS} uploads are under way", "One that is left for an hour is dropped.", limit="max_uploads"
            )

    def _path(self, scope: str, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(f'{scope} {key}'.encode()).hexdigest()}.zip"
