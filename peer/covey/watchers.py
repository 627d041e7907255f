"""`Client.watchers`: the records that tasks must finish, and the notifications that they lead to."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.json_format import ParseDict

from covey.parts import Part, Twin, blocking, several
from covey.v1 import watcher_pb2 as wire
from covey.v1.task_pb2 import Task


class Watchers(Part):
    """Wherever a watcher's id is asked for, its task's id will do."""

    async def list(
        self, *, states: Sequence[str] = (), task_id: str = "", page_size: int = 0, page_token: str = ""
    ) -> wire.WatcherPage:
        """One page of this node's watchers, newest first."""
        request = wire.ListWatchersRequest(
            states=several("states", states), task_id=task_id, page_size=page_size, page_token=page_token
        )
        return await self._call("ListWatchers", request, wire.WatcherPage)

    async def get(self, watcher_id: str) -> wire.Watcher:
        return await self._call("GetWatcher", wire.WatcherRequest(id=watcher_id), wire.Watcher)

    async def done(self, watcher_id: str, evidence: str | Mapping[str, Any] | None = None) -> wire.Watcher:
        """Sends the done signal. Raises `EvidenceRefused` if the task's rule wants other proof."""
        given = dict(evidence) if isinstance(evidence, Mapping) else evidence
        request = ParseDict({"id": watcher_id, "evidence": given}, wire.CloseWatcherRequest())
        return await self._call("CloseWatcher", request, wire.Watcher)

    async def waiting(self, what: str, until: str) -> Task:
        """In a turn: its answer will not be the end of the work, and `until` is the new deadline."""
        return await self._call("MarkWaiting", wire.MarkWaitingRequest(what=what, until=until), Task)

    async def notifications(self, *, page_size: int = 0, page_token: str = "") -> wire.NotificationPage:
        """One page, newest first."""
        request = wire.ListNotificationsRequest(page_size=page_size, page_token=page_token)
        return await self._call("ListNotifications", request, wire.NotificationPage)


class BlockingWatchers(Twin[Watchers]):
    list = blocking(Watchers.list)
    get = blocking(Watchers.get)
    done = blocking(Watchers.done)
    waiting = blocking(Watchers.waiting)
    notifications = blocking(Watchers.notifications)
