"""Work orders and their runs."""

import asyncio
from pathlib import PurePosixPath

from aiohttp import web

from covey.errors import InvalidArgument, WrongState
from covey.ids import new_id
from covey.limits import MIB
from covey.orders import upload_materials
from covey.v1 import order_pb2 as wire
from covey_node.api.dashboard.paging import listing
from covey_node.api.dashboard.rendering import url
from covey_node.api.dashboard.visit import Form, Visit
from covey_node.orders import document

MAX_UPLOAD_BYTES = 1024 * MIB


async def orders(visit: Visit) -> web.Response:
    word = visit.query.word
    request = wire.ListOrdersRequest(worker=word("worker"), title=word("title"), file_name=word("file"), id=word("id"))
    found = await listing(visit, "ListOrders", request, "orders")
    return await visit.page("orders.html", found=found, workers=await visit.workers())


async def order_page(visit: Visit) -> web.Response:
    order = await visit.call("GetOrder", wire.OrderRequest(id=visit.query.text("id")), wire.Order)
    found = await listing(visit, "ListRuns", wire.ListRunsRequest(id=order.id), "runs")
    # The filter takes a part of an id, which other orders may share.
    found.rows[:] = [run for run in found.rows if run.order_id == order.id]
    return await visit.page("order.html", order=order, found=found)


async def runs(visit: Visit) -> web.Response:
    word = visit.query.word
    request = wire.ListRunsRequest(
        worker=word("worker"), status=word("status"), started_by=word("starter"), name=word("name"), id=word("id")
    )
    found = await listing(visit, "ListRuns", request, "runs")
    return await visit.page("runs.html", found=found, workers=await visit.workers())


async def run_page(visit: Visit) -> web.Response:
    run = await visit.call("GetRun", wire.GetRunRequest(id=visit.query.text("id")), wire.Run)
    return await visit.page("run.html", run=run)


async def run_file(visit: Visit) -> web.StreamResponse:
    query, versions = visit.query, set[str]()
    request = wire.ReadRunFileRequest(
        id=query.text("id"), output=query.text("output"), step_number=query.number("step")
    )

    async def read() -> bytes:
        piece = await visit.call("ReadRunFile", request, wire.RunFilePiece)
        versions.add(piece.version)
        if len(versions) > 1:
            raise WrongState(f"{request.output} changed while it was being read")
        request.offset += len(piece.data)
        return piece.data

    step = f"-step-{request.step_number}" if request.step_number else ""
    return await visit.download(PurePosixPath(request.output).name or f"{request.id}{step}.log", read)


async def add(visit: Visit, form: Form) -> str:
    if not (file := form.file("order")):
        raise InvalidArgument("no order was chosen", "Choose its Task.md.")
    request = wire.AddOrderRequest(
        key=form.word("key"),
        worker=form.word("worker"),
        file_name=file.filename,
        text=await asyncio.to_thread(document.read, file.file),
        commands_only=bool(form.word("commands_only")),
    )
    if materials := form.file("materials"):
        request.materials = new_id()
        await upload_materials(visit.call, request.materials, materials.file)
    return url("order", id=(await visit.call("AddOrder", request, wire.Order)).id)


async def start(visit: Visit, form: Form) -> str:
    commands_only = bool(form.word("commands_only"))
    request = wire.StartOrderRequest(id=form.text("id"), key=form.word("key"), commands_only=commands_only)
    return url("run", id=(await visit.call("StartOrder", request, wire.Run)).id)


async def stop(visit: Visit, form: Form) -> None:
    await visit.call("StopRun", wire.StopRunRequest(id=form.text("id")), wire.Run)


async def delete(visit: Visit, form: Form) -> str:
    await visit.call("DeleteOrder", wire.OrderRequest(id=form.text("id")), wire.Order)
    return url("orders")


PAGES = {"orders": orders, "order": order_page, "runs": runs, "run": run_page, "run/file": run_file}
ACTIONS = {f"order/{action.__name__}": action for action in (add, start, stop, delete)}
