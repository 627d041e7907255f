"""`Client.schedules`: the tasks that a node sends by itself."""

from collections.abc import Sequence

from google.protobuf.empty_pb2 import Empty

from covey.parts import Part, Twin, blocking
from covey.v1.schedule_pb2 import Schedule, ScheduleList


class Schedules(Part):
    async def list(self) -> Sequence[Schedule]:
        """Those that run as this user, or all for the node's owner."""
        return [*(await self._call("ListSchedules", Empty(), ScheduleList)).schedules]


class BlockingSchedules(Twin[Schedules]):
    list = blocking(Schedules.list)
