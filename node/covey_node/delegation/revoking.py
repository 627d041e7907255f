"""Stops what was sent under the grant of a cancelled task, also if its holder is down or does not pass the cancel on.

The issuer does not know where the holder has sent work, so it tells every node that it is linked to.
"""

import contextlib
from functools import partial
from itertools import count

from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError
from covey.v1.mesh_pb2 import Revocation
from covey.words import CancelCause
from covey_node.clock import Alarm, Clock
from covey_node.delegation.grants import MOST_HOPS, Hop, hops_of
from covey_node.membership.links import Links
from covey_node.membership.versions import Versions
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import handed
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, each_open_task, next_seq
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Event
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import EVENT_OF_CAUSE, Stopping
from covey_node.users.callers import acting_user
from covey_node.users.holders import Holders

# The holder's own cancel should come first, or a parent could be resumed with the news of its child's.
_HEAD_START_S = 1


class Revoking:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        links: Links,
        holders: Holders,
        versions: Versions,
        arrears: Arrears,
        stopping: Stopping,
    ) -> None:
        self._store, self._clock, self._links, self._holders = store, clock, links, holders
        self._versions, self._arrears, self._stopping = versions, arrears, stopping
        # By scope and holder.
        self._untold: dict[tuple[str, str], list[Hop]] = {}
        self._jobs, self._numbers, self._alarm = Jobs(), count(), Alarm(clock, self._ring)
        links.answer("RevokeGrants", Revocation, self._revoked)

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if row.executor and EVENT_OF_CAUSE[cause] != Event.INTERRUPT:
            self.revoke(tx, row.scope, row.executor, row.task.task_id, row.task.attempt)

    def revoke(self, tx: Tx, scope: str, holder: str, task_id: str, attempt: int) -> None:
        """That of this attempt, and those of earlier ones."""
        tx.after_commit(partial(self._note, scope, Hop(self._holders.node, holder, task_id, attempt)))

    def stop_granted(self, tx: Tx, debt: Debt) -> Steps:
        revoked = hops_of(debt.subject)
        last_attempts = {hop.family: hop.attempt for hop in sorted(revoked)}

        def stop(tx: Tx, row: Row) -> None:
            if any(hop.attempt <= last_attempts.get(hop.family, -1) for hop in hops_of(row.assignment(tx).grant)):
                self._stopping.stop(tx, row, CancelCause.PARENT_STOPPED)

        # The issuer itself cancels what it has sent here.
        return each_open_task(tx, debt, stop, "via_peer AND sender != ?", revoked[0].issuer)

    async def stop(self) -> None:
        self._alarm.cancel()
        await self._jobs.stop()

    def _note(self, scope: str, hop: Hop) -> None:
        self._untold.setdefault((scope, hop.holder), []).append(hop)
        self._alarm.set(self._clock.now() + _HEAD_START_S)

    def _ring(self) -> None:
        untold, self._untold = self._untold, {}
        for node in (self._holders.node, *self._links.connected()):
            if not self._versions.knows_no_grants(node):
                self._jobs.start(next(self._numbers), self._tell(node, untold))

    async def _tell(self, node: str, untold: dict[tuple[str, str], list[Hop]]) -> None:
        own, db = self._holders.node, self._store.reader
        for (scope, holder), hops in untold.items():
            for start in range(0, len(hops) if holder != node else 0, MOST_HOPS):
                revocation = Revocation(acting_user=acting_user(scope, own), acting_user_id=self._holders.id_of(scope))
                # A hand-over has no attempts, so its revocation would also stop a retry that the user has made since.
                some = hops[start : start + MOST_HOPS]
                gone = (hop for hop in some if hop.attempt or not handed.is_open(db, scope, holder, hop.task_id))
                revocation.hops = "\n".join(map(str, gone))
                with contextlib.suppress(CoveyError):
                    if node == own:
                        await self._revoked(own, revocation)
                    else:
                        await self._links.call(node, "RevokeGrants", revocation, Empty)

    async def _revoked(self, peer: str, revocation: Revocation) -> Empty:
        """A node takes back only its own hops."""
        scope = self._holders.scope_of(revocation.acting_user, revocation.acting_user_id)
        if self._holders.is_current(scope) and {hop.issuer for hop in hops_of(revocation.hops)} == {peer}:
            await self._store.write(
                lambda tx: self._arrears.owe(tx, scope, Chore.GRANTS_REVOKED, revocation.hops, next_seq(tx)), f"@{peer}"
            )
        return Empty()
