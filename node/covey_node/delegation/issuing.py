"""Says whether a grant that this node issued still holds."""

from google.protobuf.wrappers_pb2 import BoolValue

from covey.v1.mesh_pb2 import GrantQuery
from covey_node.clock import Clock
from covey_node.delegation.grants import SEAL_LIFE_S, Hop, Seals, hops_of
from covey_node.membership.links import Links
from covey_node.membership.versions import Versions
from covey_node.store.transaction import Reader
from covey_node.tasks import handed, rows
from covey_node.tasks.rows import Row
from covey_node.users.holders import Holders


class Issuing:
    def __init__(
        self, db: Reader, links: Links, holders: Holders, seals: Seals, versions: Versions, clock: Clock
    ) -> None:
        self._db, self._holders, self._seals, self._versions, self._clock = db, holders, seals, versions, clock
        links.answer("ConfirmGrant", GrantQuery, self._confirm)

    def holds(self, scope: str, hop: Hop) -> bool:
        db = self._db
        if not hop.seal:
            # It is not asked which, so that no one learns of a task by guessing its id.
            sql = """SELECT seq FROM sent_without_grant AS sent CROSS JOIN tasks ON seq = task
                     WHERE scope = ? AND executor = ? AND tasks.attempt = sent.attempt"""
            return any(self._is_granted(rows.get(db, seq)) for seq in db.column(sql, scope, hop.holder))
        if not hop.attempt and handed.is_open(db, scope, hop.holder, hop.task_id):
            return True
        if not hop.attempt and handed.may_be_forgotten(db, scope, hop.holder, hop.task_id):
            return self._clock.now() < hop.sealed_until
        row = rows.find(db, scope, hop.task_id)
        # What was sent in the name of a later attempt would escape a revocation.
        if (
            row
            and row.executor == hop.holder
            and hop.attempt <= row.task.attempt
            and self._is_granted(row, hop.attempt)
        ):
            return True
        sql = "SELECT 1 FROM errands WHERE scope = ? AND holder = ? AND task_id = ? AND attempt = ?"
        return bool(db.one(sql, scope, hop.holder, hop.task_id, hop.attempt))

    def is_needed(self, db: Reader, row: Row) -> bool:
        """An ended task is kept for as long as its descendants may have to show their grant."""
        return row.task.open_descendants and (not row.executor or self._holders.is_member(row.peer_key))

    def _is_granted(self, row: Row, attempt: int = 0) -> bool:
        """A cancel ends a grant at once, so that the user need not count on its holder."""
        task = row.task
        if task.cancel_requested or not self._holders.is_member(row.peer_key):
            return False
        if task.open_descendants or not (row.ended or row.hold or 0 < attempt < task.attempt):
            return True
        # A released executor does not tell when the last descendant has ended.
        is_recent = not row.ended or self._clock.now() < task.ended_at + SEAL_LIFE_S
        return bool(task.children) and is_recent and self._versions.knows_no_grants(row.executor)

    async def _confirm(self, peer: str, query: GrantQuery) -> BoolValue:
        scope = self._holders.scope_of(query.acting_user, query.acting_user_id)
        own = [hop for hop in hops_of(query.hop)[:1] if hop.issuer == self._holders.node]
        sound = [hop for hop in own if not hop.seal or self._seals.is_genuine(scope, hop)]
        return BoolValue(value=any(self.holds(scope, hop) for hop in sound))
