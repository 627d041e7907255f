"""The origin's side of a task that runs on a peer: sending it, and believing what the executor says."""

from collections.abc import Callable, Iterable

from covey.v1.mesh_pb2 import CancelRequest, Envelope, TaskKey
from covey.v1.task_pb2 import Attention, Task
from covey.words import CancelCause, State
from covey_node.delegation.abandoned import Abandoned
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.receiving import Receiver
from covey_node.delegation.vouching import Vouching
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import attempts, reports, rows
from covey_node.tasks.hooks import Hooks
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import Row
from covey_node.tasks.stages import Stages
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import acting_user
from covey_node.users.holders import UNKNOWN
from covey_node.users.roster import Directory

_STATES = frozenset(State)
_MAX_REASON_CHARS = 400
# In place of a profile's name, so that an older executor too holds the task for its review.
REVIEW_ONLY = "(review)"


class Origin:
    def __init__(
        self,
        node: str,
        lifecycle: Lifecycle,
        stages: Stages,
        stopping: Stopping,
        outbox: Outbox,
        receiver: Receiver,
        vouching: Vouching,
        directory: Directory,
        abandoned: Abandoned,
    ) -> None:
        self._node, self._lifecycle, self._stages, self._stopping = node, lifecycle, stages, stopping
        self._outbox, self._vouching, self._holders = outbox, vouching, directory.holders
        self.abandoned = abandoned
        # Each may correct what an executor says of a task.
        self.vetting = Hooks[Callable[[Tx, Row, Task], None]]()
        receiver.handlers.update(
            update=self._update,
            earlier_attempt=self._earlier_attempt,
            piece=self._piece,
            rejection=self._rejection,
            delay=self._delay,
        )

    def key(self, row: Row) -> TaskKey:
        user, user_id = acting_user(row.scope, self._node), self._holders.id_of(row.scope)
        return TaskKey(task_id=row.task.task_id, acting_user=user, acting_user_id=user_id)

    def row_of(self, db: Reader, peer: str, key: TaskKey) -> Row | None:
        """A peer is heard only about tasks that were placed on it."""
        row = self._placed_on(db, peer, self._holders.scope_of(key.acting_user, key.acting_user_id), key.task_id)
        if row or key.acting_user_id not in ("", UNKNOWN):
            return row
        # A released executor gives no id when it tells how a removed user's task has ended.
        scopes = self._holders.all_scopes_of(db, key.acting_user)
        return next(filter(None, (self._placed_on(db, peer, scope, key.task_id) for scope in scopes)), None)

    def _placed_on(self, db: Reader, peer: str, scope: str, task_id: str) -> Row | None:
        row = rows.find(db, scope, task_id)
        return row if row and row.executor and row.peer_key == self._holders.peer(peer) and not row.hold else None

    def released(self, tx: Tx, row: Row) -> None:
        if not row.executor:
            return
        if not self._holders.is_member(row.peer_key):
            self._lifecycle.apply(tx, row, Event.SKIP, "peer_removed", f"{row.executor} is no longer a member")
            return
        # Filled in place, since a message that is given to a constructor is encoded and decoded again.
        (sent := (envelope := Envelope()).assignment).CopyFrom(row.assignment(tx))
        sent.acting_user, sent.attempt = acting_user(row.scope, self._node), row.task.attempt
        sent.acting_user_id = self._holders.id_of(row.scope)
        if not row.plain and sent.review:
            sent.origin_profile = sent.origin_profile or REVIEW_ONLY
        sent.grant = self._vouching.seals.pass_on(sent.grant, row.scope, row.executor, sent.task_id, sent.attempt)
        self._outbox.put(tx, row.executor, envelope, row.seq)

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if not row.executor or not self._holders.is_member(row.peer_key):
            return
        if row.ended:
            self._end_grant(tx, row)
        if not row.ended and self._outbox.withdraw_assignment(tx, row.peer_key, row.seq):
            self._stopping.end_stopped(tx, row, cause)
        elif not row.ended or row.task.children:
            cancel = CancelRequest(key=self.key(row), attempt=row.task.attempt, cause=cause)
            self._outbox.put(tx, row.executor, Envelope(cancel=cancel), row.seq)

    def recall(self, tx: Tx, row: Row) -> None:
        """For a task that has ended here without its executor's word."""
        if row.executor:
            self._end_grant(tx, row)
        if row.executor and not self._outbox.withdraw_assignment(tx, row.peer_key, row.seq):
            cancel = CancelRequest(key=self.key(row), attempt=row.task.attempt, cause=CancelCause.REMOVED)
            self._outbox.put_about(tx, row, Envelope(cancel=cancel))

    def _update(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        run = envelope.update.task
        row = self.row_of(tx, peer, envelope.update.key)
        awaits_verdict = run.state == State.CHECKING and (run.awaits_verdict or run.verification.node == self._node)
        if (not row and run.attention) or (awaits_verdict and (not row or row.ended)):
            # This node has lost the task or the attempt, so it will never get what it waits for.
            cancel = CancelRequest(key=envelope.update.key, attempt=run.attempt, cause=CancelCause.REMOVED)
            self._outbox.put(tx, peer, Envelope(cancel=cancel))
        # A later attempt is one that this node has forgotten, and was asked for again under the same id.
        if not row or run.attempt < row.task.attempt or run.state not in _STATES:
            self.abandoned.updated(tx, peer, envelope.update.key, run)
            return
        if not row.ended:
            if not row.plain:
                # Vetting and stages rewrite it, and the message may yet be applied again.
                (run := Task()).CopyFrom(envelope.update.task)
            run.updated_at = tx.now
            if awaits_verdict and (assignment := row.assignment(tx)).recheck != envelope.update.recheck:
                assignment.recheck = envelope.update.recheck
                row.store_assignment(tx, assignment)
            for vet in self.vetting.of(row):
                vet(tx, row, run)
            self._stages.follow(tx, row, run)
        elif run.family_revision > row.task.family_revision:
            row.task.family_revision = run.family_revision
            # A grant that has ended is not for its holder to renew.
            row.task.open_descendants &= run.open_descendants
            self._show_attention(tx, row, run.attention)

    def _end_grant(self, tx: Tx, row: Row) -> None:
        task = row.task
        if task.children and self._vouching.versions.knows_no_grants(row.executor):
            # It never says that descendants are open, so its grant would run on for a day.
            task.cancel_requested = True
        elif not task.open_descendants:
            return
        task.open_descendants = False
        self._lifecycle.save(tx, row, moved=True)

    def _show_attention(self, tx: Tx, row: Row, attention: Iterable[Attention]) -> None:
        """Of an ended task, for the descendants that outlive it."""
        row.task.ClearField("attention")
        row.task.attention.extend(attention)
        self._lifecycle.save(tx, row, moved=True)

    def _earlier_attempt(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        if row := self.row_of(tx, peer, envelope.earlier_attempt.key):
            attempts.learn(tx, row, envelope.earlier_attempt.task)

    def _piece(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        piece = envelope.piece
        if row := self.row_of(tx, peer, piece.key):
            # A restored origin may hear of an ending first, and only then of the pieces that it has forgotten.
            is_open = not row.ended and piece.attempt >= row.task.attempt
            reports.store_piece(tx, row, piece.report_of or piece.attempt, piece.offset, piece.text, replace=is_open)
        else:
            self.abandoned.piece(tx, peer, piece)

    def _rejection(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        rejection = envelope.rejection
        if (row := self.row_of(tx, peer, rejection.key)) and rejection.attempt == row.task.attempt:
            if rejection.lost:
                row.task.open_descendants = False
                self._lifecycle.apply(tx, row, Event.INTERRUPT, "lost", f"{peer} has lost the task, and may have acted")
            elif row.task.cancel_cause and not row.ended:
                self._stopping.end_stopped(tx, row, row.task.cancel_cause)
            else:
                refusal = rejection.refusal
                self._lifecycle.apply(tx, row, Event.FAIL, refusal.code, f"{peer} refused it: {refusal.message}")
        else:
            self.abandoned.rejected(tx, peer, rejection.key, rejection.attempt)

    def _delay(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        delay = envelope.delay
        if (row := self.row_of(tx, peer, delay.key)) and (row.task.attempt, row.task.state) == (
            delay.attempt,
            State.QUEUED,
        ):
            row.task.reason_code, row.task.reason = "grant_unconfirmed", delay.reason[:_MAX_REASON_CHARS]
            self._lifecycle.save(tx, row, moved=True)
