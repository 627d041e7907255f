"""Appends to the audit log, in the transaction of the change, and reads it."""

import json
from enum import StrEnum

from covey.v1.audit_pb2 import AuditPage, ListAuditRequest
from covey_node.store import aside, pages
from covey_node.store.transaction import Reader, Tx

_MATCHING = """
SELECT number, at, actor, action, subject, details FROM audit
WHERE number < ?1 AND (?2 IN ('', action) OR instr(action, ?2 || '.') = 1) AND ?3 IN ('', actor) AND ?4 IN ('', subject)
ORDER BY number DESC LIMIT ?5"""


class Action(StrEnum):
    ORDER_ADDED = "order.added"
    ORDER_DELETED = "order.deleted"
    RUN_STARTED = "run.started"
    RUN_STOPPED = "run.stopped"
    USER_ADDED = "user.added"
    USER_REMOVED = "user.removed"
    TOKEN_REPLACED = "user.token_replaced"
    PEER_INVITED = "peer.invited"
    PEER_ADDED = "peer.added"
    PEER_CHANGED = "peer.changed"
    PEER_REMOVED = "peer.removed"
    FOUNDER_PROMOTED = "peer.promoted"
    STANDBY_NAMED = "peer.standby_named"
    STANDBY_DROPPED = "peer.standby_dropped"
    MESH_JOINED = "mesh.joined"
    REQUIREMENT_WAIVED = "requirement.waived"
    ATTEMPT_ABANDONED = "attempt.abandoned"
    WORK_APPROVED = "review.approved"
    WORK_DENIED = "review.denied"
    WORKER_EVICTED = "worker.evicted"
    WORKER_PAUSED = "worker.paused"
    WORKER_RESUMED = "worker.resumed"
    SETTINGS_CHANGED = "settings.changed"


def append(tx: Tx, actor: str, action: Action, subject: str, **details: str) -> None:
    given = json.dumps({name: value for name, value in details.items() if value})
    tx.run("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?)", tx.now, actor, action, subject, given)


def matching(db: Reader, request: ListAuditRequest) -> AuditPage:
    size, before = pages.size_of(request.page_size), pages.below(request.page_token)
    found, page = db.all(_MATCHING, before, request.action, request.actor, request.subject, size + 1), AuditPage()
    for number, at, actor, action, subject, details in found[:size]:
        entry = page.entries.add(number=number, at=at, actor=actor, action=action, subject=subject)
        try:
            entry.details.update(json.loads(details))
        except (ValueError, TypeError):
            aside.unreadable(db, details.encode(), f"audit entry {number}")
    page.next_page_token = str(page.entries[-1].number) if len(found) > size else ""
    return page
