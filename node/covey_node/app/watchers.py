"""Adds watchers and notifications to a node."""

from covey_node.app.core import Core
from covey_node.operations.tools.watching import waiting, watcher_done
from covey_node.operations.watchers import Watchers, add_to_status
from covey_node.watchers import records
from covey_node.watchers.delivery import Delivery
from covey_node.watchers.firing import Firing
from covey_node.watchers.relay import Relay
from covey_node.watchers.settings import WatcherSettings
from covey_node.watchers.watching import Watching


def install(core: Core) -> None:
    def settings() -> WatcherSettings:
        return core.settings.current.watchers

    store, ledger, notifications = core.store, core.ledger, core.notifications
    delivery = Delivery(core.name, store, core.clock, core.changes, settings)
    notifications.on_added.append(delivery.queue)
    core.settings.on_changed.append(delivery.settings_changed)
    Relay(core.name, notifications, core.outbox, core.receiver, core.vouching, core.mesh.directory)
    firing = Firing(
        *(store, core.clock, ledger, core.intake, core.stopping, core.changes, notifications, settings),
        is_linked=lambda peer: core.mesh.links.get(peer) is not None,
    )
    Watching(ledger, core.stopping, firing, settings)
    core.pruning.keepers.append(records.has_steps_left)
    core.operations.add(Watchers(store, ledger, core.finder, core.mesh.directory, firing, settings))
    core.overview.status_parts.append(add_to_status)
    core.tools.add(waiting, watcher_done)
    core.on_started += [firing.start, delivery.start]
    core.on_stopping += [firing.stop, delivery.stop]
