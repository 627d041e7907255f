"""The settings of one schedule."""

from typing import Literal, Self
from zoneinfo import ZoneInfoNotFoundError

from cronsim import CronSimError
from pydantic import Field, field_validator, model_validator

from covey.errors import CoveyError
from covey.v1.task_pb2 import TaskSpec
from covey_node.schedules import ticks
from covey_node.settings.section import Name, Section
from covey_node.tasks import specs
from covey_node.users.callers import OWNER

_YEAR_MINUTES = 366 * 24 * 60


class ScheduleSettings(Section):
    cron: str = Field(max_length=1000)
    """Minute, hour, day of month, month and day of week, or a word such as `@daily`. Seconds may stand in front."""
    timezone: str = "UTC"
    """The IANA name of the zone that `cron` is read in, such as `Europe/Berlin`."""
    worker: str = ""
    """A name, a role or `WORKER@NODE`."""
    prompt: str = ""
    """What each tick sends."""
    order: str = Field(default="", max_length=200)
    """The id of a work order on this node, which each tick starts in place of a `worker` and a `prompt`."""
    type: str = ""
    """The type of its tasks, which chooses the proof that closes their watchers."""
    user: Name = OWNER
    """Whom its tasks act for."""
    due_minutes: float | None = Field(default=None, gt=0, le=_YEAR_MINUTES)
    """How long after it is sent a task is due. By default `watchers.default_due_minutes`."""
    missed: Literal["run_last", "skip"] = "run_last"
    """Whether the last of the ticks that passed while the node was down or asleep is run late."""
    overlap: Literal["skip", "send"] = "skip"
    """What a tick does while the task of the one before is still open."""
    enabled: bool = True
    """Ticks that pass while it is off are never run."""

    @field_validator("cron")
    @classmethod
    def _ticks_at_all(cls, cron: str) -> str:
        try:
            if ticks.next_tick(cron, "UTC", 0) is None:
                raise ValueError(f"{cron!r} never comes to pass")
        except CronSimError as error:
            raise ValueError(
                f"{cron!r} is no cron expression, as '30 6 * * mon-fri' is: {str(error).lower()}"
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ticks.zone(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"{name!r} is no time zone that this machine knows; write it as in Europe/Berlin"
            ) from None
        return name

    @model_validator(mode="after")
    def _makes_a_task(self) -> Self:
        if self.order:
            if self.worker or self.prompt or self.type or self.due_minutes:
                raise ValueError("with `order`, leave out `worker`, `prompt`, `type` and `due_minutes`")
            return self
        if not (self.worker and "prompt" in self.model_fields_set):
            raise ValueError("needs `worker` and `prompt`, or else `order`")
        try:
            specs.check("tick", self.spec())
        except CoveyError as error:
            raise ValueError(error.message) from None
        return self

    def spec(self) -> TaskSpec:
        due = f"{self.due_minutes:f}m" if self.due_minutes else ""
        return TaskSpec(worker=self.worker, prompt=self.prompt, type=self.type, due=due)
