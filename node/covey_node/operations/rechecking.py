"""Having a task's files judged again. Only its user may, or a worker could ask until a flaky test passes."""

from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, PermissionDenied, Unavailable, WrongState
from covey.v1.mesh_pb2 import TaskKey
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import AttemptRequest
from covey_node.checks import decisions
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.delegation.executor import Executor, answer_lost
from covey_node.delegation.origin import Origin
from covey_node.membership.links import Links
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows, stage_rows
from covey_node.tasks.arrears import Arrears
from covey_node.tasks.intake import Intake
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller

# An older executor would take a recheck for a retry, and run the prompt again.
_SINCE_PROTOCOL = 2
# The executor may have to read a whole workspace.
_VETTING_S = 600


class Rechecking:
    def __init__(
        self,
        db: Reader,
        arrears: Arrears,
        finder: Finder,
        intake: Intake,
        links: Links,
        origin: Origin,
        executor: Executor,
        profiles: Profiles,
        examiner: Examiner,
    ) -> None:
        self._db, self._arrears, self._finder, self._intake, self._links = db, arrears, finder, intake, links
        self._origin, self._executor, self._profiles, self._examiner = origin, executor, profiles, examiner
        links.answer("VetRecheck", TaskKey, self._vet_for)

    @operation("RecheckTask", forwardable=True)
    async def recheck(self, caller: Caller, request: AttemptRequest) -> Task:
        if not caller.in_person:
            raise PermissionDenied("only the user may have files judged again, never a worker", "Ask the user.")
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task) or found.sender:
            known = found if isinstance(found, Task) else found.task
            request.task_id = known.task_id
            return await self._finder.ask(caller, known.origin, "RecheckTask", request, Task)
        task = found.task
        if not 0 < request.attempt <= task.attempt:
            raise InvalidArgument(f"a recheck must name an attempt of {task.task_id}; its last is {task.attempt}")
        if request.attempt == task.attempt:
            # An attempt that could judge nothing would cost the task the result that it has.
            self._require_judged(found)
            await (self._ask_executor if found.executor else self._require_its_answer)(found)

        def recheck(tx: Tx) -> Row:
            row = rows.get(tx, found.seq)
            if request.attempt == row.task.attempt:
                self._arrears.require_paid(tx, row)
                self._intake.retry(tx, row, request.attempt + 1, recheck=True, grant=caller.grant)
            return row

        return self._finder.shown(await self._arrears.written(caller.scope, recheck))

    def _require_judged(self, row: Row) -> None:
        task, found = row.task, row.task.verification
        if not row.ended:
            raise WrongState(f"{task.task_id} is {task.state}, and only an ended task can be rechecked", "Wait for it.")
        if not found.node:
            why = f": {found.reason}" if found.reason else ""
            raise WrongState(f"{task.task_id} has had no check{why}", "Follow it up, or retry it.")
        has_declared = row.assignment(self._db).base.checks
        profile = decisions.nodes_profile(self._db, row) if has_declared else found.profile
        if found.node == self._finder.node and profile and not self._profiles.named(profile):
            raise WrongState(f"{profile} judged it, but {decisions.PROFILE_GONE.reason}", "Put the profile back.")

    async def _ask_executor(self, row: Row) -> None:
        if not (link := self._links.get(row.executor)):
            raise Unavailable(f"{row.executor} ran it, and is not reachable", node=row.executor)
        if link.protocol < _SINCE_PROTOCOL:
            raise WrongState(f"the Covey on {row.executor} is too old for a recheck", "Upgrade it.")
        await self._links.call(row.executor, "VetRecheck", self._origin.key(row), Empty, _VETTING_S)

    async def _vet_for(self, peer: str, key: TaskKey) -> Empty:
        if not (row := self._executor.find(self._db, peer, key)):
            raise answer_lost(self._finder.node, key.task_id)
        self._require_judged(row)
        await self._require_its_answer(row)
        return Empty()

    async def _require_its_answer(self, row: Row) -> None:
        """Where the task ran. A worktree's commit cannot change."""
        task = row.task
        if not (stage_rows.of_answer(self._db, row) or task.state == "completed"):
            raise WrongState(f"the last turn of {task.task_id} ended without an answer", "Retry it.")
        if not (task.worktree.commit or await self._examiner.finds_as_left(row)):
            raise WrongState(
                f"the workspace is no longer as {task.task_id} left it", "Follow it up: that work is judged."
            )
