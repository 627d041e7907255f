"""Sends a user's call to the origin that its work was handed over to. Every door comes through here.

What only a task's executor can answer, such as a request for permission, is not in this table. `Finder` finds the task
at its origin, and the home then asks the executor itself, since the origin may not approve in the user's name.
"""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.protobuf.message import Message

from covey.errors import NotFound, PermissionDenied, Unavailable
from covey.limits import MAX_WAIT_S
from covey.methods import METHODS
from covey.v1.plan_pb2 import Plan
from covey.v1.task_service_pb2 import GetTaskRequest, TaskReply, TaskRequest, TaskTree
from covey_node.handover.calling import Calling
from covey_node.handover.following import Following
from covey_node.handover.handing import Handing
from covey_node.handover.lists import Lists
from covey_node.handover.queues import Queues
from covey_node.handover.recalling import Recalling
from covey_node.membership.links import CALL_TIMEOUT_S
from covey_node.operations.registry import Operations
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import handed, rows
from covey_node.tasks.handed import Kind, Record, Standing
from covey_node.users.callers import Caller

_SENDS = ("SendTask", "SendPlan")
_LONGEST_S = MAX_WAIT_S + CALL_TIMEOUT_S


class Routing:
    def __init__(
        self,
        store: Store,
        operations: Operations,
        calling: Calling,
        handing: Handing,
        queues: Queues,
        lists: Lists,
        following: Following,
        recalling: Recalling,
        revoke: Callable[[Tx, str, str, str, int], None],
        default: Callable[[], str],
        grow_tree: Callable[[Caller, TaskTree], Awaitable[TaskTree]],
    ) -> None:
        self._store, self._operations, self._calling, self._scopes = store, operations, calling, handing.scopes
        self._queues, self._lists, self._following = queues, lists, following
        self._recalling, self._revoke = recalling, revoke
        self._node, self._default, self._grow_tree = calling.node, default, grow_tree
        self._ways: dict[str, Callable[[Caller, str, Any], Awaitable[Any]]] = {
            "SendTask": handing.send_task,
            "SendPlan": handing.send_plan,
            **dict.fromkeys(("GetTask", "ReadOutput", "ReadBranch", "ReadDiff", "GetPlan"), self._pass_on),
            **dict.fromkeys(("WaitTask", "WaitPlan"), self._wait),
            **dict.fromkeys(("CancelTask", "CancelPlan"), self._cancel),
            **dict.fromkeys(("RetryTask", "RecheckTask", "RetryPlan"), self._retry),
            **dict.fromkeys(("ListTasks", "ListPlans", "ListWatchers"), self._list),
            "GetTree": self._tree,
            "GetStatus": lists.status,
            "ReadCheckOutput": self._wherever,
            "Land": queues.land,
            **dict.fromkeys(("ListLandings", "CancelLandings"), queues.list),
            "ReadLanding": queues.read,
            "ReportBranch": queues.report,
        }

    def detour(self, caller: Caller, method: str, request: Any) -> Awaitable[Message] | None:
        """None for a call that is this node's alone, as nearly all are."""
        if self._recalling.unasked and method in _SENDS and caller.turn_of is None and not caller.forwarded_by:
            return self._send_after_restore(caller, method, request)
        return self._way(caller, method, request)

    def _way(self, caller: Caller, method: str, request: Any) -> Awaitable[Message] | None:
        if caller.scope not in self._scopes and not (method in _SENDS and (request.origin or self._default())):
            return None
        if caller.turn_of is None and not caller.forwarded_by:
            return way(caller, method, request) if (way := self._ways.get(method)) else None
        if method in _SENDS and request.origin not in ("", self._node):
            raise PermissionDenied("only the user may hand work over, never a worker", "Send it without an origin.")
        return None

    async def _send_after_restore(self, caller: Caller, method: str, request: Any) -> Any:
        await self._recalling.before_a_send(caller.scope, request.origin)
        return await (self._way(caller, method, request) or self._here(caller, method, request))

    async def _pass_on(self, caller: Caller, method: str, request: Any) -> Any:
        if record := self._record(caller, request):
            is_long = getattr(request, "wait", False) or method in ("ReadBranch", "ReadDiff")
            wait_s = _LONGEST_S if is_long else CALL_TIMEOUT_S
            return await self._calling.call(caller, record.origin.node, method, request, wait_s=wait_s)
        return await self._here(caller, method, request)

    async def _wait(self, caller: Caller, method: str, request: Any) -> Any:
        """As for work that is here, the branches are in the user's repository when it returns."""
        if not (record := self._record(caller, request)):
            return await self._here(caller, method, request)
        node, wait_s = record.origin.node, CALL_TIMEOUT_S
        wait_s += request.timeout_s if 0 < request.timeout_s < MAX_WAIT_S else MAX_WAIT_S
        answer: TaskReply | Plan = await self._calling.call(caller, node, method, request, wait_s=wait_s)
        is_over = answer.ended if isinstance(answer, Plan) else answer.task.ended_at and answer.task.worktree.commit
        if is_over and record.is_written_here:
            await self._following.bring_branches(record.origin)
            request.timeout_s = 0.001
            return await self._calling.call(caller, node, method, request, wait_s=CALL_TIMEOUT_S)
        return answer

    async def _cancel(self, caller: Caller, method: str, request: Any) -> Any:
        """The grant ends whatever the origin says of the work, and also if it says nothing."""
        if not (record := self._record(caller, request)):
            return await self._here(caller, method, request)
        origin, has_started = record.origin, self._calling.watch_for_starts(record.origin)
        ask = partial(self._calling.call, caller, origin.node, method, request)
        is_whole = (method == "CancelPlan") == (record.kind == Kind.PLAN)

        def close(state: Standing, tx: Tx) -> bool:
            if has_started():
                return False
            handed.close(tx, record, state, 0)
            if record.state == Standing.OPEN:
                self._revoke(tx, origin.scope, origin.node, record.key, 0)
            return True

        try:
            answer: Any = await (self._queues.stopped(caller, origin, ask) if method == "CancelPlan" else ask())
        except NotFound:
            if is_whole:
                await self._store.write(partial(close, Standing.CANCELLED))
            raise
        except Unavailable as error:
            can_wait = is_whole and not request.attempt and record.state in (Standing.OPEN, Standing.CANCELLING)
            if not (can_wait and await self._store.write(partial(close, Standing.CANCELLING))):
                raise
            if record.state == Standing.OPEN:
                self._following.stir(origin.scope)
            raise Unavailable(
                f"{error.message}. The cancel is stored: other nodes stop the work now, and it does when it is linked",
                f"Start or link {origin.node}.",
                **error.details,
            ) from None
        if is_whole and request.attempt in (0, answer.attempt):
            await self._store.write(partial(close, Standing.CANCELLED))
        return answer

    async def _retry(self, caller: Caller, method: str, request: Any) -> Any:
        record = self._record(caller, request)
        if record or method == "RetryPlan":
            origin = record and record.origin
        else:
            # One that an origin has started by itself, such as a repair, can bring its queue back to work.
            task = await self._here(caller, "GetTask", GetTaskRequest(task_id=request.task_id))
            origins = handed.origins_of(self._store.reader, caller.scope)
            origin = next((each for each in origins if each.node == task.origin and not task.parent_id), None)
        if not origin:
            return await self._here(caller, method, request)

        def reopen(tx: Tx) -> None:
            handed.reopen_tied(tx, origin)
            if record:
                handed.reopen(tx, record)

        await self._calling.require_fit(origin.node)
        with self._calling.starting(caller.scope, origin.node):
            await self._store.write(reopen)
            return await self._calling.call(caller, origin.node, method, request, record)

    async def _list(self, caller: Caller, method: str, request: Any) -> Any:
        if getattr(request, "parent_id", ""):
            return await self._here(caller, method, request)
        if getattr(request, "task_id", "") or getattr(request, "plan_id", ""):
            return await self._pass_on(caller, method, request)
        return await self._lists.page(caller, method, request)

    async def _tree(self, caller: Caller, method: str, request: TaskRequest) -> Any:
        db, given = self._store.reader, request.task_id
        plan = None if rows.find(db, caller.scope, given) else handed.of_plan(db, caller.scope, given)
        if not (record := handed.of_task(db, caller.scope, given) or plan or self._record(caller, request)):
            return await self._here(caller, method, request)
        return await self._grow_tree(caller, await self._calling.call(caller, record.origin.node, method, request))

    async def _wherever(self, caller: Caller, method: str, request: Any) -> Any:
        """For an id that does not say where it is."""
        try:
            return await self._here(caller, method, request)
        except NotFound:
            for origin in handed.origins_of(self._store.reader, caller.scope):
                with contextlib.suppress(NotFound):
                    return await self._calling.call(caller, origin.node, method, request, wait_s=CALL_TIMEOUT_S)
            raise

    def _record(self, caller: Caller, request: Any) -> Record | None:
        db, given = self._store.reader, getattr(request, "task_id", "")
        if not given:
            return handed.of_plan(db, caller.scope, getattr(request, "plan_id", ""))
        return handed.named(db, caller.scope, given)

    def _here(self, caller: Caller, method: str, request: Message) -> Awaitable[Any]:
        return self._operations.here(caller, method, request, METHODS[method].response)
