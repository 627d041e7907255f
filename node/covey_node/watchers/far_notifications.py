"""Carries a notification about delegated work to the node at which its user sent the top task."""

from covey.errors import InvalidArgument, PermissionDenied
from covey.v1.mesh_pb2 import Envelope, RelayedNotification
from covey.v1.watcher_pb2 import Notification
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.receiving import Receiver
from covey_node.delegation.vouching import Vouching
from covey_node.store.transaction import Tx
from covey_node.tasks import handed
from covey_node.tasks.rows import Row
from covey_node.users.callers import claimed_name, is_nobody
from covey_node.users.roster import Directory
from covey_node.watchers.notifications import Notifications

_MAX_BYTES = 16 * 1024


class FarNotifications:
    def __init__(
        self,
        node: str,
        notifications: Notifications,
        outbox: Outbox,
        receiver: Receiver,
        vouching: Vouching,
        directory: Directory,
    ) -> None:
        self._node, self._notifications, self._outbox = node, notifications, outbox
        self._vouching, self._directory = vouching, directory
        notifications.send_to_root = self._send
        receiver.handlers.update(notification=self._received)

    def _send(self, tx: Tx, row: Row, notification: Notification) -> bool:
        root = row.task.root_node
        if root == self._node or root not in self._directory.members or self._directory.members[root].external:
            return False
        if not self._is_still_theirs(row.scope, root):
            return False
        grant = self._vouching.seals.renewed(row.scope, row.assignment(tx).grant)
        far = RelayedNotification(
            acting_user=claimed_name(row.scope, self._node), grant=grant, notification=notification
        )
        far.acting_user_id = self._directory.holders.id_of(row.scope)
        self._outbox.put(tx, root, Envelope(notification=far))
        return True

    def _is_still_theirs(self, scope: str, root: str) -> bool:
        """The name of a removed node may be another's by now. Its users have another home then."""
        if account := self._directory.account_of(scope):
            return account.user.node == root
        return is_nobody(scope) or self._directory.holders.is_current(scope)

    def _received(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        far, notification = envelope.notification, envelope.notification.notification
        # A child may outlive the task that brought the grant, and a notification does nothing in the user's name.
        scope, objection, _ = self._vouching.for_news(peer, far)
        if objection:
            raise PermissionDenied(f"{self._node} does not let {peer} speak for its user: {objection}")
        plan = None if notification.watcher_id else handed.of_plan(tx, scope, notification.plan_id)
        is_its_own = plan.origin.node == peer if plan else notification.watcher_id.endswith(f"@{peer}")
        if notification.ByteSize() > _MAX_BYTES or not is_its_own:
            raise InvalidArgument(f"it is too long, or not about a watcher or a plan of {peer}")
        if notification.resolved:
            self._notifications.resolve(tx, scope, notification.watcher_id)
        else:
            self._notifications.add(tx, scope, notification.watcher_id or None, notification)
