"""Starting, following and stopping runs, and reading their files, from any node."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from covey.errors import InvalidArgument, NotFound, ShuttingDown
from covey.ids import new_id, run_task_id
from covey.limits import MAX_WAIT_S
from covey.uploads import PIECE_BYTES
from covey.v1 import order_pb2 as wire
from covey_node.clock import Clock
from covey_node.delegation.errands import Errands
from covey_node.operations.homes import Homes, first_page, node_in
from covey_node.operations.registry import Where, operation
from covey_node.orders import logs, records, workspace
from covey_node.orders.access import Access
from covey_node.orders.records import Records, Status, StoredRun, no_such_order, no_such_run
from covey_node.orders.runs import Runs
from covey_node.store import pages
from covey_node.store.database import Store
from covey_node.tasks.changes import Changes
from covey_node.users.callers import Caller


class Running:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        changes: Changes,
        records: Records,
        runs: Runs,
        access: Access,
        homes: Homes,
        errands: Errands,
        logs: Path,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._store, self._clock, self._changes, self._records = store, clock, changes, records
        self._runs, self._access, self._homes, self._logs, self._is_stopping = runs, access, homes, logs, is_stopping
        self._errands = errands

    @operation("StartOrder", forwardable=True, at=Where.HERE)
    async def start(self, caller: Caller, request: wire.StartOrderRequest) -> wire.Run:
        request.key = request.key or new_id()
        if home := self._homes.elsewhere(caller, request.id, no_such_order):
            return await self._homes.ask(caller, home, "StartOrder", request, wire.Run)
        if self._is_stopping() and not self._records.find_run(self._store.reader, request.key):
            raise ShuttingDown(f"{self._homes.node} is shutting down and takes no new work")
        sight = self._access.sight(caller)
        async with self._errands.beginning(caller, run_task_id(request.key, self._homes.node)) as starter:
            return self._shown(await self._store.write(lambda tx: self._runs.start(tx, starter, sight, request)))

    @operation("GetRun", forwardable=True, at=Where.HERE)
    async def get(self, caller: Caller, request: wire.GetRunRequest) -> wire.Run:
        if not request.wait_s >= 0:
            raise InvalidArgument("wait_s must not be negative")
        wait_s = min(request.wait_s, MAX_WAIT_S)
        if home := self._homes.elsewhere(caller, request.id, no_such_run):
            return await self._homes.ask(caller, home, "GetRun", request, wire.Run, wait_s=wait_s)
        until = self._clock.now() + wait_s
        while (stored := self._seen(caller, request.id)).task and stored.run.revision == request.after_revision:
            if (left_s := until - self._clock.now()) <= 0:
                break
            await self._changes.change(stored.task, left_s)
        stored.run.history.extend(records.latest_steps(self._store.reader, stored))
        return self._shown(stored.run)

    @operation("ListRuns", forwardable=True, at=Where.HERE)
    async def list_runs(self, caller: Caller, request: wire.ListRunsRequest) -> wire.RunPage:
        size, sight = pages.size_of(request.page_size), self._access.sight(caller)

        async def here() -> wire.RunPage:
            found = await self._store.scan(lambda db: self._records.runs(db, sight, request))
            return wire.RunPage(runs=map(self._shown, found))

        answers, unreachable = await self._homes.gather(
            caller, "ListRuns", request, wire.RunPage, here, only=node_in(request.worker)
        )
        found = sorted((run for page in answers for run in page.runs), key=records.place_of, reverse=True)
        runs, token = first_page(caller, found, size, records.token_after)
        return wire.RunPage(runs=runs, next_page_token=token, unreachable=unreachable)

    @operation("StopRun", forwardable=True, at=Where.HERE)
    async def stop(self, caller: Caller, request: wire.StopRunRequest) -> wire.Run:
        if home := self._homes.elsewhere(caller, request.id, no_such_run):
            return await self._homes.ask(caller, home, "StopRun", request, wire.Run)
        sight = self._access.sight(caller)
        return self._shown(await self._store.write(lambda tx: self._runs.stop(tx, caller, sight, request.id)))

    @operation("ReadRunFile", forwardable=True, at=Where.HERE)
    async def read_file(self, caller: Caller, request: wire.ReadRunFileRequest) -> wire.RunFilePiece:
        if home := self._homes.elsewhere(caller, request.id, no_such_run):
            return await self._homes.ask(caller, home, "ReadRunFile", request, wire.RunFilePiece)
        stored = self._seen(caller, request.id)
        if request.output:
            # Its starter always sees a run, but the file may since be the work of others.
            if not self._access.sight(caller).covers(stored.run.worker):
                raise no_such_run(request.id)
            return await asyncio.to_thread(_piece_of_output, stored, request.output, request.offset)
        span = records.log_span(self._store.reader, stored, request.step_number) if request.step_number else (0, None)
        file = logs.log_file(self._logs, stored.seq)
        data, size_bytes = await asyncio.to_thread(logs.read_piece, file, span, request.offset, PIECE_BYTES)
        return wire.RunFilePiece(data=data, total_bytes=size_bytes)

    def _seen(self, caller: Caller, run_id: str) -> StoredRun:
        return self._records.run(self._store.reader, self._access.sight(caller), run_id)

    def _shown(self, run: wire.Run) -> wire.Run:
        if run.status == Status.RUNNING:
            run.duration_s = max(self._clock.now() - run.started_at, 0)
        return run


def _piece_of_output(stored: StoredRun, name: str, offset: int) -> wire.RunFilePiece:
    states = {output.path: output.state for output in stored.run.outputs}
    path = name if name in states else f"outputs/{name}"
    if states.get(path) not in ("", "written"):
        raise NotFound(f"{stored.run.id} wrote no output {name[:200]!r}", "`covey order show` lists its outputs.")
    try:
        data, facts = workspace.read_piece(stored.workspace, path, offset, PIECE_BYTES)
    except OSError as error:
        raise NotFound(f"{path} cannot be read: {error.strerror}", "It is gone, or no plain file.") from None
    return wire.RunFilePiece(data=data, total_bytes=facts.st_size, version=workspace.version_of(facts))
