"""Finds the task that a caller names, here or among the descendants of what they sent to peers."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

from covey.errors import AmbiguousId, CoveyError, Unavailable
from covey.ids import node_of_run_task
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import GetTaskRequest
from covey.words import State
from covey_node.delegation import moves
from covey_node.delegation.forwarding import Forwarding
from covey_node.delegation.outbox import Outbox
from covey_node.membership.links import Links
from covey_node.operations.homes import no_such_node
from covey_node.shortages import Shortages, waiting_for
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.tasks import blocked, handed, kin, rows
from covey_node.tasks.rows import Hold, Row
from covey_node.users.callers import Caller

M = TypeVar("M", bound=Message)


class Finder:
    # The record of a task that waits for a worker, with what it waits for.
    in_line: Callable[[Reader, Row], Task]

    def __init__(
        self, node: str, store: Store, links: Links, outbox: Outbox, forwarding: Forwarding, shortages: Shortages
    ) -> None:
        self.node, self.shortages = node, shortages
        self._store, self._links, self._outbox, self._forwarding = store, links, outbox, forwarding

    async def find(self, caller: Caller, given: str) -> Row | Task:
        """This node's row, or else a peer's record."""
        return kin.resolve(self._store.reader, caller, given) or await self._ask_peers(caller, given)

    async def ask(
        self,
        caller: Caller,
        peer: str,
        method: str,
        request: Message,
        response: type[M],
        *,
        wait_s: float = 0,
    ) -> M:
        """Passes a call on, but never a second time."""
        if caller.forwarded_by or peer == self.node:
            raise rows.no_such_task(getattr(request, "task_id", ""))
        return await self._forwarding.call(caller, peer, method, request, response, wait_s=wait_s)

    def is_peer(self, named: str) -> bool:
        """For a node that a caller names. A mistyped name is refused, and not taken for a peer that is down."""
        if named in ("", self.node):
            return False
        if named not in self._links.peers():
            raise no_such_node(named)
        return True

    def shown(self, row: Row) -> Task:
        """The record, which says so if it is blocked on its user, or is a copy that cannot be kept current."""
        if row.hold and row.hold == Hold.WORKER:
            return self.in_line(self._store.reader, row)
        if (lacking := self.shortages.lacking) and not (row.ended or row.hold or row.executor):
            return _short_of(row.task, lacking[0])
        is_stuck = row.task.outcome == "blocked" and blocked.needs_the_user(self._store.reader, row)
        if not is_stuck and (not row.executor or row.ended or row.hold or self._links.get(row.executor)):
            return row.task
        task = Task()
        task.CopyFrom(row.task)
        if is_stuck:
            task.attention.append(blocked.attention(task))
        elif not task.started_at and self._outbox.holds_assignment(self._store.reader, row.seq):
            task.reason_code = "in_outbox"
            task.reason = f"{row.executor} is unreachable; the task waits in the outbox and goes when it returns"
        else:
            task.reason_code = "peer_unreachable"
            task.reason = f"{row.executor} is unreachable; this is how the task stood at updated_at"
        if not is_stuck and moves.is_movable(task):
            task.attention.append(moves.attention(task))
        return task

    async def _ask_peers(self, caller: Caller, given: str) -> Task:
        if (home := node_of_run_task(given)) and home in self._links.peers():
            return await self.ask(caller, home, "GetTask", GetTaskRequest(task_id=given), Task)
        origins = [origin.node for origin in handed.origins_of(self._store.reader, caller.scope)]
        sql = "SELECT DISTINCT executor FROM tasks WHERE scope = ? AND has_children AND executor != ''"
        holders = [] if caller.forwarded_by else self._store.reader.column(sql, caller.scope) + origins
        if not holders:
            raise rows.no_such_task(given)
        answers = await self._answers(caller, given)
        found = [
            a
            for a in answers.values()
            if isinstance(a, Task) and (a.depth or a.root_node == self.node or a.origin in origins)
        ]
        exact = [task for task in found if task.task_id == given]
        if not exact and (
            len({task.task_id for task in found}) > 1 or any(isinstance(a, AmbiguousId) for a in answers.values())
        ):
            raise AmbiguousId(f"{given} is the start of more than one id")
        if found:
            return max(exact or found, key=lambda task: (task.root_node == self.node, task.HasField("requirement")))
        if silent := [peer for peer in dict.fromkeys(holders) if isinstance(answers.get(peer), Unavailable)]:
            raise Unavailable(
                f"there is no task {given!r} here, and {', '.join(silent)} could not be asked", unasked=len(silent)
            )
        raise rows.no_such_task(given)

    async def _answers(self, caller: Caller, given: str) -> dict[str, Task | CoveyError]:
        """What each peer says. The word of the task's own origin is final, so no slow peer is awaited after it."""

        async def answer_of(peer: str) -> tuple[str, Task | CoveyError]:
            try:
                return peer, await self.ask(caller, peer, "GetTask", GetTaskRequest(task_id=given), Task)
            except CoveyError as error:
                return peer, error

        asking = [asyncio.create_task(answer_of(peer)) for peer in self._links.peers()]
        try:
            for next_answer in asyncio.as_completed(asking):
                peer, task = await next_answer
                if isinstance(task, Task) and (task.task_id, task.origin, task.root_node) == (given, peer, self.node):
                    return {peer: task}
            return dict(asked.result() for asked in asking)
        finally:
            for asked in asking:
                asked.cancel()


def _short_of(stored: Task, resource: str) -> Task:
    """A full disk could not store this."""
    task = Task()
    task.CopyFrom(stored)
    if task.state == State.QUEUED:
        task.reason = waiting_for(resource)
    elif not task.reason:
        task.reason = f"the machine is short of {resource}"
    return task
