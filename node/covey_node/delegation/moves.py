"""At the origin: begins a task's next attempt at another place, because its user has asked for that."""

import asyncio
import shlex
from collections.abc import Callable, Sequence

from covey.errors import UnknownWorker, WrongState
from covey.v1.mesh_pb2 import CancelRequest, Envelope
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import Attention, Task, TaskSpec
from covey.v1.task_service_pb2 import AttemptRequest
from covey.words import UNREACHABLE, CancelCause, State
from covey_node.audit.entries import Action, append
from covey_node.delegation import abandoned
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.placement import Placement
from covey_node.delegation.revoking import Revoking
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.links import Links
from covey_node.membership.versions import Versions
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import conversations, kinds, predecessors, provisional, rows
from covey_node.tasks.hooks import Hooks
from covey_node.tasks.intake import Intake, require_accepted
from covey_node.tasks.kinds import Trait
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller, may_use, user_name

_SILENT_AFTER_S = 5


def is_movable(task: Task) -> bool:
    return kinds.has(task, Trait.ASKED_FOR) and kinds.has(task, Trait.RETRYABLE)


def attention(task: Task, awaited: str = "") -> Attention:
    """For an open task whose executor is unreachable, or that lacks whatever else is `awaited`."""
    return Attention(
        kind=UNREACHABLE,
        task_id=task.task_id,
        text=f"{task.task_id} waits for " + (awaited or f"{task.node}, which is unreachable"),
        action=f"wait, or covey task retry {shlex.quote(task.task_id)} --on WORKER",
    )


