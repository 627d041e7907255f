"""Whom a peer may act for here."""

import hashlib
import hmac
from collections.abc import Callable

from covey_node.membership.identity import Identity
from covey_node.membership.settings import MeshSettings
from covey_node.store.transaction import Reader
from covey_node.tasks.rows import OPEN_SQL, Row
from covey_node.users.callers import OWNER
from covey_node.users.roster import Directory


class Vouching:
    def __init__(self, identity: Identity, directory: Directory, settings: Callable[[], MeshSettings]) -> None:
        self._node = identity.name
        self._secret = hashlib.sha256(b"grants" + identity.key).digest()
        self.holders = directory.holders
        self._settings = settings

    def decide(
        self, db: Reader, peer: str, claimed: str, user_id: str, grant: str, *, also_ended: bool = False
    ) -> tuple[str, str]:
        """The scope that a peer's work gets, and, if that is nobody's, the notice that says why.

        `also_ended` honours the grant of an attempt that has ended, for what only informs the owner.
        """
        scope = self.holders.scope_of(claimed, user_id)
        if objection := self._objection(db, peer, claimed, scope, grant, also_ended):
            return self.holders.nobody_scope(peer, claimed, user_id), f"it runs for nobody on {self._node}: {objection}"
        return scope, ""

    def grant_for(self, row: Row) -> str:
        """Good while this attempt of the owner's task is open. It is derived, so none is stored."""
        return self._grant(row.seq, row.task.attempt, row.task.task_id)

    def _grant(self, seq: int, attempt: int, task_id: str) -> str:
        mac = hashlib.blake2s(f"{seq}.{attempt}.{task_id}".encode(), key=self._secret, digest_size=16)
        return f"{seq}.{mac.hexdigest()}"

    def _objection(self, db: Reader, peer: str, claimed: str, scope: str, grant: str, also_ended: bool) -> str:
        vouch = self._settings().vouch
        allowed = vouch.get(peer, vouch.get("*", ("*",)))
        if "*" not in allowed and claimed not in allowed and scope not in allowed:
            return f"{peer} may not vouch for {claimed!r} (mesh.vouch)"
        if scope == OWNER:
            return "" if self._is_granted(db, grant, also_ended) else f"no open task of {claimed} granted it"
        return "" if self.holders.is_current(scope) else f"{claimed!r} is no user of the mesh"

    def _is_granted(self, db: Reader, grant: str, also_ended: bool) -> bool:
        sql = "SELECT seq, attempt, task_id FROM tasks WHERE seq = ? AND scope = ? AND executor != ''"
        task = db.one(sql if also_ended else f"{sql} AND {OPEN_SQL}", grant.partition(".")[0], OWNER)
        return bool(task) and hmac.compare_digest(self._grant(*task).encode(), grant.encode())
