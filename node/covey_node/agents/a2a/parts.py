"""One part of a message or an artifact as text for the report. A file is kept in the worker's workspace."""

import asyncio
import contextlib
import hashlib
import json
import mimetypes
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToJson

from covey_node.keys.secrets import Scrubber
from covey_node.workers.turn import TurnFailed

_TEXTUAL = re.compile(r"text/.*|application/(?:.*\+|x-)?(?:json|jsonl|ndjson|xml|yaml|toml|csv|sql|sh|javascript)")
_NAME_CHARS = 50

# The parts of a message. It comes whole, so each of them begins a line.
Said = tuple[str, ...]


def as_text(said: Said) -> str:
    return "\n".join([*(text.removesuffix("\n") for text in said[:-1]), *said[-1:]])


class Piece(NamedTuple):
    text: str
    # It is the agent's own prose, which may go on in the next part.
    prose: bool


_Outlasted = Callable[[Callable[[], Awaitable[Path]]], Awaitable[Path]]


class Parts:
    def __init__(self, folder: Path, scrubber: Scrubber, outlasted: _Outlasted = lambda step: step()) -> None:
        self._folder, self._scrubber, self._outlasted = folder, scrubber, outlasted

    async def pieces(self, parts: Iterable[a2a.Part]) -> list[Piece]:
        return [piece for part in parts if (piece := await self._piece(part)).text]

    async def texts(self, message: a2a.Message) -> Said:
        return tuple(piece.text for piece in await self.pieces(message.parts))

    async def _piece(self, part: a2a.Part) -> Piece:
        match part.WhichOneof("content"):
            case "data":
                data = json.loads(MessageToJson(part.data), parse_float=_number)
                return Piece(json.dumps(data, ensure_ascii=False, sort_keys=True) + "\n", False)
            case "url":
                return Piece(f"[{self._name(part)}: {''.join(part.url.splitlines())}]\n", False)
            case "raw" if part.media_type.startswith("text/") and not part.filename:
                return Piece(part.raw.decode(errors="replace"), True)
            case "raw":
                file = await self._outlasted(lambda: asyncio.to_thread(self._keep, part))
                line = f"[{self._name(part)}: {len(part.raw):,} bytes, at {file}]\n"
                kind = part.media_type.partition(";")[0].strip().lower() or mimetypes.guess_type(part.filename)[0]
                shown = part.raw.decode("utf-8-sig", errors="replace") if _TEXTUAL.fullmatch(kind or "") else ""
                return Piece(line + shown, False)
        return Piece(part.text, True)

    def _name(self, part: a2a.Part) -> str:
        name = self._scrubber.clean(part.filename).replace("\\", "/").rpartition("/")[2]
        name = re.sub(r"[^\w.+-]+", "_", name)[-_NAME_CHARS:]
        return name or "file" + (mimetypes.guess_extension(part.media_type) or "")

    def _keep(self, part: a2a.Part) -> Path:
        """Named by its content, so that one which comes again is the same file, and none overwrites another."""
        # Latin-1 maps each byte to itself.
        data = self._scrubber.clean(part.raw.decode("latin-1")).encode("latin-1")
        file = self._folder / f"{hashlib.sha256(data).hexdigest()[:12]}-{self._name(part)}"
        try:
            if not file.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                # A draft that stayed would keep a full disk full.
                with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as draft:
                    draft.write(data)
                    draft.flush()
                    os.fsync(draft.fileno())
                    with contextlib.suppress(FileExistsError):
                        os.link(draft.name, file)
        except OSError as error:
            raise TurnFailed("storage_failed", f"the agent's file {file} cannot be kept: {error.strerror}") from None
        return file


def _number(text: str) -> int | float:
    """Protobuf holds every number as a float, so an id of 7 would be shown as 7.0."""
    return int(text.removesuffix(".0")) if text.endswith(".0") else float(text)
