"""Task events as server-sent events.

A stream reads the store when it is woken and waits for its reader before it reads again, so nothing queues up.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from aiohttp import hdrs, web

from covey.errors import CoveyError, NotFound
from covey.records import plain
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import OutputPage, ReadOutputRequest
from covey.words import ENDINGS
from covey_node.api.http.access import caller_of
from covey_node.api.http.answers import refusal_json
from covey_node.api.http.calls import pattern
from covey_node.api.http.feeds import Feeds
from covey_node.operations.finding import Finder
from covey_node.operations.registry import Operations
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.changes import Changes
from covey_node.users.callers import Caller

ALL_TASKS, ONE_TASK = "/v1/events", "/v1/tasks/{task_id}/events"

# Proxies close a connection that has been silent for about a minute.
_HEARTBEAT_S = 15
_HEARTBEAT = b":\n\n"
_PLACE = re.compile(r"(\d{1,9}):(\d{1,9})", re.ASCII)
_HEADERS = {hdrs.CONTENT_TYPE: "text/event-stream", hdrs.CACHE_CONTROL: "no-store", "X-Accel-Buffering": "no"}

_Events = AsyncGenerator[bytes, None]


def _event(name: str, data: object, event_id: str = "") -> bytes:
    """JSON has no raw line breaks, so no text can end the event or start another."""
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"event: {name}\n{id_line}data: {json.dumps(data, default=plain)}\n\n".encode()


async def _stream(request: web.Request, events: _Events) -> web.StreamResponse:
    async with contextlib.aclosing(events):
        # A refusal before the first event is an ordinary one, with its status.
        first = await anext(events)
        response = web.StreamResponse(headers=_HEADERS)
        await response.prepare(request)
        await response.write(first)
        try:
            async for event in events:
                caller_of(request)
                await response.write(event)
        except CoveyError as error:
            await response.write(_event("refusal", refusal_json(error)))
    return response


class Events:
    def __init__(self, operations: Operations, finder: Finder, changes: Changes, db: Reader, feeds: Feeds) -> None:
        self._operations, self._finder, self._changes, self._db, self._feeds = operations, finder, changes, db, feeds

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(ALL_TASKS, self._serve_all, allow_head=False),
            web.get(pattern(ONE_TASK), self._serve_one, allow_head=False),
        ]

    async def _serve_all(self, request: web.Request) -> web.StreamResponse:
        return await _stream(request, self._of_all(caller_of(request).scope))

    async def _serve_one(self, request: web.Request) -> web.StreamResponse:
        place = _PLACE.fullmatch(request.headers.get(hdrs.LAST_EVENT_ID, ""))
        attempt, offset = map(int, place.groups()) if place else (0, 0)
        return await _stream(request, self._of_one(caller_of(request), request.match_info["task_id"], attempt, offset))

    async def _of_all(self, scope: str) -> _Events:
        with self._feeds.following(scope) as feed:
            yield _event("ready", {})
            while True:
                revision = self._changes.revision(scope)
                changed, missed = feed.take()
                if missed:
                    yield _event("missed", {})
                for seq in changed:
                    with contextlib.suppress(NotFound):
                        yield _event("task", rows.listed(self._finder.shown(rows.get(self._db, seq))))
                    # A write to a reader that keeps up never waits, and the node has other work.
                    await asyncio.sleep(0)
                if not changed:
                    yield _HEARTBEAT
                await self._changes.next_revision(scope, revision, _HEARTBEAT_S)

    async def _of_one(self, caller: Caller, task_id: str, attempt: int, offset: int) -> _Events:
        told = None
        while True:
            revision = self._changes.revision(caller.scope)
            found = await self._finder.find(caller, task_id)
            task = found if isinstance(found, Task) else self._finder.shown(found)
            task_id, quiet = task.task_id, True
            # Asked for before anything is written, so that no change can be missed.
            wakes: list[asyncio.Future[Any]] = [
                asyncio.ensure_future(self._changes.next_revision(caller.scope, revision, _HEARTBEAT_S))
                if isinstance(found, Task)
                else self._changes.change(found.seq, _HEARTBEAT_S)
            ]
            try:
                if task.attempt != attempt:
                    attempt, offset = task.attempt, 0
                if (standing := _standing(task)) != told and (told is None or task.state not in ENDINGS):
                    told, quiet = standing, False
                    yield _event("task", rows.listed(task))
                while offset < task.report_chars:
                    page = await self._read(caller, task_id, offset)
                    if page.attempt != attempt or not page.text:
                        break
                    offset, quiet = page.next_offset, False
                    yield _event("output", page, f"{attempt}:{offset}")
                    await asyncio.sleep(0)
                if task.state in ENDINGS:
                    yield _event("end", task)
                    return
                if quiet:
                    yield _HEARTBEAT
                # A descendant's text on another node changes nothing here, so that node is asked to wait for it.
                if isinstance(found, Task) and caller.turn_of is None:
                    wakes.append(asyncio.ensure_future(self._read(caller, task_id, offset, wait=True)))
                for woken in (await asyncio.wait(wakes, return_when=asyncio.FIRST_COMPLETED))[0]:
                    woken.result()
            finally:
                for wake in wakes:
                    wake.cancel()

    async def _read(self, caller: Caller, task_id: str, offset: int, *, wait: bool = False) -> OutputPage:
        request = ReadOutputRequest(task_id=task_id, offset=offset, wait=wait)
        page = await self._operations.call(caller, "ReadOutput", request)
        assert isinstance(page, OutputPage)
        return page


def _standing(task: Task) -> Task:
    """The record without what changes at each piece of output."""
    standing = rows.listed(task)
    standing.report_chars, standing.updated_at = 0, 0
    return standing
