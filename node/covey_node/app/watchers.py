"""Adds watchers and notifications to a node."""

from covey.v1.task_pb2 import WatchDecision
from covey_node.app.core import Core
from covey_node.app.model import models_of
from covey_node.app.placing import Placing
from covey_node.operations.draining import counted
from covey_node.operations.tools.watching import waiting, watcher_done
from covey_node.operations.watchers import Watchers, add_to_status
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.watchers import records
from covey_node.watchers.decision import Deciding
from covey_node.watchers.delivery import Delivery
from covey_node.watchers.far_notifications import FarNotifications
from covey_node.watchers.firing import Firing
from covey_node.watchers.settings import WatcherSettings
from covey_node.watchers.watching import Watching


def install(core: Core, placing: Placing) -> Watching:
    def settings() -> WatcherSettings:
        return core.settings.current.watchers

    def trace_decision(tx: Tx, row: Row, decision: WatchDecision) -> None:
        facts = {f"covey.decision.{name}": getattr(decision, name) for name in ("mode", "model", "verdict", "left_off")}
        if decision.verdict != "failed":
            facts["covey.decision.probability"] = decision.probability
        for trace in core.tracers:
            trace(tx, row, "watch decision", facts)

    store, lifecycle, notifications = core.store, core.lifecycle, core.notifications
    delivery = Delivery(core.mesh.directory.holders, store, core.clock, core.changes, settings)
    notifications.on_added.append(delivery.queue)
    core.settings.on_changed.append(delivery.settings_changed)
    FarNotifications(core.name, notifications, core.outbox, core.receiver, core.vouching, core.mesh.directory)
    firing = Firing(
        *(store, core.clock, lifecycle, core.intake, core.stopping, core.changes, notifications, settings),
        is_linked=lambda peer: core.mesh.links.get(peer) is not None,
        shortened_at=core.workers.queue_shortened_at,
        prospects=placing.prospects.of_task,
    )
    deciding = Deciding(store, lifecycle, models_of(core).ask, settings)
    deciding.on_decided.append(trace_decision)
    watching = Watching(core.arrears, firing, settings)
    store.after_commit.append(watching.committed)
    watching.on_attached.append(deciding.attached)
    core.on_progress.append(firing.renew)
    core.pruning.keepers.append(records.has_steps_left)
    core.draining.residents["watchers"] = counted("FROM watchers WHERE state != 'done'")
    core.operations.add(Watchers(store, lifecycle, core.finder, core.mesh.directory, firing, settings))
    core.overview.status_parts.append(add_to_status)
    core.tools.add(waiting, watcher_done)
    core.on_started += [firing.start, delivery.start]
    core.on_stopping += [firing.stop, delivery.stop, deciding.stop]
    return watching
