"""`Client.audit`: a node's audit log."""

from covey.parts import Part, Twin, blocking
from covey.v1.audit_pb2 import AuditPage, ListAuditRequest


class Audit(Part):
    async def list(
        self, *, action: str = "", actor: str = "", subject: str = "", page_size: int = 0, page_token: str = ""
    ) -> AuditPage:
        request = ListAuditRequest(
            action=action, actor=actor, subject=subject, page_size=page_size, page_token=page_token
        )
        return await self._call("ListAudit", request, AuditPage)


class BlockingAudit(Twin[Audit]):
    list = blocking(Audit.list)
