"""The tools with which an agent says that work is waiting, or done."""

from typing import Any

from google.protobuf.json_format import ParseDict, ParseError

from covey.errors import InvalidArgument
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import CloseWatcherRequest, MarkWaitingRequest, Watcher
from covey_node.operations.tools.definition import Arguments, Call, as_json, fields_of, tool, workers


class WhatAndUntil(Arguments):
    what: str
    """What the work waits for, such as a review or a build."""
    until: str
    """When it should be finished: a span such as 30m or 2h, or ISO 8601 with a zone."""


@tool(offered_to=workers)
async def waiting(call: Call, given: WhatAndUntil) -> str:
    """Say that your answer is not the end of the work, which waits for something outside. Your task then ends as
    partial. Whoever sent it is told so, and is reminded at that time. For tasks that you sent, use wait_for_tasks."""
    await call.ask("MarkWaiting", MarkWaitingRequest(what=given.what, until=given.until), Task)
    return as_json(next="Now answer with how the work stands, and end your turn.")


class DoneSignal(Arguments):
    id: str
    """The watcher's id, or its task's."""
    evidence: str | dict[str, Any] = ""
    """The proof, if one was asked for: a link, output, or an object such as {"type":"test","passed":3,"failed":0}."""


@tool()
async def watcher_done(call: Call, given: DoneSignal) -> str:
    """Close a task's watcher, when you were told to and the work is really done. It is `covey watcher done`."""
    try:
        request = ParseDict({"id": given.id, "evidence": given.evidence}, CloseWatcherRequest())
    except ParseError as error:
        raise InvalidArgument(f"evidence cannot be read: {error}") from None
    return as_json(**fields_of(await call.ask("CloseWatcher", request, Watcher), "id", "task_id", "state"))
