"""Binds each method of the wire contract to its operation. Every door calls through here."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from covey.errors import InvalidArgument, LimitExceeded, PermissionDenied
from covey.limits import MAX_REQUEST_BYTES
from covey.methods import METHODS
from covey_node.store.lines import serving
from covey_node.users.callers import Caller
from covey_node.users.tokens import Tokens

F = TypeVar("F", bound=Callable[..., Awaitable[Message]])
M = TypeVar("M", bound=Message)


class Where(Enum):
    """Which node answers a named user, whichever one they call."""

    HOME = auto()
    HERE = auto()
    FOUNDER = auto()


# By function: the method that it serves, whether a peer may pass that call on, and where it is answered.
_MARKED: dict[object, tuple[str, bool, Where]] = {}


# What a peer may pass on under a grant. Each keeps to the caller's families: see tasks/kin.py.
_UNDER_A_GRANT = frozenset(
    {
        *("GetTask", "ListTasks", "ReadOutput", "ListInbox", "CancelTask", "RetryTask"),
        *("ReadBranch", "ReadDiff", "ListDecisions", "GetWatcher", "CloseWatcher"),
        # The checklist is what a user's turns share, wherever they run.
        *("GetItem", "ListItems", "ClaimItem", "ClaimNextItem", "UpdateItem"),
    }
)
# What a turn may do on its own node, if its task came under a grant.
_IN_A_GRANTED_TURN = _UNDER_A_GRANT | {
    *("SendTask", "SendPlan", "WaitTask", "OfferBase", "UploadBase", "MarkWaiting", "AddItem"),
    *("GetTree", "ListWatchers", "ReadCheckOutput", "GetStatus", "WaitForChange", "ListWorkers", "ListPeers"),
    *("ListTools", "CallTool", "Remember", "Recall", "GetNotes", "ReviseNotes"),
}


def beyond_the_grant(what: str, node: str) -> PermissionDenied:
    return PermissionDenied(
        f"work that a peer has handed on reaches only its own family and the checklist on {node}, and {what} is more",
        "Leave it to the user, or to a task that they send to that node.",
    )


def operation(method: str, *, forwardable: bool = False, at: Where = Where.HOME) -> Callable[[F], F]:
    """Marks `async def name(self, caller, request)`. It does its own permission check."""

    def mark(function: F) -> F:
        _MARKED[function] = (METHODS[method].name, forwardable, at)
        return function

    return mark


class Operations:
    def __init__(
        self,
        node: str,
        founder: Callable[[], str],
        call_at: Callable[[Caller, str, str, Message], Awaitable[Message]],
        tokens: Tokens,
    ) -> None:
        self._node, self._founder, self._call_at, self._while_good = node, founder, call_at, tokens.while_good
        self._bound: dict[str, tuple[Callable[[Caller, Any], Awaitable[Message]], bool, Where]] = {}
        # Takes a call about work that was handed over to another origin: see handover/routing.py.
        self.detour: Callable[[Caller, str, Message], Awaitable[Message] | None] = lambda *_: None

    def add(self, group: object) -> None:
        for name, function in vars(type(group)).items():
            if callable(function) and function in _MARKED:
                method, forwardable, at = _MARKED[function]
                self._bound[method] = (getattr(group, name), forwardable, at)

    def call(self, caller: Caller, method: str, request: Message) -> Awaitable[Message]:
        # What the founder is asked may itself end the caller's token, and must still be answered.
        if caller.token and self._bound[method][2] != Where.FOUNDER:
            return self._while_good(caller.token, partial(self._route, caller, method, request))
        return self._route(caller, method, request)

    def _route(self, caller: Caller, method: str, request: Message) -> Awaitable[Message]:
        run, forwardable, at = self._bound[method]
        if caller.forwarded_by and not forwardable:
            raise PermissionDenied(f"{method} cannot be called through a peer")
        if caller.families and method not in (_UNDER_A_GRANT if caller.forwarded_by else _IN_A_GRANTED_TURN):
            raise beyond_the_grant(method, self._node)
        if caller.home and at != Where.HERE:
            node = caller.home if at == Where.HOME else self._founder()
            if node != self._node:
                return self._call_at(caller, node, method, request)
        serving.set(caller.scope)
        return self.detour(caller, method, request) or run(caller, request)

    async def here(self, caller: Caller, method: str, request: Message, response: type[M]) -> M:
        """For a call that has been let in, and has come to the node that is to answer it."""
        serving.set(caller.scope)
        answer = await self._bound[method][0](caller, request)
        assert isinstance(answer, response)
        return answer

    def at_founder(self, caller: Caller, method: str, request: Message) -> Awaitable[Message]:
        """Passes a named user's call on, for an operation that decides for itself where it is answered."""
        return self._call_at(caller, self._founder(), method, request)

    async def ask(self, caller: Caller, method: str, request: Message, response: type[M]) -> M:
        """`call`, for one who reads the answer."""
        answer = await self.call(caller, method, request)
        assert isinstance(answer, response)
        return answer

    def serve(self, caller: Caller, method: str, request: bytes) -> Awaitable[Message]:
        if method not in self._bound:
            raise InvalidArgument(f"this node has no method {method[:80]!r}", "Upgrade the node.")
        if len(request) > MAX_REQUEST_BYTES:
            raise LimitExceeded("a request may have 16 MiB", limit="max_request_bytes")
        try:
            return self.call(caller, method, METHODS[method].request.FromString(request))
        except DecodeError:
            raise InvalidArgument(f"the request of {method} cannot be decoded") from None
