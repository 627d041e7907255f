"""Wires the replacing of the founder."""

from covey.v1.watcher_pb2 import Notification
from covey_node.app.core import Core
from covey_node.operations.promoting import Promoting
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER

_SUBJECT = "the founder"


def install(core: Core) -> None:
    def notify(tx: Tx, notification: Notification, needs_owner: bool) -> None:
        core.notifications.add(tx, OWNER, _SUBJECT if needs_owner else None, notification)

    def resolve(tx: Tx) -> None:
        core.notifications.resolve(tx, OWNER, _SUBJECT)

    core.mesh.stepping_down.notify, core.mesh.stepping_down.resolve = notify, resolve
    core.mesh.founder.on_changed.append(resolve)
    core.on_restored.append(core.mesh.founder.restored)
    core.operations.add(Promoting(core.mesh, core.operations))
