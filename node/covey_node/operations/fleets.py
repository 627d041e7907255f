"""Adding and starting an order on every node whose worker has given labels."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence

from covey.errors import CoveyError, InvalidArgument, UnknownWorker
from covey.ids import new_id
from covey.v1 import order_pb2 as wire
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.operations.orders import Orders
from covey_node.operations.registry import Where, operation
from covey_node.operations.runs import Running
from covey_node.orders import records, shelf
from covey_node.spool import Spool
from covey_node.users.callers import Caller

_AT_ONCE = 8


class Fleets:
    def __init__(self, links: Links, workers: MeshWorkers, uploads: Spool, orders: Orders, running: Running) -> None:
        self._links, self._workers, self._uploads = links, workers, uploads
        self._orders, self._running = orders, running

    @operation("AddOrderToFleet", at=Where.HERE)
    async def add(self, caller: Caller, request: wire.AddOrderToFleetRequest) -> wire.FleetReply:
        caller.require_admin("add orders")
        order = request.order
        order.key = order.key or new_id()
        if not order.worker or "@" in order.worker:
            raise InvalidArgument("with labels, name the worker without a node")
        shelf.checked(order)
        nodes = [node for node, _ in await self._labelled(request.labels, order.worker)]
        if order.materials:
            shelf.uploaded(self._uploads, caller, order.materials)

        async def add_on(node: str) -> wire.FleetAnswer:
            there = copy.deepcopy(order)
            there.worker += f"@{node}"
            return wire.FleetAnswer(node=node, order=await self._orders.shelve(caller, there))

        with self._uploads.upload(caller.scope, order.materials).used_up():
            return await _on_each(nodes, add_on)

    @operation("StartOrderOnFleet", at=Where.HERE)
    async def start(self, caller: Caller, request: wire.StartOrderOnFleetRequest) -> wire.FleetReply:
        request.start.key = request.start.key or new_id()
        labelled = await self._labelled(request.labels)

        async def start_on(node: str) -> wire.FleetAnswer | None:
            start = copy.deepcopy(request.start)
            start.id = f"{records.key_of(start.id)}@{node}"
            order = await self._orders.get(caller, wire.OrderRequest(id=start.id))
            if (node, order.worker) not in labelled:
                return None
            return wire.FleetAnswer(node=node, run=await self._running.start(caller, start))

        reply = await _on_each(sorted({node for node, _ in labelled}), start_on)
        if not reply.answers:
            raise records.no_such_order(request.start.id)
        return reply

    async def _labelled(self, labels: Mapping[str, str], worker: str = "") -> list[tuple[str, str]]:
        """The nodes and names of the workers that have the labels, and that name if one is given."""
        if not labels:
            raise InvalidArgument("a fleet is chosen by at least one label")
        await self._workers.refresh_all()
        found = [
            (each.node, each.name)
            for each in self._workers.known_as("")
            if worker in ("", each.name) and all(each.labels.get(key) == value for key, value in labels.items())
        ]
        if not found:
            wanted = ", ".join(f"{key}={value}" for key, value in sorted(labels.items()))
            raise UnknownWorker(f"no worker{f' named {worker[:80]!r}' * bool(worker)} has the labels {wanted[:400]}")
        return sorted(found)


async def _on_each(nodes: Sequence[str], act: Callable[[str], Awaitable[wire.FleetAnswer | None]]) -> wire.FleetReply:
    """One node's refusal does not hold up the others. A node for which `act` gives None is left out."""
    room = asyncio.Semaphore(_AT_ONCE)

    async def answer(node: str) -> wire.FleetAnswer | None:
        try:
            async with room:
                return await act(node)
        except CoveyError as refusal:
            return wire.FleetAnswer(node=node, refusal=refusal.to_refusal())

    return wire.FleetReply(answers=filter(None, await asyncio.gather(*map(answer, nodes))))
