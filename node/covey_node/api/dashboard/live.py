"""Server-sent events that say only that something changed. The page then fetches itself again."""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import hdrs, web

from covey.errors import CoveyError, Unauthenticated
from covey.v1.node_pb2 import Revision
from covey.v1.order_pb2 import GetRunRequest, Run
from covey.v1.task_service_pb2 import OutputPage, ReadOutputRequest
from covey_node.api.dashboard.rendering import HEADERS
from covey_node.api.dashboard.visit import Visit

MAX_FOLLOWED_RUNS = 10
_HEARTBEAT_S = 15
_RUN_WAIT_S = 30
# However busy the node is, a stream costs it a few calls a second.
_PAUSE_S = 0.25


async def changes(visit: Visit) -> web.StreamResponse:
    kind = {hdrs.CONTENT_TYPE: "text/event-stream", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers={**HEADERS, **kind})
    await response.prepare(visit.request)
    changed, query = asyncio.Event(), visit.request.query
    own = asyncio.create_task(_follow_user(visit, changed.set))
    # A descendant's output and another user's run change nothing of this user's on this node.
    others = [_follow_run(visit, run, changed.set) for run in query.getall("run", [])[:MAX_FOLLOWED_RUNS]]
    others += [_follow_output(visit, query["task"], changed.set)] if "task" in query else []
    followers = [own, *map(asyncio.create_task, others)]
    own.add_done_callback(lambda _: changed.set())
    try:
        with contextlib.suppress(Unauthenticated):
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _HEARTBEAT_S)
                visit.authenticate()
                if own.done():
                    break
                event = b"data: changed\n\n" if changed.is_set() else b":\n\n"
                changed.clear()
                await response.write(event)
    finally:
        for follower in followers:
            follower.cancel()
    return response


async def _follow_user(visit: Visit, tell: Callable[[], None]) -> None:
    revision = Revision()
    with contextlib.suppress(CoveyError):
        while True:
            revision = await visit.call("WaitForChange", revision, Revision)
            tell()
            await asyncio.sleep(_PAUSE_S)


async def _follow_output(visit: Visit, task_id: str, tell: Callable[[], None]) -> None:
    request = ReadOutputRequest(task_id=task_id, wait=True)
    with contextlib.suppress(CoveyError):
        while not (page := await visit.call("ReadOutput", request, OutputPage)).done:
            request.offset = page.total_chars
            tell()
            await asyncio.sleep(_PAUSE_S)
        tell()


async def _follow_run(visit: Visit, run_id: str, tell: Callable[[], None]) -> None:
    request = GetRunRequest(id=run_id)
    with contextlib.suppress(CoveyError):
        while (run := await visit.call("GetRun", request, Run)).status == "running":
            if run.revision != request.after_revision:
                tell()
            request.after_revision, request.wait_s = run.revision, _RUN_WAIT_S
            await asyncio.sleep(_PAUSE_S)
        tell()
