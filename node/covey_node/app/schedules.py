"""Adds schedules to a node."""

from collections.abc import Mapping

from covey.v1.watcher_pb2 import Notification
from covey_node.app.core import Core
from covey_node.operations.schedules import Schedules
from covey_node.schedules.scheduler import Scheduler
from covey_node.schedules.settings import ScheduleSettings
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER


def install(core: Core) -> None:
    def settings() -> Mapping[str, ScheduleSettings]:
        return core.settings.current.schedules

    def tell_the_owner(tx: Tx, name: str, reason: str) -> None:
        # A refused tick leaves no task, so no watcher would report it.
        subject = f"schedules.{name}"
        if reason:
            title, action = f"Schedule {name} cannot send its task", f"covey config get {subject}"
            core.notifications.add(tx, OWNER, subject, Notification(title=title, text=reason, action=action))
        else:
            core.notifications.resolve(tx, OWNER, subject)

    scheduler = Scheduler(
        core.name,
        core.store,
        core.clock,
        core.intake,
        core.placement,
        core.mesh.directory,
        core.changes,
        settings,
        core.start_order,
    )
    scheduler.on_trouble.append(tell_the_owner)
    core.operations.add(Schedules(core.name, core.store, scheduler, settings))
    core.settings.on_changed.append(scheduler.settings_changed)
    core.on_restored.append(scheduler.skip_past_ticks)
    core.on_recovering.append(scheduler.adopt_settings)
    core.on_started.append(scheduler.start)
    core.on_stopping.append(scheduler.stop)
