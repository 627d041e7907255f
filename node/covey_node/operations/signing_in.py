"""Making a one-time link to the dashboard."""

from collections.abc import Callable

from google.protobuf.empty_pb2 import Empty

from covey.errors import PermissionDenied, WrongState
from covey.v1.dashboard_pb2 import SignInLink
from covey_node.operations.registry import Where, operation
from covey_node.users.callers import OWNER, Caller
from covey_node.users.sign_ins import SignIns

LINK_PATH = "/ui/enter"


class SigningIn:
    def __init__(self, links: SignIns, owner_token: str, http_url: Callable[[], str]) -> None:
        self._links, self._owner_token, self._http_url = links, owner_token, http_url

    @operation("MakeSignInLink", at=Where.HERE)
    async def make_link(self, caller: Caller, request: Empty) -> SignInLink:
        token = self._owner_token if caller.scope == OWNER else caller.token
        if not (caller.in_person and token):
            raise PermissionDenied("only the user may sign in to the dashboard, never a worker", "Ask the user.")
        if not (url := self._http_url()):
            raise WrongState(
                "this node has no dashboard, since listen.http is off",
                "Its owner turns it on with `covey config set listen.http 127.0.0.1:18800`.",
            )
        code = self._links.open(token)
        held = self._links.find(code)
        assert held
        return SignInLink(url=f"{url}{LINK_PATH}?code={code}", expires_at=held.expires_at)
