"""Showing what the node has set aside, and dismissing it."""

from google.protobuf.empty_pb2 import Empty

from covey.errors import PermissionDenied
from covey.v1.node_pb2 import Status
from covey_node.operations.registry import operation
from covey_node.store import aside
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.changes import Changes
from covey_node.users.callers import OWNER, Caller


class Aside:
    def __init__(self, store: Store, changes: Changes) -> None:
        self._store, self._changes = store, changes

    def add_to_status(self, db: Reader, caller: Caller, status: Status) -> None:
        aside.show(db, _sight(caller), status)

    @operation("DismissSetAside")
    async def dismiss(self, caller: Caller, request: Empty) -> Empty:
        if not caller.in_person:
            raise PermissionDenied("only a user, with their own credential, may dismiss what was set aside")

        def dismiss(tx: Tx) -> None:
            aside.dismiss(tx, _sight(caller))
            self._changes.touch(tx, caller.scope)

        await self._store.write(dismiss)
        return Empty()


def _sight(caller: Caller) -> str | None:
    """The owner answers for the node, and so sees everyone's. A turn of theirs does not."""
    return None if caller.admin and caller.scope == OWNER else caller.scope
