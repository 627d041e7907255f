"""A follow-up that begins at an executor is judged by the node that judges its checkout.

That node has no record of the follow-up. It judges the commit as one more of the task that it sent, in a direct call.
"""

import asyncio
import re

from covey.backoff import Backoff
from covey.errors import CoveyError, InvalidArgument, PermissionDenied, Unavailable
from covey.git import require_commit_id
from covey.ids import ID_GLOB
from covey.v1.check_pb2 import Decision, Judgement, JudgeRequest
from covey.v1.mesh_pb2 import Assignment
from covey_node.checks import decisions
from covey_node.checks.decisions import Finding
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.checks.venues import Venues
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.verdicts import is_judged_by_origin
from covey_node.delegation.vouching import Vouching
from covey_node.membership.mesh import Mesh
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.worktrees.locks import Locks

_SINCE_PROTOCOL = 2
_CALL_TIMEOUT_S = 86_400
_BACKOFF = Backoff.doubling(0.1, 30.0)


def lender_of(db: Reader, row: Row) -> Row | None:
    """The peer's task whose checkout this follow-up works in, if that peer judges it."""
    if row.sender or row.executor or not (row.task.follows and row.task.worktree.branch):
        return None
    where = """WHERE seq IN (SELECT task FROM checkout_tasks WHERE name = ?) AND +scope = ? AND sender != ''
               ORDER BY seq DESC LIMIT 1"""
    sent = rows.select(db, where, row.assignment(db).base.name, row.scope)
    return sent[0] if sent and is_judged_by_origin(db, sent[0]) else None


class Borrowing:
    def __init__(
        self,
        store: Store,
        mesh: Mesh,
        origin: Origin,
        executor: Executor,
        vouching: Vouching,
        profiles: Profiles,
        examiner: Examiner,
        venues: Venues,
    ) -> None:
        self._vouching = vouching
        self._store, self._mesh, self._origin, self._executor = store, mesh, origin, executor
        self._profiles, self._examiner, self._venues = profiles, examiner, venues
        self._mesh_changed, self._deciding = asyncio.Event(), Locks()
        mesh.links.on_switched.append(lambda _: self._mesh_changed.set())
        mesh.directory.on_changed.append(self._mesh_changed.set)
        mesh.links.answer("JudgeCommit", JudgeRequest, self._judge)

    async def ask(self, row: Row, decision: Decision) -> tuple[Finding, int]:
        """Fills in the decision, and returns its finding and the profile's `attempts`. It waits for an absent peer."""
        if not (lender := lender_of(self._store.reader, row)):
            return decisions.PROFILE_GONE, 0
        peer, links, pauses = lender.sender, self._mesh.links, _BACKOFF.pauses()
        request = JudgeRequest(
            key=self._executor.key(lender), decision=decision, grant=row.assignment(self._store.reader).grant
        )
        while self._mesh.directory.holders.is_member(lender.peer_key):
            if not (link := links.get(peer)):
                self._mesh_changed.clear()
                await self._mesh_changed.wait()
                continue
            if link.protocol < _SINCE_PROTOCOL:
                return decisions.cannot_run(f"{peer} judges this checkout, and its Covey is too old; upgrade it"), 0
            try:
                answer = await links.call(peer, "JudgeCommit", request, Judgement, _CALL_TIMEOUT_S)
            except Unavailable:
                await pauses.wait()
                continue
            except CoveyError as error:
                return decisions.cannot_run(f"{peer} judges this checkout, and says: {error.message}"), 0
            made = answer.decision
            decision.profile, decision.profile_version = made.profile, made.profile_version
            decision.node = made.node if decision.declared else peer
            return decisions.adopt(decision, answer), answer.attempts
        return decisions.cannot_run(f"{peer} judged this checkout, and was removed from the mesh"), 0

    async def _judge(self, peer: str, request: JudgeRequest) -> Judgement:
        db, asked = self._store.reader, request.decision
        if not ((row := self._origin.row_of(db, peer, request.key)) and is_judged_by_origin(db, row)):
            raise rows.no_such_task(request.key.task_id)
        # The check runs that peer's code here, and the task whose checkout it is may have ended long ago.
        key = request.key
        claim = Assignment(acting_user=key.acting_user, acting_user_id=key.acting_user_id, grant=request.grant)
        if objection := (await self._vouching.settle(peer, claim)).objection:
            raise PermissionDenied(objection)
        require_commit_id(asked.commit)
        # With no attempt, it counts for nothing in the task that it is kept with.
        decision = Decision(id=asked.id, task_id=asked.task_id, node=asked.node, commit=asked.commit)
        decision.recheck, decision.declared = asked.recheck, asked.declared
        decision.profile = asked.profile if asked.declared else row.assignment(db).origin_profile
        if not (profile := self._profiles.of(decision, row.assignment(db).base)):
            raise InvalidArgument(decisions.PROFILE_GONE.reason)
        # A call is made again when its link has broken.
        async with self._deciding(asked.id):
            if not re.fullmatch(ID_GLOB, asked.id) or decisions.is_anothers(db, row, decision):
                raise InvalidArgument("that is no id for a new decision")
            if made := decisions.by_id(db, row.scope, asked.id):
                return Judgement(decision=made, attempts=profile.attempts)
            decision.profile_version = profile.version
            finding = await self._venues.judge(self._examiner.case(row, decision, profile), lambda _: None)

            def keep(tx: Tx) -> None:
                decisions.close(tx, decision, finding)
                decisions.save(tx, rows.get(tx, row.seq), decision)

            await self._store.write_until_stored(keep)
        return Judgement(decision=decision, excerpt=finding.excerpt, attempts=profile.attempts)
