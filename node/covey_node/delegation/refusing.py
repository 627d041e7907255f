"""What becomes of a message that can never be applied, or never be sent.

It is kept aside, its sender is told, and the task that it was about ends on both nodes, since neither could otherwise
know how it stands. A released peer knows no Bounce, but it is also sent the cancel, the update or the rejection.
"""

from collections.abc import Callable
from typing import Any

from covey.errors import CoveyError, NotFound
from covey.v1.mesh_pb2 import Bounce, Envelope, Rejection, TaskKey, TaskUpdate
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.receiving import Receiver
from covey_node.delegation.vouching import Vouching
from covey_node.store import aside, culprits
from covey_node.store.faults import described
from covey_node.store.transaction import Tx
from covey_node.tasks import rows

_FOR_THE_ORIGIN = ("update", "earlier_attempt", "piece", "rejection", "delay", "hand_back")
_REMEDY = f"Give both nodes the same version of Covey, or report it with their logs. Then run {aside.DISMISS}."


class Refusing:
    def __init__(
        self, origin: Origin, executor: Executor, outbox: Outbox, receiver: Receiver, vouching: Vouching
    ) -> None:
        self._origin, self._executor, self._outbox, self._vouching = origin, executor, outbox, vouching
        receiver.failed, outbox.unsendable = self._failed, self._unsendable
        receiver.handlers.update(bounce=self._bounced)

    def _failed(self, peer: str, envelope: Envelope, apply: Callable[[Tx], object], error: Exception, tx: Tx) -> None:
        body, (key, attempt) = envelope.WhichOneof("body") or "", _subject(envelope)
        task = self._task_of(tx, peer, body, key, attempt)
        if not isinstance(error, CoveyError):
            try:
                # The fault may be another task's, such as that of a dependent.
                culprits.insist(tx, apply, spare=task)
                return
            except Exception as again:
                if culprits.must_pass(tx, again):
                    raise
                error = again
        if body in ("cancel", "inquiry") and isinstance(error, NotFound):
            self._outbox.put(tx, peer, Envelope(rejection=Rejection(key=key, attempt=attempt, lost=True)))
            return
        if body == "assignment":
            refusal = error if isinstance(error, CoveyError) else CoveyError("the executor could not apply it")
            rejection = Rejection(key=key, attempt=attempt or 1, refusal=refusal.to_refusal())
            self._outbox.put(tx, peer, Envelope(rejection=rejection))
            if refusal is error:
                return
        elif body != "bounce":
            bounce = Bounce(seq=envelope.seq, body=body, task_id=key.task_id[:200], reason=described(error))
            self._outbox.put(tx, peer, Envelope(bounce=bounce))
        name = f"{envelope.seq} from {peer}"
        aside.log_fault(f"The message {name} cannot be applied", error)
        _keep(
            tx, name, f"{_named(body, key.task_id)} cannot be applied: {described(error)}", envelope.SerializeToString()
        )
        if task:
            culprits.set_aside(tx, task, error)

    def _task_of(self, tx: Tx, peer: str, body: str, key: TaskKey, attempt: int) -> int:
        """From the columns, since the record may be what is at fault. 0 if there is none, or it has gone on since."""
        holders, user = self._vouching.holders, (key.acting_user, key.acting_user_id)
        side = "executor = ?4 AND hold = ''" if body in _FOR_THE_ORIGIN else "sender = ?4"
        side += " AND iif(peer_key = '', ?4, peer_key) = ?6"
        sql = f"SELECT seq FROM tasks WHERE scope IN (?1, ?2) AND task_id = ?3 AND {side} AND (attempt <= ?5 OR NOT ?5)"
        scopes = holders.scope_of(*user), holders.nobody_scope(peer, *user)
        found = tx.one(sql, *scopes, key.task_id, peer, attempt, holders.peer(peer))
        return int(found[0]) if found else 0

    def _bounced(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        bounce = envelope.bounce
        _keep(tx, f"{bounce.seq} for {peer}", f"{peer} refused {_named(bounce.body, bounce.task_id)}: {bounce.reason}")

    def _unsendable(self, peer: str, seq: int, body: str, task: int | None, stored: bytes, tx: Tx) -> None:
        """An executor can say it all again. An origin cannot: an assignment may have been sent before."""
        row = rows.get(tx, task) if task and tx.one("SELECT 1 FROM tasks WHERE seq = ?", task) else None
        _keep(tx, f"{seq} for {peer}", f"{_named(body, row.task.task_id if row else '')} cannot be read", stored)
        if row and row.sender:
            # Or the ending would overtake a piece of its report.
            tx.run("DELETE FROM outbox WHERE task = ? AND seq > ? AND kind IN ('piece', 'update')", row.seq, seq)
            self._executor.tell_again(tx, row, row.task.attempt)
        elif row and row.ended:
            self._origin.recall(tx, row)
        elif row:
            culprits.set_aside(tx, row.seq, CoveyError(f"its {body} for {peer} cannot be read"))


def _subject(envelope: Envelope) -> tuple[TaskKey, int]:
    """The task and the attempt that a message names, if any."""
    body: Any = getattr(envelope, envelope.WhichOneof("body") or "seq")
    if envelope.HasField("assignment"):
        key = TaskKey(task_id=body.task_id, acting_user=body.acting_user, acting_user_id=body.acting_user_id)
        return key, body.attempt
    attempt = body.task.attempt if isinstance(body, TaskUpdate) else getattr(body, "attempt", 0)
    return getattr(body, "key", TaskKey()), attempt


def _named(body: str, task_id: str) -> str:
    return (f"the {body}" if body else "a message of an unknown kind") + (task_id and f" of the task {task_id}")


def _keep(tx: Tx, name: str, reason: str, content: bytes = b"") -> None:
    aside.keep(aside.Entry(aside.Kind.MESSAGE, name, reason, _REMEDY, content=content), tx)
