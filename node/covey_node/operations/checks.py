"""Reading the record of acceptance checks."""

from covey import endings
from covey.errors import NotFound
from covey.v1.check_pb2 import DecisionList, ReadCheckOutputRequest
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import TaskRequest
from covey.v1.worktree_pb2 import Chunk
from covey_node.checks import decisions
from covey_node.checks.examiner import Examiner
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.spool import read_chunk
from covey_node.store.transaction import Reader
from covey_node.tasks import kin
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller


class CheckOperations:
    def __init__(self, db: Reader, finder: Finder, examiner: Examiner) -> None:
        self._db, self._finder, self._examiner = db, finder, examiner

    @operation("ListDecisions", forwardable=True)
    async def list(self, caller: Caller, request: TaskRequest) -> DecisionList:
        found = await self._finder.find(caller, request.task_id)
        task = found if isinstance(found, Task) else found.task
        if winner := endings.winner_of(task):
            return await self.list(caller, TaskRequest(task_id=winner))
        # A task that never left its origin has its decisions there, even if another node made them.
        keeper = task.origin if task.origin == task.node else task.verification.node
        # So has one whose check that origin had another node run.
        if keeper not in ("", task.origin, task.node) or self._is_the_origins(found):
            keeper = task.origin
        if keeper not in ("", self._finder.node, caller.forwarded_by):
            return await self._finder.ask(caller, keeper, "ListDecisions", request, DecisionList)
        return DecisionList(decisions=() if isinstance(found, Task) else decisions.of_task(self._db, found))

    def _is_the_origins(self, found: Row | Task) -> bool:
        if isinstance(found, Task) or not (found.sender or found.executor):
            return False
        is_here = bool(decisions.by_id(self._db, found.scope, found.task.verification.decision_id))
        return bool(found.assignment(self._db).base.checks) and is_here == bool(found.executor)

    @operation("ReadCheckOutput")
    async def read_output(self, caller: Caller, request: ReadCheckOutputRequest) -> Chunk:
        decision = decisions.by_id(self._db, caller.scope, request.decision_id)
        if decision and caller.families and not kin.resolve(self._db, caller, decision.task_id):
            decision = None
        if not decision or all(check.name != request.check for check in decision.checks):
            raise NotFound(
                f"{self._finder.node} has no such check", "A check's output stays on the node that judged: ask there."
            )
        return read_chunk(self._examiner.outputs(decision.id) / request.check, request.offset)
