"""Having a task's files judged again. Only its user may, or a worker could ask until a flaky test passes."""

from covey.errors import InvalidArgument, PermissionDenied, Unavailable, WrongState
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import AttemptRequest
from covey_node.checks import decisions
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.membership.links import Links
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows, stage_rows
from covey_node.tasks.intake import Intake
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller

# An older executor would take a recheck for a retry, and run the prompt again.
_SINCE_PROTOCOL = 2


class Rechecking:
    def __init__(
        self, store: Store, finder: Finder, intake: Intake, links: Links, profiles: Profiles, examiner: Examiner
    ) -> None:
        self._store, self._finder, self._intake, self._links = store, finder, intake, links
        self._profiles, self._examiner = profiles, examiner

    @operation("RecheckTask", forwardable=True)
    async def recheck(self, caller: Caller, request: AttemptRequest) -> Task:
        if not caller.in_person:
            raise PermissionDenied("only the user may have files judged again, never a worker", "Ask the user.")
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task) or found.sender:
            origin = found.origin if isinstance(found, Task) else found.sender
            return await self._finder.ask(caller, origin, "RecheckTask", request, Task)
        task = found.task
        if not 0 < request.attempt <= task.attempt:
            raise InvalidArgument(f"a recheck must name an attempt of {task.task_id}; its last is {task.attempt}")
        if request.attempt == task.attempt:
            self._require_something_to_judge(found)
            self._require_able_executor(found)
            await self._require_same_files(found)

        def recheck(tx: Tx) -> Row:
            row = rows.get(tx, found.seq)
            if request.attempt == row.task.attempt:
                self._intake.retry(tx, row, request.attempt + 1, recheck=True)
            return row

        return self._finder.shown(await rows.written(self._store, recheck))

    def _require_something_to_judge(self, row: Row) -> None:
        task, found = row.task, row.task.verification
        if not row.ended:
            raise WrongState(f"{task.task_id} is {task.state}, and only an ended task can be rechecked", "Wait for it.")
        if not found.node:
            why = f": {found.reason}" if found.reason else ""
            raise WrongState(f"{task.task_id} has had no check{why}", "Follow it up, or retry it.")
        if found.node != self._finder.node:
            return
        if not (stage_rows.of_answer(self._store.reader, row) or task.state == "completed"):
            raise WrongState(f"the last turn of {task.task_id} ended without an answer", "Retry it.")
        if not self._profiles.named(found.profile):
            raise WrongState(f"{found.profile} judged it, but {decisions.PROFILE_GONE.reason}", "Put the profile back.")

    def _require_able_executor(self, row: Row) -> None:
        if not row.executor:
            return
        if not (link := self._links.get(row.executor)):
            raise Unavailable(f"{row.executor} ran it, and is not reachable", node=row.executor)
        if link.protocol < _SINCE_PROTOCOL:
            raise WrongState(f"the Covey on {row.executor} is too old for a recheck", "Upgrade it.")

    async def _require_same_files(self, row: Row) -> None:
        """Or else asking would cost the task the result that it has. A worktree's commit cannot change."""
        if not (row.executor or row.task.worktree.commit or await self._examiner.finds_as_left(row)):
            raise WrongState(
                f"the workspace is no longer as {row.task.task_id} left it", "Follow it up: that work is judged."
            )
