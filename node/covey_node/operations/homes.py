"""Finds the nodes on which records live that are good on any node, such as items and orders, and asks them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from covey.errors import CoveyError, NotFound
from covey_node.delegation.forwarding import Forwarding
from covey_node.membership.links import Links
from covey_node.users.callers import Caller

M = TypeVar("M", bound=Message)
T = TypeVar("T")


class Homes:
    def __init__(self, node: str, links: Links, forwarding: Forwarding) -> None:
        self.node, self.ask, self._links = node, forwarding.call, links

    def elsewhere(self, caller: Caller, given: str, unknown: Callable[[str], CoveyError]) -> str:
        """The peer that `NAME@NODE` names, or nothing if it is this node's."""
        if (home := node_in(given)) in ("", self.node):
            return ""
        if home not in self.nodes(caller):
            raise unknown(given)
        return home

    def nodes(self, caller: Caller, only: str = "") -> list[str]:
        """All nodes, or the named one. A call that was passed on goes no further."""
        if caller.forwarded_by:
            return [self.node]
        nodes = [self.node, *self._links.peers()]
        if only and only not in nodes:
            raise no_such_node(only)
        return [only] if only else nodes

    async def gather(
        self,
        caller: Caller,
        method: str,
        request: Message,
        response: type[M],
        here: Callable[[], Awaitable[M]],
        *,
        only: str = "",
        wait_s: float = 0,
    ) -> tuple[list[M], list[str]]:
        """Each node's answer, and the peers that gave none. A node that was named must answer."""
        unreachable: list[str] = []

        async def answer_of(node: str) -> M:
            if node == self.node:
                return await here()
            try:
                return await self.ask(caller, node, method, request, response, wait_s=wait_s)
            except CoveyError:
                if only:
                    raise
                unreachable.append(node)
                return response()

        return await asyncio.gather(*map(answer_of, self.nodes(caller, only))), unreachable


def first_page(caller: Caller, gathered: list[T], size: int, token_after: Callable[[T], str]) -> tuple[list[T], str]:
    """The page, and the next one's token. Each node gives one entry more than a page, if it has more."""
    if caller.forwarded_by or len(gathered) <= size:
        return gathered, ""
    return gathered[:size], token_after(gathered[size - 1])


def node_in(given: str) -> str:
    return given.partition("@")[2]


def no_such_node(name: str) -> NotFound:
    return NotFound(f"the mesh has no node {name[:80]!r}", "`covey peer list` shows the nodes.")
