"""`Client.memory`: what a node remembers for the caller."""

from collections.abc import Sequence

from covey.ids import new_id
from covey.parts import Part, Twin, blocking, several
from covey.v1 import memory_pb2 as wire


class Remembering(Part):
    async def remember(self, text: str, *, files: Sequence[str] = (), commit: str = "", key: str = "") -> wire.Memory:
        request = wire.RememberRequest(key=key or new_id(), text=text, files=several("files", files), commit=commit)
        return await self._call("Remember", request, wire.Memory)

    async def recall(self, query: str = "", *, limit: int = 0, offset: int = 0, node: str = "") -> wire.Memories:
        """The best match first, or with no query the newest."""
        request = wire.RecallRequest(query=query, limit=limit, offset=offset, node=node)
        return await self._call("Recall", request, wire.Memories)

    async def forget(self, memory_id: str, *, node: str = "") -> wire.Memory:
        return await self._call("Forget", wire.ForgetRequest(id=memory_id, node=node), wire.Memory)

    async def notes(self, worker: str = "") -> wire.Notes:
        """A turn names no worker, and gets its own."""
        return await self._call("GetNotes", wire.NotesRequest(worker=worker), wire.Notes)

    async def revise_notes(self, text: str, *, worker: str = "") -> wire.Notes:
        return await self._call("ReviseNotes", wire.ReviseNotesRequest(worker=worker, text=text), wire.Notes)


class BlockingRemembering(Twin[Remembering]):
    remember = blocking(Remembering.remember)
    recall = blocking(Remembering.recall)
    forget = blocking(Remembering.forget)
    notes = blocking(Remembering.notes)
    revise_notes = blocking(Remembering.revise_notes)
