"""Passes a caller's request on to the node that writes the record."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from covey.v1.mesh_pb2 import ForwardedCall
from covey_node.delegation.vouching import Vouching
from covey_node.membership.links import CALL_TIMEOUT_S, Links
from covey_node.store.database import Store
from covey_node.users.callers import OWNER, Caller, acting_user, is_nobody

M = TypeVar("M", bound=Message)


class Forwarding:
    def __init__(
        self,
        node: str,
        store: Store,
        links: Links,
        vouching: Vouching,
        serve: Callable[[Caller, str, bytes], Awaitable[Message]],
    ) -> None:
        self._node, self._store, self._links, self._vouching, self._serve = (
            node,
            store,
            links,
            vouching,
            serve,
        )
        links.answer("Forward", ForwardedCall, self._forwarded)

    async def call(
        self,
        caller: Caller,
        peer: str,
        method: str,
        request: Message,
        response: type[M],
        *,
        wait_s: float = 0,
    ) -> M:
        """Raises `Unavailable` if the peer cannot be asked. `wait_s` is how long it may rightly take."""
        call = ForwardedCall(
            acting_user=acting_user(caller.scope, self._node),
            acting_user_id=self._vouching.holders.id_of(caller.scope),
            grant=caller.grant,
            in_person=caller.in_person and not caller.forwarded_by,
            method=method,
            request=request.SerializeToString(),
        )
        return await self._links.call(peer, "Forward", call, response, wait_s + CALL_TIMEOUT_S)

    async def _forwarded(self, peer: str, call: ForwardedCall) -> Message:
        scope, _ = self._vouching.decide(self._store.reader, peer, call.acting_user, call.acting_user_id, call.grant)
        # This node's owner is here in person only with the token in its home.
        in_person = call.in_person and scope != OWNER and not is_nobody(scope)
        caller = Caller(scope, in_person=in_person, via_peer=True, forwarded_by=peer, grant=call.grant)
        return await self._serve(caller, call.method, call.request)
