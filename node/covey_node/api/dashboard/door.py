"""The dashboard's routes. Each knows its user by the session cookie, which no other route accepts."""

import functools
import hmac
from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from covey.credentials import decode_credential
from covey.errors import CoveyError, InvalidArgument, LimitExceeded, NotFound, PermissionDenied, Unauthenticated
from covey_node.api.dashboard import live, rendering
from covey_node.api.dashboard.pages import audit, checklist, orders, overview, task, tasks, watchers
from covey_node.api.dashboard.rendering import HOME, html, url
from covey_node.api.dashboard.visit import DRAWN_FOR, Form, OtherUser, Visit
from covey_node.api.http.access import TOKENS, public
from covey_node.api.http.answers import answer, refusal
from covey_node.api.http.sites import is_secure
from covey_node.operations.registry import Operations
from covey_node.operations.signing_in import LINK_PATH
from covey_node.pacing import wait_for_turn
from covey_node.users.callers import Caller
from covey_node.users.sign_ins import SESSION_S, SignIns

Page = Callable[[Visit], Awaitable[web.StreamResponse]]
# Returns where to go next, or nothing to stay.
Action = Callable[[Visit, Form], Awaitable[str | None]]

_PAGES: dict[str, Page] = {
    **overview.PAGES,
    **tasks.PAGES,
    **task.PAGES,
    **checklist.PAGES,
    **watchers.PAGES,
    **orders.PAGES,
    **audit.PAGES,
    "changes": live.changes,
}
_ACTIONS: dict[str, Action] = {
    **overview.ACTIONS,
    **tasks.ACTIONS,
    **checklist.ACTIONS,
    **watchers.ACTIONS,
    **orders.ACTIONS,
}
_SIGN_IN_BYTES = 16 * 1024