class Moves:
    def __init__(
        self,
        node: str,
        store: Store,
        lifecycle: Lifecycle,
        intake: Intake,
        placement: Placement,
        workers: MeshWorkers,
        links: Links,
        versions: Versions,
        outbox: Outbox,
        origin: Origin,
        revoking: Revoking,
    ) -> None:
        self._node, self._lifecycle, self._intake, self._placement = node, lifecycle, intake, placement
        self._store = store
        self._workers, self._versions, self._outbox, self._origin = workers, versions, outbox, origin
        self._links, self._revoking, self._abandoned = links, revoking, origin.abandoned
        # Each sees to what must go along with the tasks of one conversation, or refuses the place.
        self.leaving = Hooks[Callable[[Tx, Sequence[Row], Place], None]]()

    async def prepare(self, caller: Caller, row: Row, on: str) -> None:
        """Finds out what `on` may name, and whether the executor and the nodes to choose from are really there."""
        await self._placement.prepare(caller, filter(None, [on]))
        nodes = {worker.node for worker in self._matches(_asked(self._store.reader, row, on))}
        asked = sorted({*(nodes if len(nodes) > 1 else ()), *(() if row.ended else [row.executor])})
        await asyncio.gather(*(self._links.close_if_silent(node, _SILENT_AFTER_S) for node in asked))

    def move(self, tx: Tx, caller: Caller, row: Row, request: AttemptRequest) -> bool:
        """False if the task has ended at the place that is asked for, so that a plain retry is all it takes."""
        if not (place := self._choose(tx, caller, row, request.on)):
            return True
        is_there = row.ended and place[:2] == (row.executor, row.task.worker)
        if is_there and not (conversations.successor_of(tx, row) or provisional.may_be_placed_anew(tx, row)):
            return False
        if request.timeout_s:
            self.require_able(place.executor, "change a time limit")
        self._move(tx, caller, row, place, request)
        return True

    def require_able(self, peer: str, to: str) -> None:
        if peer and self._versions.knows_no_grants(peer):
            raise WrongState(f"the Covey on {peer} is too old to {to}", "Upgrade it.")

    def _choose(self, tx: Tx, caller: Caller, row: Row, on: str) -> Place | None:
        """None if the task has just been moved there. With no `on`, it takes a worker that the task was sent to."""
        task, assignment = row.task, row.assignment(tx)
        if assignment.spec.best_of or not is_movable(task):
            what = "has candidates, which are placed as it was sent" if assignment.spec.best_of else f"is a {task.kind}"
            raise WrongState(f"{task.task_id} {what}, and cannot be moved", "Retry it as it is, or send a new task.")
        matches, here = self._matches(asked := _asked(tx, row, on)), f"{task.worker}@{task.node}"
        has_just_moved = not row.ended and assignment.moved_in == task.attempt
        is_met = self._workers.is_reachable(task.node) and any(worker.handle == here for worker in matches)
        if has_just_moved and (is_met or on == here):
            return None
        if not on and not (matches := [worker for worker in matches if self._workers.is_reachable(worker.node)]):
            raise UnknownWorker(
                f"none of the workers that {task.task_id} was sent to can be reached", "Name another with --on."
            )
        if matches:
            asked = TaskSpec(worker=min(matches, key=lambda worker: self._rank(caller, worker, here)).handle)
        return self._placement.place(tx, caller, asked, None)

    def _move(self, tx: Tx, caller: Caller, row: Row, place: Place, request: AttemptRequest) -> None:
        """All in one transaction, so that nothing which waits for these tasks sees an ending."""
        moving = conversations.moving_with(tx, row)
        sent = [each for each in moving if not (each.ended or self._take_back(tx, each))]
        for each in sent:
            self._require_unreachable(row, each)
        for each in moving:
            require_accepted(each)
            self._require_free(tx, each, place, is_sent=each in sent)
        if sent and not request.abandon:
            raise _may_have_acted(sent)
        for listener in self.leaving.all:
            listener(tx, moving, place)
        for each in moving:
            self._end(tx, each, is_sent=each in sent)
            self._leave(tx, each, place)
            assignment = each.assignment(tx)
            assignment.moved_in, assignment.recheck = each.task.attempt + 1, False
            assignment.grant = caller.grant or assignment.grant
            assignment.timeout_s = request.timeout_s * (each is row) or assignment.timeout_s
            each.store_assignment(tx, assignment)
            self._intake.move(tx, each, assignment.moved_in, place)
            self._placement.accepted(tx, each)
        conversations.note_move(tx, moving)

    def _matches(self, asked: TaskSpec) -> list[Worker]:
        return self._placement.matches(asked.worker, asked.labels) if asked.worker or asked.labels else []

    def _rank(self, caller: Caller, worker: Worker, here: str) -> tuple[float, ...]:
        user, via_peer = user_name(caller.scope, self._node), caller.via_peer or worker.node != self._node
        sent = self._lifecycle.open_counts.get(("" if worker.node == self._node else worker.node, worker.name), 0)
        return (
            not may_use(worker, user, via_peer=via_peer),
            not self._workers.is_reachable(worker.node),
            worker.draining,
            worker.paused,
            worker.handle == here,
            max(sent, self._workers.reported_tasks(worker)) / max(worker.concurrency, 1),
        )

    def _take_back(self, tx: Tx, row: Row) -> bool:
        """Succeeds if no worker can have begun this attempt."""
        if row.task.state != State.QUEUED or row.task.turns:
            return False
        return bool(row.hold or not row.executor or self._outbox.withdraw_assignment(tx, row.peer_key, row.seq))

    def _require_unreachable(self, named: Row, row: Row) -> None:
        if self._workers.is_reachable(row.executor or self._node):
            task, tie = row.task, f", which shares the session of {named.task.task_id}," * (row is not named)
            raise WrongState(
                f"{task.task_id}{tie} is {task.state} on {task.node}, which is reachable",
                f"Cancel it first: covey task cancel {shlex.quote(task.task_id)} --wait",
            )

    def _require_free(self, db: Reader, row: Row, place: Place, *, is_sent: bool) -> None:
        task, peer = row.task, place.executor
        if peer and (self._abandoned.may_run_on(db, row, peer) or (is_sent and peer == row.executor)):
            raise WrongState(
                f"{peer} has not said that it has stopped its attempt of {task.task_id}",
                "Name a worker on another node, or wait until it is back.",
            )
        if task.open_descendants and peer and not row.executor:
            raise WrongState(
                f"not all that {task.task_id} began has ended",
                f"Cancel it first, which stops that: covey task cancel {shlex.quote(task.task_id)}",
            )
        if peer == row.executor or db.one("SELECT 1 FROM attempts WHERE task = ? AND executor = ?", row.seq, peer):
            self.require_able(peer, f"begin {task.task_id} afresh")

    def _end(self, tx: Tx, row: Row, *, is_sent: bool) -> None:
        task = row.task
        if is_sent:
            self._abandoned.add(tx, row)
            append(tx, task.user, Action.ATTEMPT_ABANDONED, task.task_id, attempt=str(task.attempt), node=task.node)
            reason = f"its user abandoned it while {task.node} was unreachable, and it may have acted"
            self._lifecycle.give_way(tx, row, Event.INTERRUPT, abandoned.CODE, reason)
        elif not row.ended:
            self._lifecycle.give_way(tx, row, Event.SKIP, "moved", "its user moved it before it had begun")

    def _leave(self, tx: Tx, row: Row, place: Place) -> None:
        """Children belong to the node that they were sent from, and cannot go along to another."""
        task, is_other_node = row.task, place.executor != row.executor
        predecessors.tell(tx, row, with_children=not is_other_node)
        if row.executor and is_other_node:
            self._revoking.revoke(tx, row.scope, row.executor, task.task_id, task.attempt)
            if task.children:
                # Whichever attempt is the last that it knows.
                cancel = CancelRequest(key=self._origin.key(row), cause=CancelCause.ASKED)
                self._outbox.put_about(tx, row, Envelope(cancel=cancel))
        elif is_other_node:
            rows.disown_children(tx, row)


def _asked(db: Reader, row: Row, on: str) -> TaskSpec:
    sent = row.assignment(db).spec
    return TaskSpec(worker=on or sent.worker, labels=sent.labels)


def _may_have_acted(sent: Sequence[Row]) -> WrongState:
    task, ids = sent[0].task, ", ".join(row.task.task_id for row in sent)
    return WrongState(
        f"{task.node} is unreachable, and may have acted on {ids} or still be at work: another attempt may do it twice",
        "To go on all the same, add --abandon. The old attempt is stopped when that node returns, and does not count.",
        may_abandon=task.node,
    )
