"""`Client.orders`: work orders and their runs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

from covey.errors import LimitExceeded, NotFound, WaitTimeout, WrongState
from covey.ids import new_id
from covey.limits import MIB
from covey.parts import Caller, Part, Twin, blocking
from covey.uploads import digest_of, upload
from covey.v1 import order_pb2 as wire
from covey.v1.order_pb2 import Order, Run

T = TypeVar("T")

MAX_MATERIALS_BYTES = 1024 * MIB
RUN_WAIT_S = 30
# Another add with the same ZIP may use up the upload first.
_UPLOAD_TRIES = 5


def require_materials_size(size_bytes: int) -> None:
    if size_bytes > MAX_MATERIALS_BYTES:
        raise LimitExceeded("the materials' ZIP may have 1 GiB", limit="max_materials_bytes")


async def with_materials(call: Caller, add: Callable[[], Awaitable[T]], key: str, archive: Callable[[], Path]) -> T:
    """Uploads only when the node misses nothing else, so that any other refusal comes at once."""
    for _ in range(_UPLOAD_TRIES):
        try:
            return await add()
        except NotFound as refusal:
            if refusal.details.get("missing") != "materials":
                raise
        with await asyncio.to_thread(archive().open, "rb") as file:
            await upload_materials(call, key, file)
    return await add()


async def upload_materials(call: Caller, key: str, file: IO[bytes]) -> None:
    async def send(offset: int, data: bytes, total_bytes: int) -> int:
        piece = wire.UploadMaterialsRequest(key=key, offset=offset, data=data, total_bytes=total_bytes)
        return (await call("UploadMaterials", piece, wire.MaterialsUpload)).received_bytes

    await upload(file, send)


async def _key_of(archive: Path) -> str:
    with await asyncio.to_thread(archive.open, "rb") as file:
        require_materials_size(os.fstat(file.fileno()).st_size)
        return await digest_of(file)


class Orders(Part):
    async def add(
        self,
        text: str,
        worker: str,
        *,
        file_name: str = "Task.md",
        materials: Path | str | None = None,
        commands_only: bool = False,
        key: str = "",
    ) -> Order:
        request = await _request(text, worker, file_name, materials, commands_only, key)
        return await self._adding(lambda: self._call("AddOrder", request, Order), request.materials, materials)

    async def add_to_fleet(
        self,
        text: str,
        worker: str,
        labels: Mapping[str, str],
        *,
        file_name: str = "Task.md",
        materials: Path | str | None = None,
        commands_only: bool = False,
        key: str = "",
    ) -> wire.FleetReply:
        request = await _request(text, worker, file_name, materials, commands_only, key)
        fleet = wire.AddOrderToFleetRequest(order=request, labels=labels)
        return await self._adding(
            lambda: self._call("AddOrderToFleet", fleet, wire.FleetReply), request.materials, materials
        )

    async def get(self, order_id: str) -> Order:
        return await self._call("GetOrder", wire.OrderRequest(id=order_id), Order)

    async def list(
        self,
        *,
        worker: str = "",
        file_name: str = "",
        title: str = "",
        id: str = "",
        page_size: int = 0,
        page_token: str = "",
    ) -> wire.OrderPage:
        request = wire.ListOrdersRequest(
            worker=worker, file_name=file_name, title=title, id=id, page_size=page_size, page_token=page_token
        )
        return await self._call("ListOrders", request, wire.OrderPage)

    async def delete(self, order_id: str) -> Order:
        return await self._call("DeleteOrder", wire.OrderRequest(id=order_id), Order)

    async def start(self, order_id: str, *, commands_only: bool = False, key: str = "") -> Run:
        request = wire.StartOrderRequest(id=order_id, key=key or new_id(), commands_only=commands_only)
        return await self._call("StartOrder", request, Run)

    async def start_on_fleet(
        self, order_id: str, labels: Mapping[str, str], *, commands_only: bool = False, key: str = ""
    ) -> wire.FleetReply:
        start = wire.StartOrderRequest(id=order_id, key=key or new_id(), commands_only=commands_only)
        request = wire.StartOrderOnFleetRequest(start=start, labels=labels)
        return await self._call("StartOrderOnFleet", request, wire.FleetReply)

    async def get_run(self, run_id: str, *, after_revision: int = 0, wait_s: float = 0) -> Run:
        request = wire.GetRunRequest(id=run_id, after_revision=after_revision, wait_s=wait_s)
        return await self._call("GetRun", request, Run)

    async def wait(self, run_id: str, *, timeout_s: float | None = None) -> Run:
        """Returns the run once it is `done` or `failed`."""
        run = await self.get_run(run_id)
        try:
            async with asyncio.timeout(timeout_s):
                while run.status == "running":
                    run = await self.get_run(run.id, after_revision=run.revision, wait_s=RUN_WAIT_S)
        except TimeoutError:
            remedy = "The run goes on. Wait again, or stop it."
            raise WaitTimeout(f"run {run.id} is still running after {timeout_s:g} s", remedy) from None
        return run

    async def runs(
        self,
        *,
        worker: str = "",
        status: str = "",
        started_by: str = "",
        id: str = "",
        name: str = "",
        page_size: int = 0,
        page_token: str = "",
    ) -> wire.RunPage:
        request = wire.ListRunsRequest(
            worker=worker,
            status=status,
            started_by=started_by,
            id=id,
            name=name,
            page_size=page_size,
            page_token=page_token,
        )
        return await self._call("ListRuns", request, wire.RunPage)

    async def stop(self, run_id: str) -> Run:
        return await self._call("StopRun", wire.StopRunRequest(id=run_id), Run)

    async def download(self, run_id: str, into: BinaryIO, *, output: str = "", step_number: int = 0) -> int:
        """Writes an output, or else the log, to `into`, and returns its size in bytes."""
        request = wire.ReadRunFileRequest(id=run_id, output=output, step_number=step_number)
        piece = first = await self._call("ReadRunFile", request, wire.RunFilePiece)
        while True:
            await asyncio.to_thread(into.write, piece.data)
            request.offset += len(piece.data)
            if not piece.data or request.offset >= first.total_bytes:
                return request.offset
            piece = await self._call("ReadRunFile", request, wire.RunFilePiece)
            if piece.version != first.version:
                raise WrongState(f"{output} changed while it was being read", "Download it again when no run is going.")

    async def _adding(self, add: Callable[[], Awaitable[T]], key: str, materials: Path | str | None) -> T:
        return await (with_materials(self._call, add, key, lambda: Path(materials)) if materials else add())


async def _request(
    text: str, worker: str, file_name: str, materials: Path | str | None, commands_only: bool, key: str
) -> wire.AddOrderRequest:
    return wire.AddOrderRequest(
        key=key or new_id(),
        worker=worker,
        file_name=file_name,
        text=text,
        materials=await _key_of(Path(materials)) if materials else "",
        commands_only=commands_only,
    )


class BlockingOrders(Twin[Orders]):
    add = blocking(Orders.add)
    add_to_fleet = blocking(Orders.add_to_fleet)
    get = blocking(Orders.get)
    list = blocking(Orders.list)
    delete = blocking(Orders.delete)
    start = blocking(Orders.start)
    start_on_fleet = blocking(Orders.start_on_fleet)
    get_run = blocking(Orders.get_run)
    wait = blocking(Orders.wait)
    runs = blocking(Orders.runs)
    stop = blocking(Orders.stop)
    download = blocking(Orders.download)
