"""Accepting tasks and retries: from a caller, at the origin, and from a peer, at the executor."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from covey import endings
from covey.errors import DependencyCycle, LimitExceeded, QueueFull, TaskIdConflict, WrongState
from covey.v1.coding_pb2 import Base
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task, TaskSpec, TraceContext
from covey.words import RequirementState, State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import (
    contexts,
    conversations,
    dependencies,
    kin,
    kinds,
    provisional,
    requirements,
    rows,
    specs,
    starts,
)
from covey_node.tasks.arrears import NotYet
from covey_node.tasks.dependencies import Need, Upstream
from covey_node.tasks.kinds import Kind, Trait
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.places import NOWHERE, Place, session_at
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.repositories import is_same_start
from covey_node.tasks.rows import Hold, Row
from covey_node.tasks.settings import DelegationSettings, TaskSettings
from covey_node.tasks.stages import Stages
from covey_node.users.callers import Caller, user_name

_MAX_TRACE_BYTES = 1024

# Chooses where a task runs, or refuses it. It is given the task that a follow-up continues.
Placer = Callable[[Tx, Caller, TaskSpec, Row | None], Place]


def conflict(task_id: str) -> TaskIdConflict:
    return TaskIdConflict(f"task {task_id} exists with other content, another parent or another origin")


def _require_same_start(tx: Tx, existing: Row, base: Base) -> None:
    """A follow-up works on in the worktree of the task that it follows, wherever it is sent from."""
    first, task = existing.assignment(tx).base, existing.task
    followed = rows.find(tx, existing.scope, task.follows) if task.follows else None
    if (followed and followed.task.worktree.branch) or is_same_start(first, base):
        return
    where = "folder" if first.path == base.path and first.folder != base.folder else "repository"
    raise TaskIdConflict(
        f"task {task.task_id} exists, but was sent from another {where}: {PurePosixPath(first.path, first.folder)}",
        "To do the work here too, use other ids: --id for a task, --prefix for a plan.",
    )


def _repeated(tx: Tx, caller: Caller, existing: Row, fingerprint: bytes, spec: TaskSpec, base: Base | None) -> Row:
    require_accepted(existing)
    if rows.fingerprint_of(tx, existing) != fingerprint or not kin.reaches(tx, caller, existing):
        raise conflict(existing.task.task_id)
    if base and spec.worktree:
        _require_same_start(tx, existing, base)
    return existing


def _holder_of_session(db: Reader, followed: Row) -> Row:
    if successor := conversations.successor_of(db, followed):
        return successor
    if followed.plain or not followed.assignment(db).spec.best_of:
        return followed
    if winner := rows.find(db, followed.scope, endings.winner_of(followed.task)):
        return winner
    raise WrongState(f"{followed.task.task_id} has chosen no candidate", "Wait for it, or follow up a candidate.")


def require_accepted(row: Row) -> None:
    """Until its plan is accepted a task may yet be discarded, so nothing else may build on it."""
    _require_accepted([Upstream.of(row)], "")


def _require_accepted(tasks: Sequence[Upstream], own_plan: str) -> None:
    for task in tasks:
        if task.hold == Hold.PLAN and task.plan_id != own_plan:
            raise NotYet(f"the plan of {task.task_id} is being accepted")


def running_task(tx: Tx, caller: Caller) -> Row | None:
    """The task whose turn is calling."""
    if caller.turn_of is None:
        return None
    row = rows.get(tx, caller.turn_of)
    if row.task.state != State.RUNNING or row.task.cancel_cause:
        raise WrongState(f"the turn of {row.task.task_id} is ending, and can start nothing more", "End the turn.")
    # Work that it started would end in another such turn, and so on without end.
    if not kinds.has(row.task, Trait.MAY_DELEGATE):
        raise WrongState(f"a {row.task.kind} turn can start no work, and wait for none", "End the turn.")
    return row


class Intake:
    def __init__(
        self,
        node: str,
        lifecycle: Lifecycle,
        readiness: Readiness,
        stages: Stages,
        place: Placer,
        peer_key: Callable[[str], str],
        task_settings: Callable[[], TaskSettings],
        delegation_settings: Callable[[], DelegationSettings],
    ) -> None:
        self._node = node
        self._lifecycle = lifecycle
        self._readiness = readiness
        self._stages = stages
        self._place = place
        self._peer_key = peer_key
        self._task_settings = task_settings
        self._delegation_settings = delegation_settings

    def accept(
        self,
        tx: Tx,
        caller: Caller,
        task_id: str,
        spec: TaskSpec,
        *,
        plan_id: str = "",
        kind: str = "",
        session: str = "",
        trace: TraceContext | None = None,
        base: Base | None = None,
        notes: Sequence[str] = (),
        arriving: bool = False,
    ) -> tuple[Row, bool]:
        """Returns the task, and whether it is new. The spec must have passed `specs.check`.

        One of a plan that is `arriving` is only stored. Its plan sees to the room for it, and to its release.
        The worker is told the `notes` on its first turn. `Bases.moved` says how a follow-up moves its checkout.
        """
        parent = running_task(tx, caller)
        fingerprint = specs.fingerprint(spec, parent.task.task_id if parent else "", "", plan_id)
        if existing := rows.find_repeat(tx, caller.scope, task_id):
            return _repeated(tx, caller, existing, fingerprint, spec, base), False
        if not arriving:
            self.require_room(caller.scope)

        followed, context = None, spec.context
        if spec.follows:
            followed = kin.require(tx, caller, spec.follows)
        elif context:
            followed = contexts.begun_with(tx, caller.scope, context, spec.worker)
            followed = followed if followed and kin.reaches(tx, caller, followed) else None
        required, holder = bool(parent and spec.required), None
        if followed:
            holder = _holder_of_session(tx, followed)
            requirements.require_may_redo(caller, followed)
            if heir_of := self._parent_in_need(tx, followed, parent):
                parent, required = heir_of, True
        place = self._place(tx, caller, spec, holder)
        assignment = Assignment(task_id=task_id, worker=place.worker, root_node=caller.forwarded_by or self._node)
        assignment.spec.CopyFrom(spec)
        if followed:
            assignment.follows = followed.task.task_id
        if priority := spec.priority or (parent and parent.task.priority):
            assignment.priority = priority
        if spec.due:
            assignment.due_at = specs.read_time(spec.due, tx.now)
        if parent:
            self._inherit(tx, assignment, parent)
        if caller.grant:
            assignment.grant = caller.grant
        if caller.families:
            assignment.families.extend(caller.families)
            for given in {*spec.after, *spec.after_any} - {task_id}:
                kin.require(tx, caller, given)
        if followed and followed.task.worktree.branch:
            starts.follow(tx, assignment, followed, base)
        elif spec.worktree:
            starts.begin(tx, caller, assignment, base)
        if spec.land and assignment.HasField("base"):
            assignment.base.branch = base.branch if base else ""
        if notes:
            assignment.notes.extend(notes)
        # As W3C asks, a trace context that cannot be right is dropped, and never fails the request.
        if trace and trace.traceparent and trace.ByteSize() <= _MAX_TRACE_BYTES:
            assignment.trace.CopyFrom(trace)
        row = self._draft(caller.scope, assignment, place, holder, origin=self._node)
        if holder:
            assignment.follows = holder.task.task_id
            assignment.earlier_roles.extend(() if holder.sender else holder.assignment(tx).earlier_roles)
        if plan_id:
            row.task.plan_id = plan_id
        if kind or session:
            row.task.kind, row.task.session, row.plain = kind or row.task.kind, session or row.task.session, False
        row.via_peer = caller.via_peer or bool(parent and parent.via_peer)
        row.parent = parent.seq if parent else None
        if required and parent:
            row.task.requirement.state = RequirementState.PENDING
        needs = self._needs(tx, row, assignment) if spec.after or spec.after_any or spec.base else []
        if followed:
            needs.append((Need.FOLLOWS, Upstream.of(followed)))
        if needs or parent:
            _require_accepted([upstream for _, upstream in needs], plan_id)
            row.hold, row.plain = Hold.DEPENDENCIES, False
        if arriving:
            row.hold, row.task.reason = Hold.PLAN, "its plan is being accepted"

        self._lifecycle.accept(tx, row, assignment, fingerprint)
        if context:
            contexts.add(tx, row)
        if needs:
            dependencies.add(tx, row, needs)
        if not arriving:
            self._readiness.advance(tx, row)
        return row, True

    def vet(
        self,
        tx: Tx,
        caller: Caller,
        task_id: str,
        spec: TaskSpec,
        plan_id: str,
        base: Base | None,
        outside_needs: Sequence[str],
    ) -> Row | None:
        """Writes nothing, and refuses most of what `accept` would. Returns the task if it exists."""
        parent = running_task(tx, caller)
        if existing := rows.find_repeat(tx, caller.scope, task_id):
            fingerprint = specs.fingerprint(spec, parent.task.task_id if parent else "", "", plan_id)
            return _repeated(tx, caller, existing, fingerprint, spec, base)
        if not (spec.follows or spec.context):
            self._place(tx, caller, spec, None)
        dependencies.look_up(tx, caller.scope, outside_needs)
        return None

    def take_on(
        self,
        tx: Tx,
        scope: str,
        sender: str,
        assignment: Assignment,
        place: Place,
        followed: Row | None,
        *,
        notice: str,
        pulled: bool,
    ) -> Row:
        """Stores a peer's task. Its origin has already seen to its dependencies."""
        self.require_room(scope)
        self._require_depth(assignment)
        assignment.root_node = assignment.root_node or sender
        if followed and (followed.hold == Hold.PLAN or followed.executor or followed.task.worker != place.worker):
            followed = None
        row = self._draft(scope, assignment, place, followed, origin=sender)
        row.sender, row.peer_key, row.via_peer, row.pulled = sender, self._peer_key(sender), True, pulled
        if notice:
            row.task.notices.append(notice)
        if assignment.follows and not (followed or place.persistent):
            row.task.notices.append(f"{self._node} has no session of {assignment.follows}, so a new one was started")
        self._lifecycle.accept(tx, row, assignment, peer_fingerprint(sender, assignment))
        if not row.plain and assignment.HasField("wish"):
            provisional.add(tx, row)
        if followed:
            dependencies.add(tx, row, [(Need.FOLLOWS, Upstream.of(followed))])
        self._readiness.advance(tx, row)
        return row

    def start_for(self, tx: Tx, served: Row, assignment: Assignment, place: Place, title: str) -> Row:
        """Stores a task of one of `SIDE_KINDS`. It needs no room, since the one that it serves could never end."""
        if rows.find_repeat(tx, served.scope, assignment.task_id):
            raise conflict(assignment.task_id)
        own = served.assignment(tx)
        assignment.worker, assignment.root_node, assignment.grant = place.worker, own.root_node, own.grant
        assignment.families.extend(own.families)
        assignment.priority = own.priority
        if own.HasField("trace"):
            assignment.trace.CopyFrom(own.trace)
        row = self._draft(served.scope, assignment, place, None, origin=self._node)
        row.via_peer, row.task.title = served.via_peer, title or row.task.title
        self._lifecycle.accept(tx, row, assignment, specs.fingerprint(assignment.spec, served.task.task_id, self._node))
        self._readiness.advance(tx, row)
        return row

    def retry(self, tx: Tx, row: Row, attempt: int, *, recheck: bool = False, grant: str = "") -> None:
        """Starts the given attempt of an ended task, in its old place if it may have started there.

        A recheck keeps the answer, and has no turn.
        """
        if row.sender or row.task.kind not in kinds.SIDE_KINDS:
            self.require_room(row.scope)
        if not recheck and (successor := conversations.successor_of(tx, row)):
            there = f"{successor.task.worker}@{successor.task.node}"
            raise WrongState(
                f"the work of {row.task.task_id} has moved to {there}, with {successor.task.task_id}",
                f"Retry it there: covey task retry {shlex.quote(row.task.task_id)} --on {there}",
            )
        is_placed_anew = not recheck and provisional.may_be_placed_anew(tx, row)
        if row.executor and row.peer_key != (peer_key := self._peer_key(row.executor)):
            # Its user asks for whichever node has that name now.
            row.peer_key = peer_key
            tx.run("UPDATE tasks SET peer_key = ? WHERE seq = ?", peer_key, row.seq)
        assignment = row.assignment(tx)
        if not is_placed_anew and assignment.HasField("wish"):
            assignment.ClearField("wish")
            row.store_assignment(tx, assignment)
        if grant:
            assignment.grant = grant
            row.store_assignment(tx, assignment)
        if not row.sender and (recheck or assignment.recheck):
            assignment.recheck = recheck or row.task.state in (State.INTERRUPTED, State.CANCELLED)
            row.store_assignment(tx, assignment)
        if self._stages.repeat_alone(tx, row, attempt):
            return
        if assignment.recheck and not row.executor:
            raise WrongState(f"{row.task.task_id} has left no answer to judge", "Follow it up.")
        hold = Hold.NONE if row.sender or assignment.recheck else Hold.DEPENDENCIES
        self._lifecycle.begin_attempt(tx, row, Event.RETRY, attempt, hold)
        if is_placed_anew:
            assignment.origin_profile = ""
            self._lifecycle.vacate(tx, row)
            self._lifecycle.place(tx, row, Place.waiting_for(assignment.wish))
        self._readiness.advance(tx, row)

    def move(self, tx: Tx, row: Row, attempt: int, place: Place) -> None:
        """`retry` at another place. One that comes along with the task that it follows shares the new session."""
        self.require_room(row.scope)
        followed = rows.find(tx, row.scope, row.task.follows) if row.task.follows else None
        is_ahead = followed and not followed.ended and (followed.executor, followed.task.worker) == place[:2]
        self._lifecycle.begin_elsewhere(tx, row, attempt, place, followed.task.session if followed and is_ahead else "")
        self._readiness.advance(tx, row)

    def _draft(self, scope: str, assignment: Assignment, place: Place, followed: Row | None, *, origin: str) -> Row:
        spec, ancestors = assignment.spec, assignment.ancestors
        task = Task(
            task_id=assignment.task_id,
            user=user_name(scope, self._node),
            worker=place.worker,
            node=place.executor or self._node,
            origin=origin,
            title=specs.title(spec.title or spec.prompt),
            kind=Kind.MESSAGE if spec.message else Kind.DELEGATION if ancestors else Kind.DISPATCH,
            attempt=assignment.attempt or 1,
            root_node=assignment.root_node,
        )
        # Most tasks have none of these, and each field that is set takes time.
        if spec.type or spec.context or assignment.due_at or assignment.priority:
            task.type, task.context, task.due_at = spec.type, spec.context, assignment.due_at
            task.priority = assignment.priority
        if related := ancestors or assignment.follows:
            task.parent_id, task.depth = ancestors[-1] if ancestors else "", len(ancestors)
            task.follows = assignment.follows
        plain = not (related or spec.message or spec.worktree or place.wish or assignment.HasField("base"))
        if not plain and assignment.kind in kinds.SIDE_KINDS:
            task.kind, place = assignment.kind, place._replace(persistent=False)
        if place.executor == NOWHERE and place.wish:
            task.node = ""
            assignment.wish.CopyFrom(place.wish)
            return Row(task, scope, hold=Hold.DEPENDENCIES, peer_key=NOWHERE, _assignment=assignment)
        if not place.executor:
            task.session = followed.task.session if followed else session_at(place, is_message=spec.message)
            plain = plain and not place.persistent
        peer_key = place.executor and self._peer_key(place.executor)
        return Row(task, scope, executor=place.executor, plain=plain, peer_key=peer_key, _assignment=assignment)

    def _parent_in_need(self, tx: Tx, followed: Row, sender: Row | None) -> Row | None:
        """A follow-up of unmet work is required by the same parent, also when the user sends it."""
        if followed.parent is None or not (followed.ended and followed.unmet):
            return None
        parent = rows.get(tx, followed.parent)
        return parent if not parent.ended and sender in (None, parent) else None

    def _inherit(self, tx: Tx, assignment: Assignment, parent: Row) -> None:
        inherited = parent.assignment(tx)
        assignment.ancestors.extend([*inherited.ancestors, parent.task.task_id])
        assignment.root_node, assignment.grant = inherited.root_node, inherited.grant
        if inherited.HasField("trace"):
            assignment.trace.CopyFrom(inherited.trace)
        self._require_depth(assignment)

    def _needs(self, tx: Tx, row: Row, assignment: Assignment) -> list[tuple[Need, Upstream]]:
        needs: dict[int, tuple[Need, Upstream]] = {}
        ancestors = set(assignment.ancestors)
        # Its user may ask for the work of a task however that ends.
        base = {assignment.base_task} - {"", *assignment.spec.after_any}
        for need, given, resolved in (
            (Need.AFTER, [*base, *assignment.spec.after], row.task.after),
            (Need.AFTER_ANY, list(assignment.spec.after_any), row.task.after_any),
        ):
            if assignment.task_id in given:
                raise DependencyCycle(f"{assignment.task_id} cannot depend on itself")
            for upstream in dependencies.look_up(tx, row.scope, given):
                if upstream.task_id in ancestors:
                    raise DependencyCycle(f"{assignment.task_id} cannot depend on its ancestor {upstream.task_id}")
                needs.setdefault(upstream.seq, (need, upstream))
            resolved.extend([upstream.task_id for its_need, upstream in needs.values() if its_need is need])
        return list(needs.values())

    def require_room(self, scope: str, more: int = 1) -> None:
        if self._lifecycle.open_counts[scope] + more > (limit := self._task_settings().max_open):
            has = "has" if more == 1 else "would have more than"
            raise QueueFull(
                f"this user {has} {limit:,} open tasks on {self._node}, the limit (tasks.max_open)",
                limit="tasks.max_open",
                retry_after_s=5,
            )

    def _require_depth(self, assignment: Assignment) -> None:
        if len(assignment.ancestors) > (limit := self._delegation_settings().max_depth):
            raise LimitExceeded(
                f"delegation on {self._node} may go {limit} deep (delegation.max_depth)",
                "Do this part yourself.",
                limit="delegation.max_depth",
            )


def peer_fingerprint(sender: str, assignment: Assignment) -> bytes:
    return specs.fingerprint(assignment.spec, assignment.ancestors[-1] if assignment.ancestors else "", sender)
