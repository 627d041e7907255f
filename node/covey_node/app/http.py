"""Opens the HTTP port and puts the JSON API on it."""

from typing import TYPE_CHECKING

from covey_node.api.http.feeds import Feeds
from covey_node.app.core import Core

if TYPE_CHECKING:
    from aiohttp import web


def install(core: Core) -> Feeds:
    feeds = Feeds(core.store)

    def routes() -> "list[web.RouteDef]":
        from covey_node.api.http import calls, events, openapi, short_tasks, short_watchers

        return [
            *calls.routes(core.operations),
            *events.Events(core.operations, core.finder, core.changes, core.store.reader, feeds).routes(),
            *short_tasks.routes(core.operations),
            *short_watchers.routes(core.operations),
            *openapi.routes(),
        ]

    core.http.routes.append(routes)
    core.settings.appliers.append(lambda settings: core.http.apply(settings.listen))
    core.on_stopping.append(core.http.stop)
    return feeds
