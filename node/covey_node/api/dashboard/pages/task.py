"""One task: its record, output, family, checks and diff."""

import asyncio

from aiohttp import web

from covey.errors import CoveyError
from covey.limits import PAGE_CHARS
from covey.v1 import task_service_pb2 as wire
from covey.v1.check_pb2 import DecisionList
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Watcher, WatcherRequest
from covey.v1.worktree_pb2 import Chunk, ReadWorkRequest
from covey_node.api.dashboard.drawing import task_graph
from covey_node.api.dashboard.pages.overview import with_tasks
from covey_node.api.dashboard.rendering import html
from covey_node.api.dashboard.timeline import timeline
from covey_node.api.dashboard.visit import Visit, optional

MAX_DIFF_LINES = 2_000
_LINE_KINDS = (("diff --git", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed"))


async def task_page(visit: Visit) -> web.Response:
    request = wire.GetTaskRequest(task_id=visit.query.text("id"), with_prompt=True)
    request.with_attempts = True
    task = current = await visit.call("GetTask", request, Task)
    if (attempt := visit.query.number("attempt")) not in (0, current.attempt):
        request.attempt = attempt
        task = await visit.call("GetTask", request, Task)
    named = wire.TaskRequest(task_id=task.task_id)
    offset = max(task.report_chars - PAGE_CHARS, 0)
    tail = wire.ReadOutputRequest(task_id=task.task_id, offset=offset, attempt=task.attempt)
    output, tree, watcher, needs = await asyncio.gather(
        optional(visit.call("ReadOutput", tail, wire.OutputPage)),
        _family(visit, task),
        optional(visit.call("GetWatcher", WatcherRequest(id=task.task_id), Watcher)),
        with_tasks(visit, [*task.attention]),
    )
    judged = await optional(visit.call("ListDecisions", named, DecisionList)) if task.verification.node else None
    decisions = [each for each in judged.decisions if each.attempt <= task.attempt] if judged else []
    return await visit.page(
        "task.html",
        task=task,
        current=current,
        needs=needs,
        workers=await visit.workers(),
        output=output,
        skipped_chars=tail.offset,
        tree=tree,
        graph=await task_graph(tree.tasks, task),
        timeline=timeline(task, tree.tasks, decisions, watcher if task is current else None),
        watcher=watcher,
    )


async def _family(visit: Visit, task: Task) -> wire.TaskTree:
    """From the parent down, where the user can see it, so that a child is drawn among its siblings."""
    for top in filter(None, (task.parent_id, task.task_id)):
        if tree := await optional(visit.call("GetTree", wire.TaskRequest(task_id=top), wire.TaskTree)):
            return tree
    return wire.TaskTree()


async def report(visit: Visit) -> web.StreamResponse:
    request = wire.ReadOutputRequest(task_id=visit.query.text("id"), attempt=visit.query.number("attempt"))

    async def read() -> bytes:
        page = await visit.call("ReadOutput", request, wire.OutputPage)
        request.offset, request.attempt = page.next_offset, page.attempt
        await asyncio.sleep(0)
        return page.text.encode()

    return await visit.download(f"{request.task_id}.txt", read)


async def diff(visit: Visit) -> web.Response:
    """A part that the page asks for by itself, since the commit may first have to come from another node."""
    request = _work(visit)
    try:
        chunk = await visit.call("ReadDiff", request, Chunk)
    except CoveyError as error:
        return html("diff.html", error.http_status, error=error)
    lines = chunk.data.decode(errors="replace").removesuffix("\n").split("\n", MAX_DIFF_LINES) if chunk.data else []
    shown, in_header = [], False
    for line in lines[:MAX_DIFF_LINES]:
        kind = next((kind for start, kind in _LINE_KINDS if line.startswith(start)), "same")
        in_header = kind == "file" or (in_header and kind != "hunk")
        shown.append(("header" if in_header and kind != "file" else kind, line))
    cut = len(lines) > MAX_DIFF_LINES or len(chunk.data) < chunk.total_bytes
    return html("diff.html", 200, error=None, lines=shown, cut=cut)


async def patch(visit: Visit) -> web.StreamResponse:
    request = _work(visit)

    async def read() -> bytes:
        chunk = await visit.call("ReadDiff", request, Chunk)
        request.commit, request.offset = chunk.name, request.offset + len(chunk.data)
        return chunk.data

    return await visit.download(f"{request.task_id}.patch", read)


def _work(visit: Visit) -> ReadWorkRequest:
    return ReadWorkRequest(task_id=visit.query.text("id"), commit=visit.query.word("commit"))


PAGES = {"task": task_page, "task/report": report, "task/diff": diff, "task/patch": patch}
