"""The executor's side of a peer's task: taking it on, and telling its origin how it stands."""

from collections.abc import Iterable
from functools import partial

from covey.errors import InvalidArgument, NotFound, PermissionDenied, UnknownWorker, WrongState
from covey.v1.mesh_pb2 import Assignment, CancelRequest, Envelope, Inquiry, Rejection, ReportPiece, TaskKey, TaskUpdate
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import Task
from covey.words import CancelCause, State
from covey_node.delegation.lingering import Lingering
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.vouching import Standing, Vouching
from covey_node.delegation.workers import LocalWorkers
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import attempts, kin, reports, rows, specs
from covey_node.tasks.intake import Intake, conflict, peer_fingerprint
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import claimed_name, require_use, user_name
from covey_node.users.holders import UNKNOWN
from covey_node.users.roster import Directory

_CAUSES_OF_PEERS = (CancelCause.ASKED, CancelCause.PARENT_STOPPED, CancelCause.DROPPED, CancelCause.REMOVED)
FOR_NOBODY = "it runs for nobody on"
_MAX_USER_CHARS = 4000
_MOST_FAMILIES = 64
_FLEETING = frozenset({State.QUEUED, State.RUNNING})


def answer_lost(node: str, task_id: str) -> WrongState:
    """For a recheck of a task that was pruned here, or that a restore has lost."""
    return WrongState(f"{node} no longer has the answer of {task_id}", "Retry it, or send it under a new id.")


