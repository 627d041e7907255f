"""Finds the nodes that a call about orders or runs concerns, and asks them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from covey.errors import CoveyError, InvalidArgument, NotFound, Unavailable, UnknownWorker
from covey.v1.order_pb2 import FleetAnswer, FleetReply, Order, Run
from covey_node.delegation.forwarding import Forwarding
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.users.callers import Caller

M = TypeVar("M", bound=Message)

_FLEET_AT_ONCE = 8


class Homes:
    def __init__(self, node: str, links: Links, forwarding: Forwarding, workers: MeshWorkers) -> None:
        self.node, self.ask = node, forwarding.call
        self._links, self._workers = links, workers

    def elsewhere(self, caller: Caller, given: str, unknown: Callable[[str], CoveyError]) -> str:
        """The peer that `NAME@NODE` names, or nothing if it is this node's."""
        if (home := given.partition("@")[2]) in ("", self.node):
            return ""
        if caller.forwarded_by or home not in self._links.peers():
            raise unknown(given)
        return home

    async def gather(
        self,
        caller: Caller,
        worker: str,
        method: str,
        request: Message,
        here: Callable[[], Awaitable[M]],
        page: type[M],
    ) -> tuple[list[M], list[str]]:
        """The pages of all nodes, or of the one that `worker` names, and the nodes that could not be asked."""
        unreachable: list[str] = []

        async def page_of(node: str) -> M:
            try:
                return await (here() if node == self.node else self.ask(caller, node, method, request, page))
            except Unavailable:
                unreachable.append(node)
                return page()

        nodes = [self.node] if caller.forwarded_by else [self.node, *self._links.peers()]
        only = worker.partition("@")[2]
        return await asyncio.gather(*(page_of(node) for node in nodes if only in ("", node))), unreachable

    async def labelled(self, worker: str, labels: Mapping[str, str]) -> list[tuple[str, str]]:
        """The nodes and names of the workers that have the labels, and that name if one is given."""
        if not labels:
            raise InvalidArgument("a fleet is chosen by at least one label")
        await self._workers.refresh(self._links.connected())
        found = [
            (each.node, each.name)
            for each in self._workers.known_as("")
            if worker in ("", each.name) and all(each.labels.get(key) == value for key, value in labels.items())
        ]
        if not found:
            wanted = ", ".join(f"{key}={value}" for key, value in sorted(labels.items()))
            raise UnknownWorker(f"no worker{f' named {worker[:80]!r}' * bool(worker)} has the labels {wanted[:400]}")
        return sorted(found)


async def on_each(nodes: Sequence[str], act: Callable[[str], Awaitable[Order | Run | None]]) -> FleetReply:
    """One node's refusal does not hold up the others. A node for which `act` gives None is left out."""
    room = asyncio.Semaphore(_FLEET_AT_ONCE)

    async def answer(node: str) -> FleetAnswer | None:
        try:
            async with room:
                record = await act(node)
        except CoveyError as refusal:
            return FleetAnswer(node=node, refusal=refusal.to_refusal())
        if isinstance(record, Order):
            return FleetAnswer(node=node, order=record)
        return None if record is None else FleetAnswer(node=node, run=record)

    return FleetReply(answers=[each for each in await asyncio.gather(*map(answer, nodes)) if each])


def no_such_node(handle: str) -> CoveyError:
    return NotFound(f"the mesh has no node {handle.partition('@')[2][:80]!r}", "`covey peer list` shows the nodes.")
