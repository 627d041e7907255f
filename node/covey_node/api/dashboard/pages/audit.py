"""The audit log, which the operation shows only to admins."""

from aiohttp import web

from covey.v1.audit_pb2 import ListAuditRequest
from covey_node.api.dashboard.paging import listing
from covey_node.api.dashboard.visit import Visit


async def audit(visit: Visit) -> web.Response:
    word = visit.query.word
    request = ListAuditRequest(action=word("action"), actor=word("actor"), subject=word("subject"))
    return await visit.page("audit.html", found=await listing(visit, "ListAudit", request, "entries"))


PAGES = {"audit": audit}
