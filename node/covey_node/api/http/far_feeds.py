"""The feed of a user whose home is another node.

The home tells only that something changed, so its lists are compared with how they were, once for all readers.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from covey.errors import NotFound
from covey.v1.node_pb2 import Revision
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest, TaskPage
from covey.words import ENDINGS
from covey_node.api.http.feeds import Feed
from covey_node.operations.registry import Operations
from covey_node.tasks import rows
from covey_node.users.callers import Caller

_COMPARED = 200


class FarFeed(Feed[str]):
    def __init__(self, operations: Operations, caller: Caller, event_of: Callable[[Task], bytes]) -> None:
        super().__init__()
        self._operations, self._caller, self._event_of = operations, caller, event_of
        self._is_ready, self._compared = False, asyncio.Event()
        self.comparing = asyncio.create_task(self._keep_comparing())
        self.comparing.add_done_callback(lambda _: self._compared.set())

    async def ready(self) -> None:
        if not self._is_ready:
            await self._compared.wait()
        self._raise_if_refused()

    async def next_change(self, seen: int, timeout_s: float) -> None:
        if seen == self.latest:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._compared.wait()
        self._raise_if_refused()

    def _raise_if_refused(self) -> None:
        if self.comparing.done():
            self.comparing.result()

    async def _keep_comparing(self) -> None:
        revision = await self._operations.ask(self._caller, "WaitForChange", Revision(), Revision)
        known = await self._newest_and_open()
        while True:
            compared, self._compared, self._is_ready = self._compared, asyncio.Event(), True
            compared.set()
            revision = await self._operations.ask(self._caller, "WaitForChange", revision, Revision)
            before, known = known, await self._newest_and_open()
            if len(known.keys() - before.keys()) >= _COMPARED:
                self.lose_track()
            for task_id, task in before.items():
                if task_id not in known and task.state not in ENDINGS:
                    with contextlib.suppress(NotFound):
                        now = await self._operations.ask(self._caller, "GetTask", GetTaskRequest(task_id=task_id), Task)
                        self.add(task_id, self._event_of(rows.listed(now)))
            for task_id, task in reversed(known.items()):
                if task != before.get(task_id):
                    self.add(task_id, self._event_of(task))

    async def _newest_and_open(self) -> dict[str, Task]:
        requests = [ListTasksRequest(states=states, page_size=_COMPARED) for states in ([], ["open"])]
        pages = [await self._operations.ask(self._caller, "ListTasks", request, TaskPage) for request in requests]
        return {task.task_id: task for page in pages for task in page.tasks}


class FarFeeds:
    def __init__(self, operations: Operations, event_of: Callable[[Task], bytes]) -> None:
        self._operations, self._event_of = operations, event_of
        self._by_caller: dict[Caller, FarFeed] = {}

    @contextlib.asynccontextmanager
    async def following(self, caller: Caller, reader: object) -> AsyncIterator[FarFeed]:
        feed = self._by_caller.get(caller)
        if not feed or feed.comparing.done():
            feed = self._by_caller[caller] = FarFeed(self._operations, caller, self._event_of)
        feed.join(reader)
        try:
            await feed.ready()
            yield feed
        finally:
            feed.leave(reader)
            if not feed.is_read:
                if self._by_caller.get(caller) is feed:
                    del self._by_caller[caller]
                # One that failed while its reader was being written to would be logged as forgotten.
                if not (feed.comparing.cancel() or feed.comparing.cancelled()):
                    feed.comparing.exception()
