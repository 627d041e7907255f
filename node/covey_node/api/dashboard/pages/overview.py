"""The first page: what needs the user, then the mesh and its workers."""

import asyncio
import time

from aiohttp import web
from google.protobuf.empty_pb2 import Empty

from covey.v1.landing_pb2 import LandingList, ListLandingsRequest
from covey.v1.node_pb2 import Eviction, EvictWorkerRequest, NameRequest, Status, Worker
from covey.v1.task_pb2 import Attention, Task
from covey.v1.task_service_pb2 import GetTaskRequest
from covey.words import ENDINGS, UNREACHABLE
from covey_node.api.dashboard.drawing import mesh_map
from covey_node.api.dashboard.visit import Form, Visit, optional

_WORKERS_SHOWN = 40
_LANDINGS_SHOWN = 20


async def overview(visit: Visit) -> web.Response:
    drawn_at_ms = int(time.time() * 1000)
    status, workers = await asyncio.gather(visit.call("GetStatus", Empty(), Status), visit.workers())
    landings = await visit.call("ListLandings", ListLandingsRequest(), LandingList)
    shown_landings = sorted(landings.landings, key=lambda entry: (bool(entry.ended_at), -entry.ended_at))
    busiest = sorted(workers, key=lambda worker: not worker.running + worker.queued + worker.paused)[:_WORKERS_SHOWN]
    return await visit.page(
        "overview.html",
        status=status,
        needs=await with_tasks(visit, [*status.attention]),
        landings=shown_landings[:_LANDINGS_SHOWN],
        landing_count=len(shown_landings),
        branches={queue.id: queue.tip for queue in landings.queues},
        workers=workers,
        drawn_at_ms=drawn_at_ms,
        shown_workers=sorted(busiest, key=lambda worker: (worker.node, worker.name)),
        map=mesh_map(status, workers),
    )


async def with_tasks(visit: Visit, needs: list[Attention]) -> list[tuple[Attention, Task | None]]:
    """A retry has to name the attempt that the user saw, which only the task's own record says."""
    asked = (optional(visit.call("GetTask", GetTaskRequest(task_id=need.task_id), Task)) for need in needs)
    # One that has been retried meanwhile is no longer the attempt that its entry tells of.
    return [
        (need, task if task and (need.request_id or (task.state in ENDINGS) != (need.kind == UNREACHABLE)) else None)
        for need, task in zip(needs, await asyncio.gather(*asked), strict=True)
    ]


async def evict(visit: Visit, form: Form) -> None:
    """Not what has begun since the page was drawn."""
    request = EvictWorkerRequest(
        name=form.word("name"), user=form.word("user"), begun_by=form.number("drawn_at_ms", digits=15) / 1000
    )
    await visit.call("EvictWorker", request, Eviction)


async def take_out(visit: Visit, form: Form) -> None:
    request = ListLandingsRequest(names=[form.word("name")], queue_id=form.number("queue"))
    await visit.call("CancelLandings", request, LandingList)


async def pause(visit: Visit, form: Form) -> None:
    await visit.call("PauseWorker", NameRequest(name=form.word("name")), Worker)


async def resume(visit: Visit, form: Form) -> None:
    await visit.call("ResumeWorker", NameRequest(name=form.word("name")), Worker)


PAGES = {"": overview}
ACTIONS = {f"worker/{action.__name__}": action for action in (evict, pause, resume)} | {"landing/cancel": take_out}
