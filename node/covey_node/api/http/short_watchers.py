"""The short routes for watchers. Their answers have each field of two words in both spellings."""

from typing import Any

from aiohttp import hdrs, web
from google.protobuf.message import Message

from covey.limits import MAX_LIST_PAGE
from covey.plain import as_data
from covey.v1.watcher_pb2 import CloseWatcherRequest, ListWatchersRequest, Watcher, WatcherPage, WatcherRequest
from covey_node.api.http import fields, inputs
from covey_node.api.http.access import caller_of
from covey_node.api.http.answers import answer
from covey_node.api.http.calls import pattern
from covey_node.operations.registry import Operations

LIST, SHOW, DONE = "/watchers", "/watchers/{id}", "/watchers/{id}/done"
CAMEL_CASE = {field.camelcase_name: field.name for field in Watcher.DESCRIPTOR.fields if "_" in field.name}


def _shown(watcher: Message) -> dict[str, Any]:
    data = as_data(watcher)
    return data | {camel: data[snake] for camel, snake in CAMEL_CASE.items()}


def routes(operations: Operations) -> list[web.RouteDef]:
    async def list_watchers(request: web.Request) -> web.Response:
        given = inputs.query_fields(request, ListWatchersRequest, {"state": "states", "taskId": "task_id"})
        given["states"] = [state for states in given.get("states", ()) for state in states.split(",") if state]
        fields.fill(listing := ListWatchersRequest(page_size=MAX_LIST_PAGE), given)
        page = await operations.call(caller_of(request), "ListWatchers", listing)
        assert isinstance(page, WatcherPage)
        response = answer([_shown(watcher) for watcher in page.watchers])
        if page.next_page_token:
            following = request.rel_url.update_query(page_token=page.next_page_token)
            response.headers[hdrs.LINK] = f'<{following}>; rel="next"'
        return response

    async def show(request: web.Request) -> web.Response:
        fields.fill(showing := WatcherRequest(), dict(request.match_info))
        return answer(_shown(await operations.call(caller_of(request), "GetWatcher", showing)))

    async def done(request: web.Request) -> web.Response:
        async with inputs.json_body(request) as data:
            fields.fill(closing := CloseWatcherRequest(), inputs.with_path(request, data))
        return answer(_shown(await operations.call(caller_of(request), "CloseWatcher", closing)))

    return [web.get(LIST, list_watchers), web.get(pattern(SHOW), show), web.post(pattern(DONE), done)]
