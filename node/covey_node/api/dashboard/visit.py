"""One request of a signed-in user: what they sent, the operations as them, and the ways to answer."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import quote

from aiohttp import hdrs, web
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from covey.errors import CoveyError, InvalidArgument, PermissionDenied, Unauthenticated
from covey.v1.node_pb2 import Status, Worker, WorkerList
from covey_node.api.dashboard.rendering import HEADERS, HOME, html, prepare, url
from covey_node.api.http.access import admit
from covey_node.operations.registry import Operations
from covey_node.pacing import one_slice
from covey_node.users.callers import Caller, may_use, user_name

M = TypeVar("M", bound=Message)
T = TypeVar("T")


# The field in which each request of a tab says whom that was drawn for.
DRAWN_FOR = "for"


class OtherUser(PermissionDenied):
    """The browser's cookie is no longer that of the tab's user."""


class Form:
    """The fields of a form or a query."""

    def __init__(self, fields: Mapping[str, object]) -> None:
        self._fields = fields

    def text(self, name: str) -> str:
        """Browsers send line breaks as CRLF, which a shell would take as part of each command."""
        value = self._fields.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def word(self, name: str) -> str:
        return self.text(name).strip()

    def number(self, name: str, digits: int = 9, *, signed: bool = False) -> int:
        if not re.fullmatch(rf"({'-?' * signed}\d{{1,{digits}}})?", typed := self.word(name), re.ASCII):
            raise InvalidArgument(f"{name} must be a whole number")
        return int(typed or 0)

    def file(self, name: str) -> web.FileField | None:
        value = self._fields.get(name)
        return value if isinstance(value, web.FileField) else None


class Visit:
    def __init__(
        self, request: web.Request, node: str, operations: Operations, authenticate: Callable[[], Caller], csrf: str
    ) -> None:
        self.request, self.node, self.csrf, self.query = request, node, csrf, Form(request.query)
        self._operations, self.authenticate = operations, authenticate
        self.caller = authenticate()
        admit(request, self.caller)
        self.user = user_name(self.caller.scope, node)
        self.drawn_for = hashlib.sha256(f"{node} {self.caller.scope}".encode()).hexdigest()[:32]
        self.require_own_tab(self.query)

    def require_own_tab(self, fields: Form) -> None:
        if fields.text(DRAWN_FOR) not in ("", self.drawn_for):
            message = "someone else has signed in since this tab was opened"
            raise OtherUser(message, "Sign in again in another tab, and nothing typed is lost.", other_user="true")

    async def call(self, method: str, request: Message, response: type[M]) -> M:
        return await self._operations.ask(self.authenticate(), method, request, response)

    async def workers(self) -> list[Worker]:
        return [*(await self.call("ListWorkers", Empty(), WorkerList)).workers]

    def may_use(self, worker: Worker) -> bool:
        return may_use(worker, self.user, via_peer=worker.node != (self.caller.home or self.node))

    @property
    def is_filtered(self) -> bool:
        return any(value for name, value in self.request.query.items() if name != DRAWN_FOR)

    def here(self, **changes: object) -> str:
        """This page with other filters, from its first entry."""
        kept = {name: value for name, value in self.request.query.items() if name not in ("pages", "from", DRAWN_FOR)}
        return url(self.request.path.removeprefix(HOME), **(kept | changes))

    async def page(self, template: str, *, status: Status | None = None, **values: object) -> web.Response:
        await prepare(template)
        status = status or await self.call("GetStatus", Empty(), Status)
        async with one_slice(self.caller.scope):
            return html(template, 200, visit=self, node=self.node, status=status, **values)

    def refused(self, error: CoveyError) -> web.Response:
        return html("refused.html", error.http_status, visit=self, node=self.node, error=error)

    async def download(self, name: str, read: Callable[[], Awaitable[bytes]]) -> web.StreamResponse:
        """Sends what `read` gives until it gives nothing. Never as a type that a browser would run."""
        piece = await read()
        saved_as = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
        kind: dict[str, str] = {hdrs.CONTENT_TYPE: "application/octet-stream", hdrs.CONTENT_DISPOSITION: saved_as}
        response = web.StreamResponse(headers={**HEADERS, **kind})
        await response.prepare(self.request)
        try:
            while piece:
                await response.write(piece)
                piece = await read()
        except CoveyError:
            # The status has gone. A broken connection is what tells the browser that the file is not whole.
            if self.request.transport:
                self.request.transport.abort()
        return response


async def optional(call: Awaitable[T]) -> T | None:
    """For a part that a page can do without, as when the node that holds it is down."""
    try:
        return await call
    except Unauthenticated:
        raise
    except CoveyError:
        return None
