"""A restored home asks each member once for the work that it has handed over, or a repeated send would run it again.

A member is believed only if it shows this node's seal of a hand-over, and never on a repository: no seal names one.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial
from itertools import count

from covey.backoff import Backoff
from covey.errors import CoveyError, TaskIdConflict, Unavailable
from covey.v1.handover_pb2 import Recalled, RecalledTask, RecallQuery
from covey.v1.watcher_pb2 import Notification
from covey_node.delegation.grants import hops_of
from covey_node.delegation.vouching import Vouching
from covey_node.handover.calling import Calling
from covey_node.handover.lists import GATHERING_S
from covey_node.membership.links import Links
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import handed, kinds, plan_records, rows
from covey_node.tasks.handed import Kind
from covey_node.tasks.jobs import Jobs
from covey_node.users.callers import acting_user
from covey_node.watchers.notifications import Notifications

_BACKOFF = Backoff.doubling(0.1, 60.0)
_PAGE = 200


class Recalling:
    def __init__(
        self, store: Store, links: Links, vouching: Vouching, notifications: Notifications, calling: Calling
    ) -> None:
        self._store, self._links, self._vouching, self._notifications = store, links, vouching, notifications
        self._calling, self._node, self._jobs, self._numbers = calling, calling.node, Jobs(), count()
        # By member: set when it has told all.
        self._answered: dict[str, asyncio.Event] = {}
        self.unasked, self._is_restored = set[str](), False
        links.answer("RecallHandovers", RecallQuery, self._tell)

    def restored(self, tx: Tx) -> None:
        """What had ended in the copy may have been retried since. Its origin's next word closes it again."""
        tx.run("DELETE FROM recalled")
        tx.run("INSERT INTO recalled VALUES (?)", self._node)
        tx.run("UPDATE handovers SET state = 'open', ask_at = 0 WHERE state = 'ended'")

    def recover(self, tx: Tx) -> None:
        self._is_restored = bool(tx.one("SELECT 1 FROM recalled"))
        tx.after_commit(self.members_changed)

    async def stop(self) -> None:
        self._is_restored = False
        await self._jobs.stop()

    def members_changed(self) -> None:
        """The copy may not know all members."""
        if self._is_restored:
            self.unasked = set(self._links.peers()).difference(self._store.reader.column("SELECT node FROM recalled"))
            for peer in sorted(self.unasked - self._answered.keys()):
                self._answered[peer] = asyncio.Event()
                self._jobs.start(next(self._numbers), self._recall(peer))

    async def before_a_send(self, scope: str, origin: str) -> None:
        """Waits for those that can be asked. Of the others, only a known origin is a reason to refuse."""
        for peer in sorted(self.unasked):
            with contextlib.suppress(Unavailable, TimeoutError):
                await self._calling.require_link(peer)
                await asyncio.wait_for(self._answered[peer].wait(), GATHERING_S)
        for known in handed.origins_of(self._store.reader, scope) if origin != self._node else ():
            if known.node in self.unasked:
                raise Unavailable(
                    f"{self._node} was restored, and {known.node} has not yet said whether it has this work",
                    f"Start or link {known.node}. New work stays here with --origin {self._node}.",
                    node=known.node,
                )

    async def _recall(self, peer: str) -> None:
        query, pauses, scopes = RecallQuery(), _BACKOFF.pauses(), set[str]()
        while True:
            await self._calling.linked(peer)
            if self._vouching.versions.knows_no_grants(peer):
                break
            try:
                page = await self._links.call(peer, "RecallHandovers", query, Recalled)
                scopes |= await self._store.write(partial(self._note, peer, page.tasks[:_PAGE]))
            except CoveyError:
                await pauses.wait()
                continue
            if page.last <= query.after:
                break
            query.after = page.last
        await self._store.write_until_stored(partial(self._finish, peer, scopes))
        self._answered[peer].set()
        self.unasked.discard(peer)

    def _note(self, peer: str, tasks: Sequence[RecalledTask], tx: Tx) -> set[str]:
        """Returns the users of what was new."""
        holders, seals, scopes = self._vouching.holders, self._vouching.seals, set[str]()
        for task in tasks:
            if not holders.is_current(scope := holders.scope_of(task.acting_user, task.acting_user_id)):
                raise Unavailable(f"{self._node} and {peer} do not have the same list of users yet")
            for hop in hops_of(task.grant)[:1]:
                if (hop.issuer, hop.holder, hop.attempt) == (self._node, peer, 0) and seals.is_genuine(scope, hop):
                    # The id may have been used again while that member was away.
                    with contextlib.suppress(TaskIdConflict):
                        if tx.attempt(partial(_adopt, scope, peer, task)):
                            scopes.add(scope)
                            tx.after_commit(partial(self._calling.found, scope))
        return scopes

    def _finish(self, peer: str, scopes: set[str], tx: Tx) -> None:
        tx.run("INSERT OR IGNORE INTO recalled VALUES (?)", peer)
        text = "It was handed over after this node's backup. If it is to land, send the same again: nothing runs twice."
        for scope in sorted(scopes):
            self._notifications.add(tx, scope, None, Notification(title=f"{peer} has work of yours", text=text))

    async def _tell(self, peer: str, query: RecallQuery) -> Recalled:
        holders, seals = self._vouching.holders, self._vouching.seals
        scopes = self._store.reader.column("SELECT scope FROM handover_grants")
        if not (scopes := [scope for scope in scopes if seals.home_of(scope) == peer]):
            return Recalled()
        users = {scope: (acting_user(scope, self._node), holders.id_of(scope)) for scope in scopes}
        return await self._store.scan(partial(_handed_by, users, query.after % 2**63))


def _handed_by(users: dict[str, tuple[str, str]], after: int, db: Reader) -> Recalled:
    page, marks = Recalled(), ", ".join("?" * len(users))
    where = f"WHERE seq > ? AND +scope IN ({marks}) AND +sender = '' AND +parent IS NULL ORDER BY seq LIMIT {_PAGE}"
    for row in rows.select(db, where, after, *users):
        page.last, task, grant = row.seq, row.task, row.assignment(db).grant
        key = handed.key_of(Kind.PLAN, task.plan_id) if task.plan_id else handed.key_of(Kind.TASK, task.task_id)
        if task.kind not in kinds.SIDE_KINDS and [(hop.task_id, hop.attempt) for hop in hops_of(grant)] == [(key, 0)]:
            told = page.tasks.add(task_id=task.task_id, plan_id=task.plan_id, grant=grant)
            told.acting_user, told.acting_user_id = users[row.scope]
            told.prefix = plan.prefix if (plan := plan_records.find(db, row.scope, task.plan_id)) else ""
    return page


def _adopt(scope: str, node: str, task: RecalledTask, tx: Tx) -> bool:
    kind, name = (Kind.PLAN, task.plan_id) if task.plan_id else (Kind.TASK, task.task_id)
    known = handed.by_key(tx, scope, handed.key_of(kind, name))
    if any(each.origin.node != node for each in known) or plan_records.find(tx, scope, task.plan_id):
        return False
    record = handed.put(tx, scope, node, kind, name, "", is_written_here=False, is_tied=True, prefix=task.prefix)
    return bool(handed.reserve(tx, record, [task.task_id]))
