"""Passes a caller's request on to the node that writes the record."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from covey.errors import InvalidArgument, NotFound, PermissionDenied
from covey.ids import run_task_id
from covey.limits import MAX_WAIT_S
from covey.methods import METHODS
from covey.v1.mesh_pb2 import ForwardedCall
from covey.v1.order_pb2 import StartOrderRequest
from covey.v1.task_service_pb2 import AttemptRequest, SendTaskRequest
from covey_node.delegation.errands import Errands
from covey_node.delegation.homeward import HomewardCall
from covey_node.delegation.vouching import Vouching
from covey_node.membership.links import CALL_TIMEOUT_S, Links
from covey_node.users.callers import OWNER, OWNER_AT, Caller, acting_user, is_nobody
from covey_node.users.tokens import Tokens

M = TypeVar("M", bound=Message)


class Forwarding:
    def __init__(
        self,
        links: Links,
        tokens: Tokens,
        vouching: Vouching,
        errands: Errands,
        serve: Callable[[Caller, str, bytes], Awaitable[Message]],
    ) -> None:
        self._node, self._links, self._tokens = vouching.holders.node, links, tokens
        self._vouching, self._errands, self._serve = vouching, errands, serve
        links.answer("Forward", ForwardedCall, self._forwarded)
        links.answer("ForwardFromHome", HomewardCall, self._from_home)

    async def call(
        self,
        caller: Caller,
        peer: str,
        method: str,
        request: Message,
        response: type[M],
        *,
        wait_s: float = 0,
        via: str = "",
    ) -> M:
        """Raises `Unavailable` if the peer cannot be asked. `wait_s` is how long it may rightly take."""
        data, timeout_s = request.SerializeToString(), wait_s + CALL_TIMEOUT_S
        is_old = self._vouching.versions.knows_no_grants
        # The peer does not take this node's word for a user who lives elsewhere, and is not to see their token.
        if caller.home not in ("", self._node) and not (is_old(caller.home) or is_old(peer)):
            homeward = HomewardCall(token=caller.token, method=method, request=data, to=peer)
            return await self._links.call(caller.home, "ForwardFromHome", homeward, response, timeout_s)
        call = ForwardedCall(
            acting_user=acting_user(caller.scope, self._node),
            acting_user_id=self._vouching.holders.id_of(caller.scope),
            grant=caller.grant,
            in_person=caller.in_person and not caller.forwarded_by,
            method=method,
            request=data,
            via=via,
            families=caller.families,
        )
        if method == "CancelTask" and isinstance(request, AttemptRequest):
            await self._errands.revoke(caller.scope, peer, request.task_id, request.attempt)
        elif (begun := _begun_by(request, peer)) and self._links.get(peer):
            async with self._errands.sending(caller, peer, *begun) as call.grant:
                return await self._links.call(peer, "Forward", call, response, timeout_s)
        return await self._links.call(peer, "Forward", call, response, timeout_s)

    async def _forwarded(self, peer: str, call: ForwardedCall) -> Message:
        standing = await self._vouching.settle(peer, call)
        scope = standing.scope
        # This node's owner is here in person only with the token in its home.
        in_person = call.in_person and scope != OWNER and not (is_nobody(scope) or standing.hops)
        caller = Caller(
            scope,
            in_person,
            via_peer=True,
            forwarded_by=peer,
            grant=call.grant,
            families=standing.families or tuple(call.families),
        )
        # A named user's home sees their token, and so could have called that node with it.
        if call.via and not call.acting_user.startswith(OWNER_AT) and self._vouching.seals.home_of(scope) == peer:
            caller = replace(caller, forwarded_by=call.via)
        try:
            return await self._serve(caller, call.method, call.request)
        except (NotFound, PermissionDenied) as error:
            if standing.objection:
                error.remedy = f"{self._node} took the call for nobody's: {standing.objection}."
            raise

    async def _from_home(self, peer: str, call: HomewardCall) -> Message:
        """The user has called that peer. It is treated as if the peer had passed the call on itself."""
        caller = self._tokens.named_user(call.token)
        if call.to == self._node:
            caller = replace(caller, admin=False, via_peer=True, forwarded_by=peer)
            return await self._serve(caller, call.method, call.request)
        try:
            method = METHODS[call.method]
            request = method.request.FromString(call.request)
        except (KeyError, DecodeError):
            raise InvalidArgument(f"{self._node} cannot read a call of {call.method[:80]!r}", "Upgrade it.") from None
        return await self.call(caller, call.to, call.method, request, method.response, wait_s=MAX_WAIT_S, via=peer)


def _begun_by(request: Message, peer: str) -> tuple[str, int] | None:
    """The task and the attempt, if it is a request that begins one."""
    match request:
        case SendTaskRequest():
            return request.task_id, 1
        case AttemptRequest():
            return request.task_id, request.attempt + 1
        case StartOrderRequest():
            return run_task_id(request.key, peer), 1
    return None
