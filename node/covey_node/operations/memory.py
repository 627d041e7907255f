"""A user's memory and their workers' standing notes."""

from collections.abc import Mapping

from covey.errors import InvalidArgument, PermissionDenied, Unauthenticated, UnknownWorker
from covey.ids import new_id
from covey.v1 import memory_pb2 as wire
from covey.v1.memory_pb2 import Memories, Memory, Notes
from covey_node.memory import entries, notes
from covey_node.memory.entries import Basis
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.users.callers import Caller, is_nobody
from covey_node.workers.catalog import Catalog
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.heads import head_of


class Remembering:
    def __init__(self, store: Store, finder: Finder, catalog: Catalog, active_turns: Mapping[int, ActiveTurn]) -> None:
        self._store, self._finder, self._catalog, self._active_turns = store, finder, catalog, active_turns

    @operation("Remember")
    async def remember(self, caller: Caller, request: wire.RememberRequest) -> Memory:
        _require_user(caller)
        entries.check(request)
        memory = Memory(
            id=request.key or new_id(),
            text=request.text.strip(),
            basis=Basis.USER_WORD if caller.in_person else Basis.WORKER_WORD,
            files=request.files,
            commit=request.commit.lower(),
        )
        if turn := self._turn_of(caller):
            memory.task_id, memory.worker, memory.session = turn.task_id, turn.row.task.worker, turn.row.task.session
            memory.commit = memory.commit or await head_of(turn)
        return await self._store.write(lambda tx: entries.add(tx, caller.scope, memory, turn.row if turn else None))

    @operation("Recall", forwardable=True)
    async def recall(self, caller: Caller, request: wire.RecallRequest) -> Memories:
        _require_user(caller)
        if self._finder.is_peer(request.node):
            return await self._finder.ask(caller, request.node, "Recall", request, Memories)
        return await self._store.scan(lambda db: entries.search(db, caller.scope, request))

    @operation("Forget", forwardable=True)
    async def forget(self, caller: Caller, request: wire.ForgetRequest) -> Memory:
        _require_user(caller)
        if not caller.in_person:
            raise PermissionDenied("only the user may delete an entry, never a worker", "Save a correction instead.")
        if self._finder.is_peer(request.node):
            return await self._finder.ask(caller, request.node, "Forget", request, Memory)
        return await self._store.write(lambda tx: entries.remove(tx, caller.scope, request.id))

    @operation("GetNotes", forwardable=True)
    async def get_notes(self, caller: Caller, request: wire.NotesRequest) -> Notes:
        worker, node = self._keeper(caller, request.worker)
        if self._finder.is_peer(node):
            return await self._finder.ask(caller, node, "GetNotes", request, Notes)
        return notes.read(self._store.reader, caller.scope, worker)

    @operation("ReviseNotes", forwardable=True)
    async def revise_notes(self, caller: Caller, request: wire.ReviseNotesRequest) -> Notes:
        worker, node = self._keeper(caller, request.worker)
        if self._finder.is_peer(node):
            return await self._finder.ask(caller, node, "ReviseNotes", request, Notes)
        return await self._store.write(lambda tx: notes.revise(tx, caller.scope, worker, request.text))

    def _keeper(self, caller: Caller, given: str) -> tuple[str, str]:
        """The worker whose notes are meant, and its node."""
        _require_user(caller)
        worker, _, node = given.partition("@")
        if not caller.in_person:
            turn = self._turn_of(caller)
            if not turn or self._finder.is_peer(node) or worker not in ("", turn.row.task.worker):
                raise PermissionDenied("a worker's notes are for itself and the user alone", "Name no worker.")
            return turn.row.task.worker, ""
        if not worker:
            raise InvalidArgument("no worker is named", "Name the worker whose notes you mean.")
        if not (self._finder.is_peer(node) or self._catalog.get(worker)):
            raise UnknownWorker(f"{self._finder.node} has no worker {worker!r}")
        return worker, node

    def _turn_of(self, caller: Caller) -> ActiveTurn | None:
        if caller.turn_of is None:
            return None
        turn = self._active_turns.get(caller.turn_of)
        if turn is None or turn.stop_cause:
            raise Unauthenticated("the turn has ended", "End the turn.")
        return turn


def _require_user(caller: Caller) -> None:
    if is_nobody(caller.scope):
        raise PermissionDenied("this runs for nobody, who has no memory", "Go on without it.")
