"""The watchers, and the done signal."""

from aiohttp import web

from covey.v1 import watcher_pb2 as wire
from covey_node.api.dashboard.paging import listing
from covey_node.api.dashboard.visit import Form, Visit

_NOT_DONE = ["open", "alerted", "escalated"]


async def watchers(visit: Visit) -> web.Response:
    request = wire.ListWatchersRequest(states=visit.query.word("state").split() or _NOT_DONE)
    return await visit.page("watchers.html", found=await listing(visit, "ListWatchers", request, "watchers"))


async def done(visit: Visit, form: Form) -> None:
    request, text = wire.CloseWatcherRequest(id=form.text("id")), form.word("evidence")
    if form.word("passed") or form.word("failed"):
        counts = {name: form.number(name) for name in ("passed", "failed")}
        request.evidence.struct_value.update({"type": "test", "text": text, **counts})
    elif form.word("verified"):
        request.evidence.struct_value.update({"type": "verified", "text": text})
    elif text:
        request.evidence.string_value = text
    await visit.call("CloseWatcher", request, wire.Watcher)


PAGES = {"watchers": watchers}
ACTIONS = {"watcher/done": done}