class DashboardDoor:
    def __init__(self, node: str, operations: Operations, links: SignIns, sessions: SignIns) -> None:
        self._node, self._operations, self._links, self._sessions = node, operations, links, sessions

    def routes(self) -> list[web.RouteDef]:
        gets: dict[str, Handler] = {
            **dict.fromkeys(("/", "/ui", "/dashboard"), _go_home),
            LINK_PATH: self._enter,
            url("sign-in"): self._sign_in_page,
            url("static/{name}"): rendering.static_file,
            **{url(path): functools.partial(self._show, page) for path, page in _PAGES.items()},
            url("{rest:.+}"): functools.partial(self._show, _no_such_page),
        }
        posts: dict[str, Handler] = {
            url("sign-in"): self._sign_in,
            url("sign-out"): functools.partial(self._act, self._sign_out),
            **{url(path): functools.partial(self._act, action) for path, action in _ACTIONS.items()},
        }
        # A link checker's HEAD must not spend a sign-in link.
        return [
            *(web.get(path, self._guarded(handler), allow_head=False) for path, handler in gets.items()),
            *(web.post(path, self._guarded(handler)) for path, handler in posts.items()),
        ]

    def _guarded(self, handler: Handler) -> Handler:
        @public
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                if request.method == hdrs.METH_POST:
                    _require_same_origin(request)
                return await handler(request)
            except CoveyError as error:
                if _wants_json(request):
                    return refusal(error)
                if isinstance(error, OtherUser):
                    return html("other_user.html", error.http_status, node=self._node)
                if isinstance(error, Unauthenticated):
                    back = (
                        str(request.rel_url.without_query_params(DRAWN_FOR)) if request.method == hdrs.METH_GET else ""
                    )
                    return _see(url("sign-in", next=back if back != HOME else ""))
                return html("refused.html", error.http_status, node=self._node, error=error)

        return guarded

    async def _show(self, page: Page, request: web.Request) -> web.StreamResponse:
        visit = self._visit(request)
        # Each change makes all of a user's open pages load again at once.
        await wait_for_turn(visit.caller.scope)
        try:
            return await page(visit)
        except Unauthenticated:
            raise
        except CoveyError as error:
            return visit.refused(error)

    async def _act(self, action: Action, request: web.Request) -> web.StreamResponse:
        visit = self._visit(request)
        large = visit.caller.admin and action is orders.add
        form = await _read_form(request, orders.MAX_UPLOAD_BYTES if large else request.client_max_size)
        visit.require_own_tab(form)
        if not hmac.compare_digest(form.text("csrf").encode(errors="replace"), visit.csrf.encode()):
            raise PermissionDenied("the form is not from this session", "Reload the page, and try again.")
        place = await action(visit, form)
        return answer({"location": place}) if _wants_json(request) else _see(place or HOME)

    def _visit(self, request: web.Request) -> Visit:
        secret = request.cookies.get(self._cookie_name(request), "")

        def authenticate() -> Caller:
            if not (session := self._sessions.find(secret)):
                raise Unauthenticated("you are signed out", "Sign in again in another tab, and nothing typed is lost.")
            return request.app[TOKENS].caller(session.token)

        csrf = hmac.new(secret.encode(errors="replace"), b"csrf", "sha256").hexdigest()
        return Visit(request, self._node, self._operations, authenticate, csrf)

    async def _enter(self, request: web.Request) -> web.StreamResponse:
        if link := self._links.close(request.query.get("code", "")):
            return self._signed_in(request, link.token, HOME)
        if self._sessions.find(request.cookies.get(self._cookie_name(request), "")):
            return _see(HOME)
        return self._sign_in_form(401, HOME, "That link was used before, or has run out. Make a new one.")

    async def _sign_in_page(self, request: web.Request) -> web.StreamResponse:
        return self._sign_in_form(200, request.query.get("next", HOME), "")

    async def _sign_in(self, request: web.Request) -> web.StreamResponse:
        form = await _read_form(request, _SIGN_IN_BYTES)
        try:
            return self._signed_in(request, _token_in(form.word("token")), form.word("next"))
        except CoveyError:
            return self._sign_in_form(401, form.word("next"), "That is not the token of a user of this mesh.")

    async def _sign_out(self, visit: Visit, form: Form) -> str:
        self._sessions.close(visit.request.cookies[self._cookie_name(visit.request)])
        return url("sign-in")

    def _sign_in_form(self, status: int, back: str, fault: str) -> web.Response:
        return html("sign_in.html", status, node=self._node, next=back, fault=fault)

    def _signed_in(self, request: web.Request, token: str, back: str) -> web.Response:
        if not request.app[TOKENS].caller(token).in_person:
            raise PermissionDenied("a turn's token cannot sign in")
        name = self._cookie_name(request)
        self._sessions.close(request.cookies.get(name, ""))
        place = back if back.startswith(HOME) and back.isascii() and back.isprintable() else HOME
        # A strict cookie is withheld from a redirect that began on another site, but not from a page's own refresh.
        from_afar = request.headers.get("Sec-Fetch-Site") == "cross-site"
        response = html("entering.html", 200, node=self._node) if from_afar else _see(place)
        secret, secure = self._sessions.open(token), is_secure(request)
        response.set_cookie(name, secret, path=HOME, max_age=SESSION_S, httponly=True, samesite="Strict", secure=secure)
        return response

    def _cookie_name(self, request: web.Request) -> str:
        """The ports of one host share their cookies, and each may be another node."""
        port = request.host.rpartition(":")[2]
        return f"covey-{self._node}-{port if port.isascii() and port.isdigit() else 0}"


def _token_in(typed: str) -> str:
    """`covey user add` prints a token and a credential that holds it, and people paste either."""
    return decode_credential(typed).token if typed.startswith("covey1.") else typed


def _require_same_origin(request: web.Request) -> None:
    """SameSite is not enough: a page on another port of this host is the same site."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise PermissionDenied("the request came from another site", "Use the dashboard's own pages.")


async def _read_form(request: web.Request, max_bytes: int) -> Form:
    if (request.content_length or 0) > max_bytes:
        raise LimitExceeded(f"this form may have {max_bytes:,} bytes", limit="max_request_bytes")
    try:
        return Form(await request.clone(client_max_size=max_bytes).post())
    except (ValueError, LookupError):
        raise InvalidArgument("the form cannot be decoded") from None


def _wants_json(request: web.Request) -> bool:
    return request.headers.get(hdrs.ACCEPT) in ("application/json", "text/event-stream")


def _see(place: str) -> web.Response:
    return web.Response(status=303, headers={**rendering.HEADERS, hdrs.LOCATION: place})


async def _go_home(_: web.Request) -> web.Response:
    return _see(HOME)


async def _no_such_page(_: Visit) -> web.Response:
    raise NotFound("there is no such page", "Choose one from the menu.")
