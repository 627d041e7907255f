"""Reading the audit log."""

from covey.v1.audit_pb2 import AuditPage, ListAuditRequest
from covey_node.audit import entries
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.users.callers import Caller


class Audit:
    def __init__(self, store: Store) -> None:
        self._store = store

    @operation("ListAudit", at=Where.HERE)
    async def list_audit(self, caller: Caller, request: ListAuditRequest) -> AuditPage:
        caller.require_admin("read the audit log")
        return await self._store.scan(lambda db: entries.matching(db, request))
