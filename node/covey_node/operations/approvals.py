"""Approving and denying: an agent's request for permission, at its executor, and a commit, at its task's origin."""

from collections.abc import Callable

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.git import COMMIT
from covey.v1.approval_pb2 import ApprovalRequest
from covey.v1.task_pb2 import Task
from covey_node.approvals.requests import Answer, Approvals
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller


class Approving:
    def __init__(
        self,
        store: Store,
        finder: Finder,
        approvals: Approvals,
        answer_review: Callable[[Tx, Row, ApprovalRequest, bool], None],
    ) -> None:
        self._store, self._finder, self._approvals, self._answer_review = store, finder, approvals, answer_review

    @operation("ApproveTask", forwardable=True)
    async def approve(self, caller: Caller, request: ApprovalRequest) -> Task:
        return await self._answer(caller, "ApproveTask", request, Answer.APPROVED)

    @operation("DenyTask", forwardable=True)
    async def deny(self, caller: Caller, request: ApprovalRequest) -> Task:
        return await self._answer(caller, "DenyTask", request, Answer.DENIED)

    async def _answer(self, caller: Caller, method: str, request: ApprovalRequest, answer: Answer) -> Task:
        if not caller.in_person:
            raise PermissionDenied("only the user may approve or deny, never a worker", "Ask the user.")
        found = await self._finder.find(caller, request.task_id)
        if not request.request_id:
            raise InvalidArgument("an answer must name its request", "Take request_id from the task's attention.")
        if COMMIT.fullmatch(request.request_id):
            return await self._review(caller, method, request, found, answer)
        if isinstance(found, Task):
            return await self._finder.ask(caller, found.node, method, request, Task)
        if found.ended:
            raise WrongState(f"{found.task.task_id} has ended, and asks for nothing", "`covey task show` says how.")
        if found.executor:
            return await self._finder.ask(caller, found.executor, method, request, Task)
        # A node that only passes the work on is not believed when it says that the user is asking.
        if caller.forwarded_by not in ("", found.task.origin, found.task.root_node):
            root = found.task.root_node
            raise PermissionDenied(f"this work was sent at {root}", f"Answer on {root}.")

        def record(tx: Tx) -> Row:
            row = rows.get(tx, found.seq)
            self._approvals.answer(tx, row, request.request_id, answer)
            return row

        return (await rows.written(self._store, record)).task

    async def _review(
        self, caller: Caller, method: str, request: ApprovalRequest, found: Row | Task, answer: Answer
    ) -> Task:
        if isinstance(found, Task) or found.sender:
            known = found if isinstance(found, Task) else found.task
            request.task_id = known.task_id
            return await self._finder.ask(caller, known.origin, method, request, Task)
        if caller.forwarded_by not in ("", root := found.task.root_node):
            raise PermissionDenied(f"this work was sent at {root}", f"Answer on {root}.")

        def record(tx: Tx) -> Row:
            self._answer_review(tx, row := rows.get(tx, found.seq), request, answer is Answer.APPROVED)
            return row

        return (await rows.written(self._store, record)).task
