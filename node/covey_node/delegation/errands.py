"""Grants for work that a peer begins at this node's call: a retry or follow-up of a descendant, or a run of an order.

That peer is the work's origin, so this node has no task by which to tell when the grant ends. It keeps an errand
instead, until the peer says that the task and its descendants have ended, or the user cancels it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from google.protobuf.wrappers_pb2 import BoolValue, StringValue

from covey.backoff import Backoff
from covey.errors import CoveyError, PermissionDenied, Unavailable
from covey.limits import MAX_WAIT_S
from covey.v1.mesh_pb2 import ErrandRequest, TaskKey
from covey_node.delegation.revoking import Revoking
from covey_node.delegation.vouching import Vouching
from covey_node.membership.links import CALL_TIMEOUT_S, Links
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import kin, rows, specs
from covey_node.tasks.changes import Changes
from covey_node.tasks.jobs import Jobs
from covey_node.users.callers import Caller, acting_user
from covey_node.users.tokens import Tokens

_BACKOFF = Backoff.doubling(0.1, 30.0)


class Errands:
    def __init__(
        self, store: Store, changes: Changes, links: Links, tokens: Tokens, vouching: Vouching, revoking: Revoking
    ) -> None:
        self._store, self._changes, self._links, self._tokens = store, changes, links, tokens
        self._seals, self._holders, self._versions = vouching.seals, vouching.holders, vouching.versions
        self._node, self._revoking = vouching.holders.node, revoking
        self._switched = asyncio.Event()
        # At the holder, by scope and id: tasks whose grant has been asked for, and that are not stored yet.
        self._beginning: dict[tuple[str, str], asyncio.Event] = {}
        self.jobs = Jobs()
        links.on_switched.append(self._link_switched)
        links.answer("GrantErrand", ErrandRequest, self._grant_for_token)
        links.answer("AwaitFamily", TaskKey, self._await_family)

    @contextlib.asynccontextmanager
    async def sending(self, caller: Caller, holder: str, task_id: str, attempt: int) -> AsyncIterator[str]:
        """The grant for a call that begins this attempt on the holder. Make the call within the block."""
        scope, grant = caller.scope, self._seals.pass_on(caller.grant, caller.scope, holder, task_id, attempt)
        if grant == caller.grant or self._versions.knows_no_grants(holder):
            yield caller.grant
            return
        specs.check_word("task_id", task_id)
        made, sql = asyncio.Event(), "INSERT INTO errands VALUES (NULL, ?, ?, ?, ?) RETURNING seq"

        def note(tx: Tx) -> None:
            (seq,) = tx.column(sql, scope, holder, task_id, attempt)
            tx.after_commit(lambda: self.jobs.start(seq, self._follow(seq, scope, holder, task_id, made)))

        try:
            await self._store.write(note)
            yield grant
        finally:
            made.set()

    @contextlib.asynccontextmanager
    async def beginning(self, caller: Caller, task_id: str) -> AsyncIterator[Caller]:
        """For a task that a user begins here with their token, away from their home. Store it within the block.

        While the home is down it gets no grant, and can delegate only on this node.
        """
        if caller.home in ("", self._node) or self._versions.knows_no_grants(caller.home):
            yield caller
            return
        stored = self._beginning.setdefault(key := (caller.scope, task_id), asyncio.Event())
        try:
            with contextlib.suppress(Unavailable):
                request = ErrandRequest(token=caller.token, task_id=task_id)
                caller = replace(
                    caller, grant=(await self._links.call(caller.home, "GrantErrand", request, StringValue)).value
                )
            yield caller
        finally:
            stored.set()
            self._beginning.pop(key, None)

    async def revoke(self, scope: str, holder: str, task_id: str, attempt: int) -> None:
        where = "FROM errands WHERE scope = ?1 AND holder = ?2 AND task_id = ?3 AND (attempt <= ?4 OR NOT ?4)"
        (last,) = self._store.reader.one(f"SELECT max(attempt) {where}", *(values := (scope, holder, task_id, attempt)))

        def revoke(tx: Tx) -> None:
            self._delete(where, values, tx)
            self._revoking.revoke(tx, scope, holder, task_id, last)

        if last:
            await self._store.write(revoke)

    def recover(self, tx: Tx) -> None:
        for seq, *errand in tx.all("SELECT seq, scope, holder, task_id FROM errands"):
            tx.after_commit(partial(self._resume, seq, *errand))

    def forget(self, tx: Tx, peer: str) -> None:
        self._delete("FROM errands WHERE holder = ?", (peer,), tx)

    def _resume(self, seq: int, scope: str, holder: str, task_id: str) -> None:
        self.jobs.start(seq, self._follow(seq, scope, holder, task_id, None))

    def _delete(self, where: str, values: tuple[object, ...], tx: Tx) -> None:
        for seq in tx.column(f"DELETE {where} RETURNING seq", *values):
            tx.after_commit(partial(self.jobs.cancel, seq))

    async def _follow(self, seq: int, scope: str, holder: str, task_id: str, made: asyncio.Event | None) -> None:
        key = TaskKey(task_id=task_id, acting_user=acting_user(scope, self._node))
        key.acting_user_id, pauses, is_at_work = self._holders.id_of(scope), _BACKOFF.pauses(), True
        if made:
            await made.wait()
        while is_at_work:
            while not self._links.get(holder):
                await self._switched.wait()
            try:
                answer = await self._links.call(holder, "AwaitFamily", key, BoolValue, MAX_WAIT_S + CALL_TIMEOUT_S)
                is_at_work = answer.value
            except Unavailable:
                await pauses.wait()
            except CoveyError:
                is_at_work = False
        self._store.post(partial(self._delete, "FROM errands WHERE seq = ?", (seq,)))

    async def _grant_for_token(self, peer: str, request: ErrandRequest) -> StringValue:
        caller = self._tokens.named_user(request.token)
        if self._seals.home_of(caller.scope) != self._node:
            raise PermissionDenied(f"{self._node} is not that user's home", "Try again.")
        async with self.sending(caller, peer, request.task_id, 1) as grant:
            return StringValue(value=grant)

    async def _await_family(self, peer: str, key: TaskKey) -> BoolValue:
        """Returns false when the task and its descendants have ended, or true after an hour without a change."""
        db, scope = self._store.reader, self._holders.scope_of(key.acting_user, key.acting_user_id)
        if stored := self._beginning.get((scope, key.task_id)):
            await stored.wait()
        family = kin.family_of(peer, self._node, key.task_id)
        while (row := rows.find(db, scope, key.task_id)) and kin.is_in(db, row, (family,)) and row.is_at_work:
            if not await self._changes.change(row.seq, MAX_WAIT_S):
                return BoolValue(value=True)
        return BoolValue(value=False)

    def _link_switched(self, peer: str) -> None:
        self._switched.set()
        self._switched = asyncio.Event()
