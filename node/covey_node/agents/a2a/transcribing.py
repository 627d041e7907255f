"""Writes a remote task's artifacts into the report, each piece of text once."""

import json
from collections.abc import Awaitable, Callable, Iterable

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict

from covey_node.agents.secrets import Scrubber


def text_of(parts: Iterable[a2a.Part]) -> str:
    return "".join(map(_part_text, parts))


def _part_text(part: a2a.Part) -> str:
    match part.WhichOneof("content"):
        case "data":
            return json.dumps(MessageToDict(part.data), ensure_ascii=False, sort_keys=True) + "\n"
        case "url":
            return f"[{part.filename or 'file'}: {part.url}]\n"
        case "raw" if part.media_type.startswith("text/"):
            return part.raw.decode(errors="replace")
        case "raw":
            return f"[{part.filename or 'file'}: {len(part.raw):,} bytes, not kept]\n"
    return part.text


class Transcript:
    """An agent sends an artifact again in each snapshot, and from its start after a broken stream."""

    def __init__(self, write: Callable[[str], Awaitable[None]], scrubber: Scrubber) -> None:
        self._write, self._scrubber = write, scrubber
        self._written: dict[str, bytearray] = {}
        # How far into each artifact the agent has come since it last began it.
        self._at: dict[str, int] = {}
        self._current: str | None = None
        self._line_open = False
        self.empty = True

    def skip(self, artifact: a2a.Artifact) -> None:
        """For one that an earlier turn has reported."""
        self._written[artifact.artifact_id] = bytearray(text_of(artifact.parts).encode())
        self._at[artifact.artifact_id] = len(self._written[artifact.artifact_id])

    async def add(self, artifact: a2a.Artifact, *, append: bool) -> None:
        name, data = artifact.artifact_id, text_of(artifact.parts).encode()
        written, at = self._written.setdefault(name, bytearray()), self._at.get(name, 0) if append else 0
        known = written[at : at + len(data)]
        self._at[name] = at + len(data)
        if data.startswith(known):
            written += data[len(known) :]
            await self._put(name, data[len(known) :].decode())
        else:
            # A report cannot be taken back, so the new version follows the old.
            written[at:], self._current = data, None
            await self._put(name, written.decode())

    async def say(self, text: str) -> None:
        """A message, unless it only repeats an artifact."""
        if self.empty or text.encode() not in self._written.values():
            await self._put(None, text)

    async def flush(self) -> None:
        await self._write(self._scrubber.flush())

    async def _put(self, source: str | None, text: str) -> None:
        if text:
            if self._line_open and (source is None or source != self._current):
                text = "\n" + text
            self._current, self._line_open, self.empty = source, not text.endswith("\n"), False
            await self._write(self._scrubber.feed(text))
