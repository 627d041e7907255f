"""Cancelling, retrying and waiving. Each is done by the task's origin, and a cancel by its executor if that is away."""

from covey.errors import InvalidArgument, PermissionDenied, Unavailable, WrongState
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import AttemptRequest, TaskRequest
from covey.words import CancelCause, Outcome
from covey_node.audit.entries import Action, append
from covey_node.delegation.moves import Moves
from covey_node.delegation.placement import Placement
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.transaction import Tx
from covey_node.tasks import kinds, requirements, rows, specs
from covey_node.tasks.arrears import Arrears
from covey_node.tasks.intake import Intake, require_accepted, running_task
from covey_node.tasks.kinds import Trait
from covey_node.tasks.resuming import Resuming
from covey_node.tasks.retrying import Retrying
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import Caller


class Steering:
    def __init__(
        self,
        arrears: Arrears,
        finder: Finder,
        intake: Intake,
        placement: Placement,
        stopping: Stopping,
        resuming: Resuming,
        retrying: Retrying,
        moves: Moves,
    ) -> None:
        self._arrears, self._finder, self._intake, self._placement = arrears, finder, intake, placement
        self._stopping, self._resuming, self._retrying, self._moves = stopping, resuming, retrying, moves

    @operation("CancelTask", forwardable=True)
    async def cancel(self, caller: Caller, request: AttemptRequest) -> Task:
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task):
            request.task_id = found.task_id
            try:
                return await self._finder.ask(caller, found.origin, "CancelTask", request, Task)
            except Unavailable:
                # A user need not wait for the node that has handed their work on, to stop it.
                if found.node == found.origin:
                    raise
                return await self._finder.ask(caller, found.node, "CancelTask", request, Task)

        owed_to = 0

        def cancel(tx: Tx) -> Row:
            nonlocal owed_to
            require_accepted(row := rows.get(tx, found.seq))
            before = self._arrears.last_seq
            _require_known(row, request.attempt)
            if request.attempt in (0, row.task.attempt):
                self._stopping.stop(tx, row, CancelCause.ASKED)
            owed_to = self._arrears.last_seq if self._arrears.last_seq > before else 0
            return row

        row = await self._arrears.written(caller.scope, cancel)
        # Its caller may rely on it that the family has been stopped, and what depended on it has failed.
        if owed_to:
            await self._arrears.paid(caller.scope, owed_to)
        return self._finder.shown(row)

    @operation("RetryTask", forwardable=True)
    async def retry(self, caller: Caller, request: AttemptRequest) -> Task:
        if not request.attempt:
            raise InvalidArgument("a retry must name the attempt that it replaces")
        specs.check_timeout(request.timeout_s)
        if (is_move := request.on or request.abandon) and not caller.in_person:
            raise PermissionDenied("only the user may move or abandon work, never a worker", "Ask the user.")
        found = await self._at_origin(caller, request)
        if isinstance(found, str):
            if is_move:
                self._moves.require_able(found, "move a task")
            return await self._finder.ask(caller, found, "RetryTask", request, Task)
        if is_move and not self._as_trusted(caller, found).in_person:
            root = found.task.root_node
            raise PermissionDenied(f"this work was sent at {root}", f"Move it on {root} or {self._finder.node}.")
        if request.on:
            specs.check(request.task_id, TaskSpec(worker=request.on, prompt="-"))
        if is_move and request.attempt == found.task.attempt:
            await self._moves.prepare(caller, found, request.on)

        owed_to = 0

        def retry(tx: Tx) -> Row:
            nonlocal owed_to
            running_task(tx, caller)
            before = self._arrears.last_seq
            row = rows.get(tx, found.seq)
            _require_known(row, request.attempt)
            if request.attempt == row.task.attempt:
                self._retry(tx, caller, row, request)
            owed_to = self._arrears.last_seq if self._arrears.last_seq > before else 0
            return row

        row = await self._arrears.written(caller.scope, retry)
        # A wait that follows must not find a dependent still failed.
        if owed_to:
            await self._arrears.paid(caller.scope, owed_to)
        return self._finder.shown(row)

    def _retry(self, tx: Tx, caller: Caller, row: Row, request: AttemptRequest) -> None:
        is_move = bool(request.on or (request.abandon and not row.ended))
        _require_retryable(row, may_be_open=is_move)
        self._arrears.require_paid(tx, row)
        if is_move and self._moves.move(tx, caller, row, request):
            return
        requirements.require_may_redo(self._as_trusted(caller, row), row)
        self._placement.place_again(caller, row)
        if request.timeout_s:
            self._retrying.set_time_limit(tx, row, request.timeout_s)
        self._intake.retry(tx, row, request.attempt + 1, grant=caller.grant)

    @operation("WaiveTask", forwardable=True)
    async def waive(self, caller: Caller, request: TaskRequest) -> Task:
        if not caller.in_person:
            raise PermissionDenied("only the user may waive required work, never a worker", "Ask the user.")
        found = await self._at_origin(caller, request)
        if isinstance(found, str):
            return await self._finder.ask(caller, found, "WaiveTask", request, Task)
        if not self._as_trusted(caller, found).in_person:
            root = found.task.root_node
            raise PermissionDenied(f"this work was sent at {root}", f"Waive it on {root} or {self._finder.node}.")

        def waive(tx: Tx) -> Row:
            row = rows.get(tx, found.seq)
            if request.attempt not in (0, row.task.attempt):
                raise WrongState(f"{row.task.task_id} is at attempt {row.task.attempt}, not {request.attempt}")
            if row.unmet:
                append(tx, row.task.user, Action.REQUIREMENT_WAIVED, row.task.task_id, parent=row.task.parent_id)
            self._resuming.waive(tx, row, row.task.user)
            return row

        return self._finder.shown(await self._arrears.written(caller.scope, waive))

    async def _at_origin(self, caller: Caller, request: AttemptRequest | TaskRequest) -> Row | str:
        """The row, if this node is the task's origin, or else the origin's name. The request gets the full id."""
        found = await self._finder.find(caller, request.task_id)
        request.task_id = (found if isinstance(found, Task) else found.task).task_id
        return found.origin if isinstance(found, Task) else found.sender or found

    @staticmethod
    def _as_trusted(caller: Caller, row: Row) -> Caller:
        """Only the node at which the user sent the work is believed when it says that the user is asking."""
        return caller if caller.forwarded_by in ("", row.task.root_node) else Caller(caller.scope)


def _require_known(row: Row, attempt: int) -> None:
    if attempt > row.task.attempt:
        raise InvalidArgument(f"{row.task.task_id} has no attempt {attempt}; its last is {row.task.attempt}")


def _require_retryable(row: Row, *, may_be_open: bool) -> None:
    task = row.task
    if task.kind in kinds.SIDE_KINDS:
        raise WrongState(f"{task.task_id} is a {task.kind} of another task", "Retry that task.")
    if not kinds.has(task, Trait.RETRYABLE):
        raise WrongState(f"{task.task_id} is a run of a work order", "Start another with `covey order start`.")
    if not (row.ended or may_be_open):
        raise WrongState(
            f"{task.task_id} is {task.state}, and only an ended task can be retried",
            "Wait, or cancel it. If its node is unreachable, move it with --on.",
        )
    if task.outcome == Outcome.COMPLETED:
        raise WrongState(f"{task.task_id} has completed", "To do the work again, send it under a new id.")
