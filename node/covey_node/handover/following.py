"""At the home: follows each origin while it is linked, and does what only the home can.

That is to wake whoever waits here, to put branches in the user's repository and move theirs, to prune checkouts, to
renew the seal of the grants and to end them. The origin keeps what is still to do, so a kill here loses nothing.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message

from covey import moving
from covey.backoff import Backoff
from covey.errors import CoveyError, NotFound, PermissionDenied, ShuttingDown, Unavailable
from covey.limits import MAX_WAIT_S
from covey.shortage import raise_if_shortage
from covey.v1.handover_pb2 import HandedBranch, Handover, HandoverNews, HandoverQuery
from covey.v1.landing_pb2 import Landing, LandingList
from covey.v1.node_pb2 import Revision
from covey.v1.plan_pb2 import Plan, PlanAttemptRequest
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import AttemptRequest
from covey.v1.watcher_pb2 import Notification
from covey.v1.worktree_pb2 import Checkout, PruneWorktreeRequest
from covey.worktrees import Worktrees
from covey_node.clock import Clock
from covey_node.handover.calling import Calling
from covey_node.handover.queues import Queues, moved_here, note_id, shown_id
from covey_node.membership.links import CALL_TIMEOUT_S
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import handed
from covey_node.tasks.changes import Changes
from covey_node.tasks.handed import Kind, Origin, Record, Standing
from covey_node.tasks.jobs import Jobs
from covey_node.users.callers import Caller
from covey_node.users.roster import Removals
from covey_node.watchers.notifications import Notifications
from covey_node.worktrees.locks import Locks

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)

_BACKOFF = Backoff.doubling(0.1, 10.0)
_PAGE = 200
# A round also renews the seal, so there is one this often even if nothing happens.
_RENEW_S = 3600
# Between two rounds it rests for this many times as long as the origin took to say how all stands, and a little more.
_REST, _LEAST_REST_S = 4, 0.05
# How long after its end an origin is asked whether it still keeps the work, and how long work that it has not heard of
# may yet be on its way there.
_ASK_AGAIN_S, _ON_ITS_WAY_S = 86_400, 3600


class Following:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        changes: Changes,
        notifications: Notifications,
        calling: Calling,
        queues: Queues,
    ) -> None:
        self._store, self._clock, self._changes, self._notifications = store, clock, changes, notifications
        self._calling, self._queues = calling, queues
        self._stirred: dict[Origin, asyncio.Event] = {}
        self._jobs, self._started, self._bringing = Jobs(), False, Locks()
        calling.on_found.append(self.stir)

    async def start(self) -> None:
        self._started = True
        for scope in self._store.reader.column("SELECT DISTINCT scope FROM origins"):
            self.stir(scope)

    async def stop(self) -> None:
        self._started = False
        await self._jobs.stop()

    def stir(self, scope: str) -> None:
        for origin in handed.origins_of(self._store.reader, scope) if self._started else ():
            if origin not in self._stirred:
                self._stirred[origin] = asyncio.Event()
                self._jobs.start(origin.seq, self._follow(origin))
            self._stirred[origin].set()

    def removed(self, tx: Tx, removals: Removals) -> None:
        """Their ids are free again."""
        for scope in removals.users:
            for seq in tx.column("DELETE FROM origins WHERE scope = ? RETURNING seq", scope):
                tx.after_commit(partial(self._jobs.cancel, seq))
        for peer in removals.members:
            sql = "DELETE FROM origins WHERE node = ?1 OR ?1 = ?2 RETURNING seq, scope, node"
            for seq, scope, node in tx.all(sql, peer, self._calling.node):
                tx.after_commit(partial(self._jobs.cancel, seq))
                text = f"{node} and this node are no longer in one mesh, so its work is not listed any more."
                self._notifications.add(tx, scope, None, Notification(title=f"The origin {node} is gone", text=text))

    async def bring_branches(self, origin: Origin) -> None:
        async with self._bringing(origin):
            done = list[HandedBranch]()
            while branches := (await self._read(origin, HandoverQuery(branches=done))).branches:
                done = [await self._bring(origin, branch) for branch in branches]

    async def _follow(self, origin: Origin) -> None:
        stirred, marks, pauses = self._stirred[origin], dict[int, str](), moving.WHILE_OBSTRUCTED.pauses()
        listening = asyncio.create_task(self._listen(origin, stirred, marks))
        try:
            while origin in handed.origins_of(self._store.reader, origin.scope):
                stirred.clear()
                await self._calling.linked(origin.node)
                if not (is_held_up := await self._is_held_up_after(partial(self._round, origin, marks))):
                    pauses.reset()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stirred.wait(), pauses.next_s() if is_held_up else _RENEW_S)
        finally:
            listening.cancel()
            del self._stirred[origin]

    async def _listen(self, origin: Origin, stirred: asyncio.Event, marks: dict[int, str]) -> None:
        revision, pauses, caller = Revision(), _BACKOFF.pauses(), Caller(origin.scope)
        while True:
            await self._calling.linked(origin.node)
            try:
                wait_s = MAX_WAIT_S + CALL_TIMEOUT_S
                revision = await self._calling.call(caller, origin.node, "WaitForChange", revision, wait_s=wait_s)
            except CoveyError:
                # The user may commit while the link is down.
                revision = Revision()
                marks.clear()
                await pauses.wait()
            else:
                pauses.reset()
                self._changes.touched(origin.scope)
                stirred.set()
                await asyncio.sleep(_LEAST_REST_S)

    @staticmethod
    async def _is_held_up_after(step: Callable[[], Awaitable[bool]]) -> bool:
        try:
            return await step()
        except ShuttingDown:
            return True
        except (CoveyError, OSError) as error:
            log.info("Work that was handed over will be looked at again: %s", error)
            return True

    async def _round(self, origin: Origin, marks: dict[int, str]) -> bool:
        """Returns whether a branch could not be moved. Nothing tells when that has changed."""
        last, where = 0, "origin = ? AND state = 'cancelling' AND handovers.seq > ? ORDER BY handovers.seq LIMIT 1"
        while cancelled := handed.select(self._store.reader, where, origin.seq, last):
            last = cancelled[0].seq
            await self._cancel(cancelled[0])
        began, after, standings = self._clock.now(), (0.0, -1), dict[int, Handover]()
        while asked := handed.due(self._store.reader, origin, began, after, _PAGE):
            has_started, after = self._calling.watch_for_starts(origin), (asked[-1].ask_at, asked[-1].seq)
            query = HandoverQuery(asked=[Handover(kind=each.kind, name=each.name, path=each.path) for each in asked])
            answers = list(zip(asked, (await self._read(origin, query)).handovers, strict=False))
            standings |= {record.seq: standing for record, standing in answers if standing.queue_id}
            renumbered = [(record, each.queue_id) for record, each in answers if each.queue_id != record.queue_id]
            over = [] if has_started() else [answer for answer in answers if _is_over(*answer, marks)]
            if renumbered or over:
                await self._store.write(partial(self._note, origin, renumbered, over, has_started))
        took_s, is_held_up = self._clock.now() - began, False
        if (news := await self._read(origin, HandoverQuery())).branches:
            await self.bring_branches(origin)
        for record in moved_here(self._store, origin):
            if (standing := standings.get(record.seq)) and marks.get(record.seq) != standing.mark:
                if await self._move(record) or not standing.is_at_work:
                    marks[record.seq] = standing.mark
                    self._stirred[origin].set()
                else:
                    is_held_up = True
        if tidied := [entry.id for entry in news.untidy if await self._tidy(origin, entry)]:
            await self._read(origin, HandoverQuery(tidied=tidied))
            self._stirred[origin].set()
        await asyncio.sleep(_LEAST_REST_S + _REST * min(took_s, 1))
        return is_held_up

    def _note(
        self,
        origin: Origin,
        renumbered: list[tuple[Record, int]],
        over: list[tuple[Record, Handover]],
        has_started: Callable[[], bool],
        tx: Tx,
    ) -> None:
        for record, queue_id in renumbered:
            note_id(tx, record, queue_id)
        lost = []
        for record, standing in [] if has_started() else over:
            if standing.is_known or standing.is_at_work or record.state == Standing.OPEN:
                handed.close(tx, record, Standing.ENDED, _ASK_AGAIN_S if standing.is_known else _ON_ITS_WAY_S)
            else:
                handed.forget(tx, record)
            if record.state == Standing.OPEN and record.kind != Kind.QUEUE and not standing.is_known:
                lost.append(f"{record.kind} {record.name}")
        if lost:
            text = f"{', '.join(lost)}: it never arrived, or {origin.node} has pruned it or lost it in a restore."
            notification = Notification(title=f"{origin.node} lacks work of yours", text=text)
            self._notifications.add(tx, origin.scope, None, notification)

    async def _cancel(self, record: Record) -> None:
        """The user has cancelled it while its origin was away."""
        as_user = self._queues.as_user(record.origin)
        with contextlib.suppress(NotFound):
            if record.kind == Kind.PLAN:
                await as_user("CancelPlan", PlanAttemptRequest(plan_id=record.name), Plan)
            else:
                await as_user("CancelTask", AttemptRequest(task_id=record.name), Task)

    async def _move(self, record: Record) -> bool:
        origin, as_user = record.origin, self._queues.as_user(record.origin)

        async def call(method: str, request: Message, response: type[M]) -> M:
            if isinstance(answer := await as_user(method, request, response), LandingList):
                if [(each.tip.path, each.tip.branch) for each in answer.queues] != [(record.path, record.name)]:
                    raise PermissionDenied(f"{origin.node} names another branch than the one that it was handed")
                # A branch that came only after its work had landed would never be removed.
                await self.bring_branches(origin)
            return answer

        async with self._queues.moving(origin):
            return not (await moving.catch_up(call, shown_id(origin, record.queue_id))).obstacle

    async def _bring(self, origin: Origin, branch: HandedBranch) -> HandedBranch:
        """Only into a repository from which the user has handed work to that origin."""
        where = "origin = ? AND path = ? AND is_written_here LIMIT 1"
        if not handed.select(self._store.reader, where, origin.seq, branch.path):
            branch.notice = f"{self._calling.node} knows of no hand-over from {branch.path}; `covey task fetch` gets it"
            return branch
        try:
            task = await Worktrees(partial(self._ask, origin)).fetch(branch.task_id, branch.path)
            branch.branch = task.worktree.branch
        except (CoveyError, OSError) as error:
            raise_if_shortage(error)
            # A commit that is still on a node which is away must not hold up the others.
            if isinstance(error, Unavailable) and error.details.get("node", origin.node) == origin.node:
                raise
            branch.notice = f"the branch could not be put in {branch.path}: {error}; `covey task fetch` gets it"
        return branch

    async def _tidy(self, origin: Origin, entry: Landing) -> bool:
        request = PruneWorktreeRequest(name=entry.checkout, node=entry.node, merged=entry.commit)
        try:
            await self._queues.as_user(origin)("PruneWorktree", request, Checkout)
        except Unavailable:
            return False
        except CoveyError:
            pass  # It holds more than has landed, or is in use, and so is the user's to prune.
        return True

    async def _ask(self, origin: Origin, method: str, request: Message, response: type[M]) -> M:
        answer: M = await self._calling.call(Caller(origin.scope), origin.node, method, request)
        return answer

    async def _read(self, origin: Origin, query: HandoverQuery) -> HandoverNews:
        still_open = handed.select(self._store.reader, "origin = ? AND ask_at = 0 LIMIT 1", origin.seq)
        return await self._calling.read(origin, query, next(iter(still_open), None))


def _is_over(record: Record, standing: Handover, marks: dict[int, str]) -> bool:
    """A grant that has ended is not for its holder to renew.

    A queue stays open until it has heard of the last move, also if all was taken out of it meanwhile.
    """
    is_untold = standing.queue_id and record.is_written_here and marks.get(record.seq) != standing.mark
    return record.state != Standing.OPEN or not (standing.is_at_work or is_untold)
