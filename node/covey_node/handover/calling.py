"""The home's line to the origins of handed-over work: calls in the user's name, and the commits that they need."""

import asyncio
import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message

from covey.errors import GitFailed, Unavailable, WrongState
from covey.limits import MAX_WAIT_S
from covey.methods import METHODS
from covey.uploads import digest_of, upload
from covey.v1.coding_pb2 import Base
from covey.v1.handover_pb2 import HandoverNews, HandoverQuery
from covey.v1.mesh_pb2 import ForwardedCall
from covey.v1.worktree_pb2 import Chunk, UploadBaseRequest
from covey_node.delegation.vouching import Vouching
from covey_node.membership.links import Links
from covey_node.operations.homes import no_such_node
from covey_node.tasks.handed import Origin, Record
from covey_node.users.callers import Caller, acting_user
from covey_node.worktrees import lacks
from covey_node.worktrees.stores import Stores

M = TypeVar("M", bound=Message)

# A node that has just started, or has woken to find its link dead, is about to link.
_FIRST_LINK_S, _NEXT_LINK_S = 5, 1


class Calling:
    def __init__(self, links: Links, vouching: Vouching, stores: Stores) -> None:
        self.node, self._links, self._vouching, self._stores = vouching.holders.node, links, vouching, stores
        self._switched, self._patient_until = asyncio.Event(), asyncio.get_running_loop().time() + _FIRST_LINK_S
        self._lost_at: dict[str, float] = {}
        # By scope and node: how many calls that may start work there have begun, and how many have returned.
        self._begun, self._returned = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        # Told the scope when such a call has returned, or a restored node has found work of theirs.
        self.on_found: list[Callable[[str], None]] = []
        links.on_switched.append(self._link_switched)

    async def call(
        self, caller: Caller, node: str, method: str, request: Message, under: Record | None = None, wait_s: float = 0
    ) -> Any:
        """What it starts there has the grant of `under`."""
        call = ForwardedCall(method=method, request=request.SerializeToString(), in_person=caller.in_person)
        self._sign(call, caller.scope, under)
        return await self._call(node, "HandOver", call, METHODS[method].response, wait_s or MAX_WAIT_S)

    async def read(self, origin: Origin, query: HandoverQuery, under: Record | None) -> HandoverNews:
        self._sign(query, origin.scope, under)
        return await self._call(origin.node, "ReadHandovers", query, HandoverNews, MAX_WAIT_S)

    async def require_fit(self, node: str) -> None:
        """Before anything is stored for it."""
        if node not in self._links.peers():
            raise no_such_node(node)
        await self.require_link(node)
        if self._vouching.versions.knows_no_grants(node):
            raise WrongState(f"the Covey on {node} is too old to be the origin of another node's work", "Upgrade it.")

    async def linked(self, node: str) -> None:
        while not self._links.get(node):
            await self._switched.wait()

    @contextlib.contextmanager
    def starting(self, scope: str, node: str) -> Iterator[None]:
        """Around a call that may start work. No word of the origin's from before its end can close a hand-over."""
        self._begun[scope, node] += 1
        try:
            yield
        finally:
            self._returned[scope, node] += 1
            self.found(scope)

    def found(self, scope: str) -> None:
        for listener in self.on_found:
            listener(scope)

    def watch_for_starts(self, origin: Origin) -> Callable[[], bool]:
        """The answer says whether such a call has been under way at any time since now."""
        returned = self._returned[key := (origin.scope, origin.node)]
        return lambda: self._begun[key] != returned

    async def supply(self, caller: Caller, node: str, base: Base) -> None:
        """Sees that the origin has all of a base that this node holds."""
        store, before = await self._stores.open(caller.scope, base), None
        while not (wanted := await self.call(caller, node, "OfferBase", base)).held:
            if wanted.lack == before:
                raise GitFailed(f"{node} still lacks what it was sent of the base")
            before = wanted.lack
            with tempfile.TemporaryFile(dir=store.path) as file:
                await lacks.write(store, base, wanted.lack, wanted.haves, file, wanted.max_bytes)
                await upload(file, partial(self._send_piece, caller, node, base, await digest_of(file)))

    async def _send_piece(
        self, caller: Caller, node: str, base: Base, name: str, offset: int, data: bytes, total_bytes: int
    ) -> int:
        request = UploadBaseRequest(
            base=base, chunk=Chunk(name=name, offset=offset, data=data, total_bytes=total_bytes)
        )
        return int((await self.call(caller, node, "UploadBase", request)).offset)

    def _sign(self, claim: ForwardedCall | HandoverQuery, scope: str, under: Record | None) -> None:
        claim.acting_user, claim.acting_user_id = acting_user(scope, self.node), self._vouching.holders.id_of(scope)
        if under:
            claim.grant = self._vouching.seals.hand_over(scope, under.origin.node, under.key)

    async def _call(self, node: str, name: str, request: Message, response: type[M], wait_s: float) -> M:
        await self.require_link(node)
        link = self._links.get(node)
        try:
            return await self._links.call(node, name, request, response, wait_s)
        except Unavailable as error:
            if link and link.closed.is_set():
                # To the client this is a broken connection, and it goes on as it would after one.
                error.details["cut_off"] = node
            raise

    async def require_link(self, node: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(max(self._patient_until, self._lost_at.get(node, 0) + _NEXT_LINK_S)):
                await self.linked(node)
        if not self._links.get(node):
            raise Unavailable(
                f"the origin {node} is not reachable from {self.node}",
                f"Start or link {node}. New work stays here with --origin {self.node}.",
                node=node,
            )

    def _link_switched(self, peer: str) -> None:
        self._lost_at[peer] = asyncio.get_running_loop().time()
        self._switched.set()
        self._switched = asyncio.Event()
