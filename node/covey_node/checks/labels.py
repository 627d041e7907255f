"""A task's verification: what follows from its decisions, from its worker's word, and from its ending."""

import logging
from enum import StrEnum

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey.words import Outcome, State
from covey_node.checks.decisions import Status
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row

log = logging.getLogger(__name__)

NOBODY = "it acts for nobody"
NO_SANDBOX = "its user may run no commands on this node, which has no sandbox"
ONLY_A_MESSAGE = "it is a message, and changed nothing"
UNFINISHED = "its turn ended without an answer to check"
_NOTHING_CHANGED = "its worker changed no file; the check passes on the files that it began with"


class Label(StrEnum):
    VERIFIED = "verified"
    NOTHING_CHANGED = "nothing_changed"
    PENDING = "pending"
    FAILED = "failed"
    BLOCKED = "blocked"
    OUT_OF_DATE = "out_of_date"
    CANCELLED = "cancelled"
    EVIDENCE_UNAVAILABLE = "evidence_unavailable"
    UNCHECKED = "unchecked"


PASSING = frozenset({Label.VERIFIED, Label.NOTHING_CHANGED})

_LABELS: dict[str, Label] = {
    Status.WAITING: Label.PENDING,
    Status.RUNNING: Label.PENDING,
    Status.ACCEPTED: Label.VERIFIED,
    Status.REJECTED: Label.FAILED,
    Status.BLOCKED: Label.BLOCKED,
    Status.OUT_OF_DATE: Label.OUT_OF_DATE,
    Status.CANCELLED: Label.CANCELLED,
    Status.INTERRUPTED: Label.EVIDENCE_UNAVAILABLE,
}


def verification_of(decision: Decision, commit: str) -> Verification:
    """`commit` is the task's, if it has a worktree. A decision on another one says nothing about it."""
    label, reason = _LABELS[decision.status], decision.reason
    if label == Label.VERIFIED and commit != decision.commit:
        label = Label.OUT_OF_DATE
    elif label == Label.VERIFIED and decision.nothing_changed:
        label, reason = Label.NOTHING_CHANGED, _NOTHING_CHANGED
    return Verification(
        label=label,
        decision_id=decision.id,
        node=decision.node,
        profile=decision.profile,
        revision=decision.commit or decision.digest,
        checks=decision.checks,
        reason=reason,
    )


def skip(tx: Tx, row: Row, excuse: str, profile: str = "") -> None:
    """`profile` is the one that covers the task, if any does."""
    row.task.verification.CopyFrom(Verification(label=Label.UNCHECKED, profile=profile, reason=excuse))
    if profile:
        tx.after_commit(lambda: log.info("The check of %s is skipped: %s", row.task.task_id, excuse))


def unless_claimed(reported_outcome: str, latest: Decision | None) -> Verification | None:
    """The label of a covered task whose worker does not claim to have completed it."""
    if reported_outcome == Outcome.COMPLETED:
        return None
    if latest and latest.status == Status.REJECTED:
        # Giving up must not wipe a rejection from the label.
        return verification_of(latest, latest.commit)
    label = Label.FAILED if reported_outcome == Outcome.FAILED else Label.UNCHECKED
    return Verification(label=label, reason=f"its own report says {reported_outcome or 'nothing'}")


def ending(tx: Tx, row: Row) -> None:
    """No ending is labelled `pending`, and only a completion says that its check passed."""
    if row.plain and not row.executor:
        return
    task = row.task
    label = task.verification.label
    if label == Label.PENDING or (label in PASSING and task.state != State.COMPLETED):
        stopped = task.state in (State.CANCELLED, State.DROPPED)
        task.verification.label = Label.CANCELLED if stopped else Label.EVIDENCE_UNAVAILABLE
        task.verification.reason = "" if label == Label.PENDING else f"its check passed, but it ended {task.state}"
