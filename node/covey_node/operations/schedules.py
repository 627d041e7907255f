"""Looking at schedules."""

from collections.abc import Callable, Mapping

from google.protobuf.empty_pb2 import Empty

from covey.v1.schedule_pb2 import ScheduleList
from covey_node.operations.registry import operation
from covey_node.schedules.scheduler import Scheduler
from covey_node.schedules.settings import ScheduleSettings
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.users.callers import OWNER, Caller, user_name


class Schedules:
    def __init__(
        self, node: str, store: Store, scheduler: Scheduler, settings: Callable[[], Mapping[str, ScheduleSettings]]
    ) -> None:
        self._node, self._store, self._scheduler, self._settings = node, store, scheduler, settings

    @operation("ListSchedules")
    async def list_schedules(self, caller: Caller, request: Empty) -> ScheduleList:
        sees_all = caller.admin and caller.scope == OWNER

        def read(db: Reader) -> ScheduleList:
            found = ScheduleList()
            for name, schedule in sorted(self._settings().items()):
                if sees_all or self._scheduler.scope_of(schedule) == caller.scope:
                    found.schedules.append(self._scheduler.shown(db, name, schedule))
                    found.schedules[-1].user = user_name(schedule.user, self._node)
            return found

        return await self._store.scan(read)
