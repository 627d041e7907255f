"""Who may see, and who may manage, this node's orders."""

from collections.abc import Callable

from covey.errors import PermissionDenied
from covey_node.orders.records import Sight
from covey_node.orders.settings import OrderSettings
from covey_node.users.callers import OWNER_AT, Caller, may_use, user_name
from covey_node.users.roster import Directory
from covey_node.workers.catalog import Catalog


class Access:
    def __init__(self, catalog: Catalog, directory: Directory, settings: Callable[[], OrderSettings]) -> None:
        self._catalog, self._directory, self._settings = catalog, directory, settings

    def sight(self, caller: Caller) -> Sight:
        if self._manages(caller):
            return Sight(caller.scope, None)
        user = user_name(caller.scope, self._catalog.node)
        usable = (each.name for each in self._catalog.all() if user and may_use(each, user, via_peer=caller.via_peer))
        return Sight(caller.scope, frozenset(usable))

    def require_manager(self, caller: Caller, action: str) -> None:
        if self._manages(caller):
            return
        if (peer := caller.forwarded_by) and peer not in self._settings().admin_peers:
            node = self._catalog.node
            raise PermissionDenied(
                f"the admins of {peer} may not {action} on {node}",
                f"Do it on {node}, or have its owner name {peer} in `orders.admin_peers`.",
            )
        caller.require_admin(action)

    def _manages(self, caller: Caller) -> bool:
        """The one case in which a call through a peer administers."""
        if caller.in_person and (peer := caller.forwarded_by) in self._settings().admin_peers:
            account = self._directory.account_of(caller.scope)
            return account.user.admin if account else caller.scope == self._directory.holders.scope_of(OWNER_AT + peer)
        return caller.admin
