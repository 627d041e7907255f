"""Task events as server-sent events.

A stream reads the store when it is woken and waits for its reader before it reads again, so nothing queues up.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from aiohttp import hdrs, web

from covey.errors import CoveyError, NotFound
from covey.plain import plain
from covey.v1.node_pb2 import Revision
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest, OutputPage, ReadOutputRequest
from covey.words import ENDINGS
from covey_node.api.http.access import TOKENS, caller_of
from covey_node.api.http.answers import refusal_json
from covey_node.api.http.calls import pattern
from covey_node.api.http.far_feeds import FarFeeds
from covey_node.api.http.feeds import Feed, Feeds
from covey_node.operations.finding import Finder
from covey_node.operations.registry import Operations, beyond_the_grant
from covey_node.pacing import one_slice
from covey_node.store.transaction import Reader
from covey_node.tasks import handed, kin, rows
from covey_node.tasks.changes import Changes
from covey_node.users.callers import Caller

ALL_TASKS, ONE_TASK = "/v1/events", "/v1/tasks/{task_id}/events"

# Proxies close a connection that has been silent for about a minute.
_HEARTBEAT_S = 15
_HEARTBEAT = b":\n\n"
_WRITTEN_AT_ONCE = 64
_PLACE = re.compile(r"(\d{1,9}):(\d{1,9})", re.ASCII)
_HEADERS = {hdrs.CONTENT_TYPE: "text/event-stream", hdrs.CACHE_CONTROL: "no-store", "X-Accel-Buffering": "no"}

_Events = AsyncGenerator[bytes, None]


def _event(name: str, data: object, event_id: str = "") -> bytes:
    """JSON has no raw line breaks, so no text can end the event or start another."""
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"event: {name}\n{id_line}data: {json.dumps(data, default=plain)}\n\n".encode()


def _task_event(task: Task) -> bytes:
    return _event("task", task)


async def _stream(request: web.Request, events: _Events) -> web.StreamResponse:
    async with contextlib.aclosing(events):
        # A refusal before the first event is an ordinary one, with its status.
        first = await anext(events)
        response = web.StreamResponse(headers=_HEADERS)
        await response.prepare(request)
        await response.write(first)

        async def write_on() -> None:
            async for event in events:
                caller_of(request)
                await response.write(event)

        try:
            await request.app[TOKENS].while_good(caller_of(request).token, write_on)
        except CoveyError as error:
            await response.write(_event("refusal", refusal_json(error)))
    return response


class Events:
    def __init__(self, operations: Operations, finder: Finder, changes: Changes, db: Reader, feeds: Feeds) -> None:
        self._operations, self._finder, self._changes, self._db, self._feeds = operations, finder, changes, db, feeds
        self._far_feeds = FarFeeds(operations, _task_event)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(ALL_TASKS, self._serve_all, allow_head=False),
            web.get(pattern(ONE_TASK), self._serve_one, allow_head=False),
        ]

    async def _serve_all(self, request: web.Request) -> web.StreamResponse:
        caller = caller_of(request)
        if caller.families:
            raise beyond_the_grant("a stream of all tasks", self._finder.node)
        await self._changes.turnstile.wait(caller.scope)
        is_far = self._is_away(caller) or handed.origins_of(self._db, caller.scope)
        return await _stream(request, self._of_all_at_home(caller, "ready") if is_far else self._of_all(caller))

    async def _serve_one(self, request: web.Request) -> web.StreamResponse:
        place = _PLACE.fullmatch(request.headers.get(hdrs.LAST_EVENT_ID, ""))
        attempt, offset = map(int, place.groups()) if place else (0, 0)
        caller = caller_of(request)
        await self._changes.turnstile.wait(caller.scope)
        return await _stream(request, self._of_one(caller, request.match_info["task_id"], attempt, offset))

    async def _of_all(self, caller: Caller) -> _Events:
        scope = caller.scope
        async with self._feeds.following(scope, reader := object()) as feed:
            yield _event("ready", {})
            while not handed.origins_of(self._db, scope):
                revision = self._changes.revision(scope)
                async for events in self._unread(scope, feed, reader):
                    yield events
                await self._changes.next_revision(scope, revision, _HEARTBEAT_S)
        # The user has handed work over, of which this node's own feed knows nothing.
        async with contextlib.aclosing(self._of_all_at_home(caller, "missed")) as far:
            async for events in far:
                yield events

    async def _of_all_at_home(self, caller: Caller, first: str) -> _Events:
        async with self._far_feeds.following(caller, reader := object()) as feed:
            yield _event(first, {})
            while True:
                await self._changes.turnstile.wait(caller.scope)
                seen = feed.latest
                async for events in self._unread(caller.scope, feed, reader):
                    yield events
                await feed.next_change(seen, _HEARTBEAT_S)

    async def _unread(self, scope: str, feed: Feed[Any], reader: object) -> _Events:
        changes, missed = feed.take(reader)
        if missed:
            yield _event("missed", {})
        elif not changes:
            yield _HEARTBEAT
        for at in range(0, len(changes), _WRITTEN_AT_ONCE):
            # A write to a reader that keeps up never waits, and the node has other work.
            if at:
                await self._changes.turnstile.wait(scope)
            some = changes[at : at + _WRITTEN_AT_ONCE]
            if any(change.event is None for change in some):
                async with one_slice(scope):
                    for change in some:
                        change.event = change.event or self._event_now(change.task)
            yield b"".join([change.event or b"" for change in some]) or _HEARTBEAT

    def _event_now(self, seq: int) -> bytes:
        try:
            return _task_event(rows.listed(self._finder.shown(rows.get(self._db, seq))))
        except NotFound:
            return b""

    async def _of_one(self, caller: Caller, task_id: str, attempt: int, offset: int) -> _Events:
        told = None
        while True:
            row = (
                None
                if self._is_away(caller) or handed.of_task(self._db, caller.scope, task_id)
                else kin.resolve(self._db, caller, task_id)
            )
            # The next change is asked for before anything is written, so that none can be missed.
            wakes: list[asyncio.Future[Any]]
            if row:
                task, wakes = self._finder.shown(row), [self._changes.change(row.seq, _HEARTBEAT_S)]
            else:
                revision = await self._operations.ask(caller, "WaitForChange", Revision(), Revision)
                task = await self._get(caller, task_id)
                wakes = [asyncio.create_task(self._operations.ask(caller, "WaitForChange", revision, Revision))]
            task_id, quiet = task.task_id, True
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
                # A descendant's text changes no revision, so the node that has it is asked to wait for more.
                if not row and caller.turn_of is None:
                    wakes.append(asyncio.create_task(self._read(caller, task_id, offset, wait=True)))
                woken, _ = await asyncio.wait(wakes, timeout=_HEARTBEAT_S, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*woken)
            finally:
                for wake in wakes:
                    # One that failed while the reader was being written to would be logged as forgotten.
                    if not (wake.cancel() or wake.cancelled()):
                        wake.exception()

    def _is_away(self, caller: Caller) -> bool:
        return caller.home not in ("", self._finder.node)

    def _get(self, caller: Caller, task_id: str) -> Coroutine[Any, Any, Task]:
        return self._operations.ask(caller, "GetTask", GetTaskRequest(task_id=task_id), Task)

    def _read(
        self, caller: Caller, task_id: str, offset: int, *, wait: bool = False
    ) -> Coroutine[Any, Any, OutputPage]:
        return self._operations.ask(
            caller, "ReadOutput", ReadOutputRequest(task_id=task_id, offset=offset, wait=wait), OutputPage
        )


def _standing(task: Task) -> Task:
    """The record without what changes at each piece of output."""
    standing = rows.listed(task)
    standing.report_chars, standing.updated_at = 0, 0
    return standing
