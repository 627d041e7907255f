"""Adds the dashboard, and the links that sign in to it."""

from typing import TYPE_CHECKING

from covey_node.app.core import Core
from covey_node.membership.reach import owner_token
from covey_node.operations.signing_in import SigningIn
from covey_node.users.sign_ins import LINK_S, SESSION_S, SignIns

if TYPE_CHECKING:
    from aiohttp import web


def install(core: Core) -> None:
    links, sessions = SignIns(core.clock, LINK_S), SignIns(core.clock, SESSION_S)

    def routes() -> "list[web.RouteDef]":
        from covey_node.api.dashboard.door import DashboardDoor

        return DashboardDoor(core.name, core.operations, links, sessions).routes()

    core.operations.add(SigningIn(links, owner_token(core.home), lambda: core.http.url))
    core.http.routes.append(routes)
