"""Writes a remote task's artifacts into the report, each piece of text once."""

import itertools
import re
from collections.abc import Awaitable, Callable

from a2a.types import a2a_pb2 as a2a

from covey_node.agents.a2a.parts import Parts, Piece, Said, as_text
from covey_node.keys.secrets import Scrubber

_SECTION = re.compile(r"(?:#{1,6} )?[*_]{0,3}(?:RESULT|SUMMARY|EVIDENCE|NEXT|Result|Summary)[*_]{0,3}:")


class Transcript:
    """An agent sends an artifact again in each snapshot, and from its start after a broken stream."""

    def __init__(
        self, write: Callable[[str], Awaitable[None]], end_part: Callable[[], None], scrubber: Scrubber, parts: Parts
    ) -> None:
        self._write, self._end_part, self._scrubber, self._parts = write, end_part, scrubber, parts
        # Without the line breaks that are added here, which depend on how the parts came.
        self._written: dict[str, bytearray] = {}
        # How far into each artifact the agent has come since it last began it.
        self._at: dict[str, int] = {}
        self._chunked: set[str] = set()
        # The artifact whose prose the report ends with.
        self._current: str | None = None
        self._line_open = False
        self.has_prose = False

    async def skip(self, artifact: a2a.Artifact) -> None:
        """For one that an earlier turn has reported."""
        written = bytearray("".join(piece.text for piece in await self._parts.pieces(artifact.parts)).encode())
        self._written[artifact.artifact_id], self._at[artifact.artifact_id] = written, len(written)

    async def add(self, artifact: a2a.Artifact, *, append: bool, snapshot: bool = False) -> None:
        """Each part begins a line, but for a chunk that goes on from the one before."""
        name, pieces = artifact.artifact_id, await self._parts.pieces(artifact.parts)
        if append or (snapshot and _seem_chunks(pieces)):
            self._chunked.add(name)
        data = "".join(piece.text for piece in pieces).encode()
        written, at = self._written.setdefault(name, bytearray()), self._at.get(name, 0) if append else 0
        known = written[at : at + len(data)]
        self._at[name] = at + len(data)
        if data.startswith(known):
            written += data[len(known) :]
        else:
            # A report cannot be taken back, so the new version follows the old.
            written[at:], self._current, known = data, None, bytearray()
            await self._put(name, written[:at].decode())
        known_chars = len(known.decode())
        for number, (text, prose) in enumerate(pieces):
            goes_on = prose and (number == 0 or (snapshot and name in self._chunked)) and not _SECTION.match(text)
            if known_chars == 0 and not goes_on:
                self._current = None
            if new := text[known_chars:]:
                await self._put(name if prose else None, new)
                self.has_prose |= prose and not new.isspace()
            known_chars = max(known_chars - len(text), 0)

    async def say(self, said: Said) -> None:
        """A message, unless it only repeats an artifact."""
        if not self.has_prose or as_text(said).encode() not in self._written.values():
            for text in said:
                await self._put(None, text)

    async def flush(self) -> None:
        await self._write(self._scrubber.flush())

    async def _put(self, source: str | None, text: str) -> None:
        if text:
            if source is None or source != self._current:
                if self._line_open and not text.startswith("\n"):
                    await self._write(self._scrubber.feed("\n"))
                self._end_part()
            self._current, self._line_open = source, not text.endswith("\n")
            await self._write(self._scrubber.feed(text))


def _seem_chunks(pieces: list[Piece]) -> bool:
    """A snapshot holds appended chunks as parts too. Text that was cut up has a space at some cut."""
    return any(a.prose and b.prose and " " in (a.text[-1], b.text[0]) for a, b in itertools.pairwise(pieces))
