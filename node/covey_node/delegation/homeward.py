"""Takes a named user's call to their home node, so that all their tasks have one origin."""

from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from covey.errors import Unavailable
from covey.limits import MAX_WAIT_S
from covey.methods import METHODS
from covey.v1.mesh_pb2 import RelayedCall
from covey_node.membership.links import CALL_TIMEOUT_S, Links
from covey_node.users.callers import Caller
from covey_node.users.tokens import Tokens

# Their names on the wire are those of protocol 1, and have nothing to do with relays.
HomewardCall = RelayedCall
_METHOD = "Relay"


class Homeward:
    """The user's token goes with the call, so the home node takes nobody's word for who is asking."""

    def __init__(self, links: Links, tokens: Tokens, serve: Callable[[Caller, str, bytes], Awaitable[Message]]) -> None:
        self._links, self._tokens, self._serve = links, tokens, serve
        links.answer(_METHOD, HomewardCall, self._called)

    async def call(self, caller: Caller, node: str, method: str, request: Message) -> Message:
        call = HomewardCall(token=caller.token, method=method, request=request.SerializeToString())
        link = self._links.get(node)
        try:
            return await self._links.call(node, _METHOD, call, METHODS[method].response, MAX_WAIT_S + CALL_TIMEOUT_S)
        except Unavailable as error:
            if link and link.closed.is_set():
                # To the client this is a broken connection, and it goes on as it would after one.
                error.details["cut_off"] = node
            raise

    async def _called(self, peer: str, call: HomewardCall) -> Message:
        return await self._serve(self._tokens.named_user(call.token), call.method, call.request)