class Executor:
    def __init__(
        self,
        node: str,
        store: Store,
        intake: Intake,
        stopping: Stopping,
        task_reports: reports.Reports,
        outbox: Outbox,
        vouching: Vouching,
        directory: Directory,
        workers: LocalWorkers,
    ) -> None:
        self._node, self._intake, self._stopping, self._outbox = node, intake, stopping, outbox
        self._vouching, self._holders, self._workers = vouching, directory.holders, workers
        self._changed: dict[int, None] = {}
        self._lingering = Lingering(store, self._tell_with_this_commit)
        task_reports.on_piece.append(self._send_piece)

    def key(self, row: Row) -> TaskKey:
        user, user_id = claimed_name(row.scope, self._node), self._holders.id_of(row.scope)
        return TaskKey(task_id=row.task.task_id, acting_user=user, acting_user_id=user_id)

    def find(self, db: Reader, peer: str, key: TaskKey) -> Row | None:
        return self._sent_by(peer, self._namesakes(db, peer, key))

    def require(self, db: Reader, peer: str, key: TaskKey) -> Row:
        if row := self.find(db, peer, key):
            return row
        raise rows.no_such_task(key.task_id)

    def take(
        self, tx: Tx, peer: str, assignment: Assignment, *, pulled: bool = False, objection: str | None = None
    ) -> Row | Standing:
        """One that rests on a grant is taken only with the `objection` that `Vouching.confirm` has returned.

        Without that, nothing is stored, and the standing that is to be confirmed is returned.
        """
        specs.check(assignment.task_id, assignment.spec)
        if pulled:
            assignment.ClearField("wish")  # Nothing can be handed back to one that is sent nothing.
        if assignment.timeout_s:
            specs.check_timeout(assignment.timeout_s)
        if len(assignment.acting_user) > _MAX_USER_CHARS:
            raise InvalidArgument("acting_user is too long to be a name")
        namesakes = self._namesakes(tx, peer, assignment)
        if (known := self._sent_by(peer, namesakes) if namesakes else None) and self._is_repeat(tx, known, assignment):
            return known
        standing = self._vouching.decide(peer, assignment)
        if standing.hops and objection is None:
            return standing
        if standing.hops and objection:
            standing = self._vouching.refuse(peer, assignment, objection)
        scope, why_nobody, _ = standing
        if known and (known.scope == scope or why_nobody):
            return self._retry(tx, known, assignment, standing)
        if assignment.recheck:
            raise answer_lost(self._node, assignment.task_id)
        if any(row.scope == scope for row in namesakes):
            raise conflict(assignment.task_id)
        place = self._place_of(assignment, standing)
        notice = why_nobody and f"{FOR_NOBODY} {self._node}: {why_nobody}"
        followed = rows.find(tx, scope, assignment.follows) if assignment.follows else None
        if standing.hops or assignment.families:
            followed = self._confine(tx, peer, assignment, standing, followed)
        return self._intake.take_on(tx, scope, peer, assignment, place, followed, notice=notice, pulled=pulled)

    def _place_of(self, assignment: Assignment, standing: Standing) -> Place:
        name = assignment.worker or assignment.spec.worker.removesuffix(f"@{self._node}")
        if not (worker := self._workers.get(name)):
            raise UnknownWorker(f"{self._node} has no worker {name!r}")
        self._require_use(worker, standing)
        return Place("", name, worker.persistent, assignment.wish if assignment.HasField("wish") else None)

    def _confine(self, db: Reader, peer: str, sent: Assignment, standing: Standing, followed: Row | None) -> Row | None:
        """Its turns reach what its sender does, and its own session's families. Returns the task that it may follow."""
        families = standing.families or tuple(sent.families[:_MOST_FAMILIES])
        if followed and not (self._is_from(followed, peer) or kin.is_in(db, followed, families)):
            followed = None
        own = [kin.family_of(peer, self._node, sent.task_id)]
        if followed and self._is_from(followed, peer):
            own.append(kin.family_of(peer, self._node, followed.task.task_id))
            own += [each for each in followed.assignment(db).families if each.startswith(f"{peer}\t{self._node}\t")]
        sent.families[:] = list(dict.fromkeys([*families, *own]))[:_MOST_FAMILIES]
        return followed

    def _require_use(self, worker: Worker, standing: Standing) -> None:
        try:
            require_use(worker, user_name(standing.scope, self._node), via_peer=True)
        except PermissionDenied as error:
            if not standing.objection:
                raise
            # All in the message, since a task that a peer refuses keeps no remedy.
            raise PermissionDenied(f"{standing.objection}. As it is, {error.message}", error.remedy) from None

    def cancel(self, tx: Tx, peer: str, request: CancelRequest) -> Row:
        row = self._attempt(tx, peer, request)
        if request.attempt in (0, row.task.attempt):
            cause = CancelCause(request.cause) if request.cause in _CAUSES_OF_PEERS else CancelCause.ASKED
            self._stopping.stop(tx, row, cause)
        return row

    def send_updates(self, tx: Tx) -> None:
        """Before each commit: one update for each task, however often it changed in the group."""
        while self._changed:
            changed, self._changed = self._changed, {}
            try:
                tx.attempt(partial(self._send_changes, changed))
            except Exception as error:
                if culprits.must_pass(tx, error):
                    raise
                self._send_one_by_one(changed, tx)

    def _send_changes(self, changed: Iterable[int], tx: Tx) -> None:
        for seq in changed:
            self._send_change(seq, tx)

    def _send_one_by_one(self, changed: Iterable[int], tx: Tx) -> None:
        for seq in changed:
            if not culprits.for_task(tx, seq, partial(self._send_change, seq)) and seq not in self._changed:
                culprits.as_step(tx, partial(self._send_loss, seq))

    def _send_change(self, seq: int, tx: Tx) -> Row:
        self.send_update(tx, row := rows.get(tx, seq))
        return row

    def _send_loss(self, seq: int, tx: Tx) -> None:
        """Not even its ending can be told, and its origin must not wait for that."""
        row = rows.get(tx, seq)
        self._send(tx, row, Envelope(rejection=Rejection(key=self.key(row), attempt=row.task.attempt, lost=True)))

    def send_update(self, tx: Tx, row: Row) -> None:
        if self._holders.is_member(row.peer_key):
            # Filled in place, since a message that is given to a constructor is encoded and decoded again.
            update = (envelope := Envelope()).update
            update.task.CopyFrom(row.task)
            key = update.key
            key.task_id, key.acting_user = row.task.task_id, claimed_name(row.scope, self._node)
            key.acting_user_id = self._holders.id_of(row.scope)
            if not row.plain and row.task.state == State.CHECKING:
                update.recheck = row.assignment(tx).recheck
            self._outbox.put_update(tx, row.sender, envelope, row.seq)

    def _namesakes(self, db: Reader, peer: str, key: TaskKey | Assignment) -> list[Row]:
        """Whether the name was accepted was decided when the attempt came, so both scopes are looked in."""
        user, user_id = key.acting_user, key.acting_user_id
        scopes = (self._holders.nobody_scope(peer, user, user_id), self._holders.scope_of(user, user_id))
        found = rows.find_repeats(db, scopes, key.task_id)
        if not (found or user_id) and (unheld := self._holders.nobody_scope(peer, user, UNKNOWN)) != scopes[0]:
            # It may have come before anyone held the name.
            return list(filter(None, [rows.find_repeat(db, unheld, key.task_id)]))
        return found

    def _sent_by(self, peer: str, namesakes: list[Row]) -> Row | None:
        """There are two if a task for nobody was accepted as the user's when it was retried."""
        return max(
            (row for row in namesakes if self._is_from(row, peer)), key=lambda row: row.task.attempt, default=None
        )

    def _is_from(self, row: Row, peer: str) -> bool:
        return row.sender == peer and row.peer_key == self._holders.peer(peer)

    def _attempt(self, db: Reader, peer: str, named: CancelRequest | Inquiry) -> Row:
        row = self.require(db, peer, named.key)
        if named.attempt > row.task.attempt:
            raise NotFound(f"attempt {named.attempt} of {row.task.task_id} is not known here")
        return row

    def _is_repeat(self, tx: Tx, row: Row, assignment: Assignment) -> bool:
        """If not, it is a retry."""
        if rows.fingerprint_of(tx, row) != peer_fingerprint(row.sender, assignment):
            raise conflict(assignment.task_id)
        if assignment.attempt > row.task.attempt:
            if not row.ended:
                raise WrongState(
                    f"attempt {row.task.attempt} of {row.task.task_id} is still {row.task.state} on {self._node}",
                    "Retry when it has ended.",
                )
            return False
        if not row.pulled:
            self.tell_again(tx, row, assignment.attempt)
        return True

    def _retry(self, tx: Tx, row: Row, assignment: Assignment, standing: Standing) -> Row:
        if standing.scope != row.scope:
            # It cannot go on as nobody's, since its session is the user's.
            raise PermissionDenied(f"a retry is decided anew, and {standing.objection}")
        # A restored origin may not know that it has run here, and have placed it anew.
        is_elsewhere = assignment.HasField("wish") and assignment.worker != row.task.worker
        place = self._place_of(assignment, standing) if is_elsewhere or assignment.moved_in > row.task.attempt else None
        if not place and standing.objection and (worker := self._workers.get(row.task.worker)):
            self._require_use(worker, standing)
        if standing.hops or assignment.families:
            self._confine(tx, row.sender, assignment, standing, row)
        assignment.root_node = assignment.root_node or row.sender
        row.store_assignment(tx, assignment)
        if place:
            self._intake.move(tx, row, assignment.attempt, place)
        else:
            self._intake.retry(tx, row, assignment.attempt)
        return row

    def inquire(self, tx: Tx, peer: str, inquiry: Inquiry) -> None:
        self.tell_again(tx, self._attempt(tx, peer, inquiry), inquiry.attempt)

    def tell_again(self, tx: Tx, row: Row, since_attempt: int) -> None:
        """For an origin that has forgotten what it was told."""
        for earlier in attempts.since(tx, row, since_attempt):
            for start, text in reports.pieces(tx, row, earlier.attempt):
                self._send(tx, row, Envelope(piece=self._piece(row, earlier, start, text)))
            self._send(tx, row, Envelope(earlier_attempt=TaskUpdate(key=self.key(row), task=earlier)))
        self.send_report(tx, row)
        if not row.pulled:
            self._tell_with_this_commit(tx, row.seq)

    def send_report(self, tx: Tx, row: Row) -> None:
        """All past its first page. An origin that keeps no attempts drops that when another attempt begins."""
        for start, text in reports.pieces(tx, row) if row.sender else ():
            self._send_piece(tx, row, start, text)

    def saved(self, tx: Tx, row: Row) -> None:
        if not row.sender or row.pulled:
            return
        if row.plain and row.stored[0] in _FLEETING and not row.task.reason:
            self._lingering.add(row.seq)
        else:
            self._tell_with_this_commit(tx, row.seq)

    def _tell_with_this_commit(self, tx: Tx, seq: int) -> None:
        if seq not in self._changed:
            self._changed[seq] = None
            tx.on_rollback(partial(self._changed.pop, seq, None))

    def vacated(self, tx: Tx, row: Row) -> None:
        if row.seq in self._changed:
            del self._changed[row.seq]
            tx.on_rollback(partial(self._changed.setdefault, row.seq))

    def _send_piece(self, tx: Tx, row: Row, start: int, text: str) -> None:
        if row.sender:
            self._send(tx, row, Envelope(piece=self._piece(row, row.task, start, text)))

    def _piece(self, row: Row, of: Task, start: int, text: str) -> ReportPiece:
        # An origin that keeps no attempts would put any piece that has an attempt into its one report.
        attempt = of.attempt if of.attempt == row.task.attempt else 0
        return ReportPiece(key=self.key(row), attempt=attempt, report_of=reports.began_in(of), offset=start, text=text)

    def _send(self, tx: Tx, row: Row, envelope: Envelope) -> None:
        if row.sender and not row.pulled:
            self._outbox.put_about(tx, row, envelope)
