"""A task's verification: what follows from its decisions, from its worker's word, and from its ending."""

import logging
from collections.abc import Sequence
from enum import StrEnum

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey.words import NEEDS_APPROVAL, Outcome, State
from covey_node.checks.decisions import MAX_REASON_CHARS, Status
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row

log = logging.getLogger(__name__)

ONLY_A_MESSAGE = "it is a message, and changed nothing"
UNFINISHED = "its turn ended without an answer to check"
_NOTHING_CHANGED = "its worker changed no file; the check passes on the files that it began with"


class Label(StrEnum):
    VERIFIED = "verified"
    NOTHING_CHANGED = "nothing_changed"
    NO_NEW_FAILURES = "no_new_failures"
    NEEDS_APPROVAL = NEEDS_APPROVAL
    PENDING = "pending"
    FAILED = "failed"
    BLOCKED = "blocked"
    OUT_OF_DATE = "out_of_date"
    CANCELLED = "cancelled"
    EVIDENCE_UNAVAILABLE = "evidence_unavailable"
    UNCHECKED = "unchecked"


PASSING = frozenset({Label.VERIFIED, Label.NOTHING_CHANGED, Label.NO_NEW_FAILURES})

_WORST_FIRST = (
    Label.PENDING,
    Label.CANCELLED,
    Label.EVIDENCE_UNAVAILABLE,
    Label.BLOCKED,
    Label.OUT_OF_DATE,
    Label.FAILED,
    Label.NEEDS_APPROVAL,
    Label.UNCHECKED,
    Label.NO_NEW_FAILURES,
    Label.NOTHING_CHANGED,
    Label.VERIFIED,
)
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


def verification_of(opened_together: Sequence[Decision], commit: str) -> Verification:
    """The worst of them counts. `commit` is the task's, if it has a worktree."""
    label = min((_label_of(each, commit) for each in opened_together), key=_WORST_FIRST.index)
    telling = [each for each in opened_together if _label_of(each, commit) == label]
    decision, are_several = telling[0], len(opened_together) > 1
    reasons = ["its worker changed no file"] * (label == Label.NO_NEW_FAILURES and decision.nothing_changed)
    reasons += [f"{each.profile}: " * are_several + why for each in telling if (why := _why(each, label))]
    found = Verification(
        label=label,
        decision_id=decision.id,
        node=decision.node,
        profile=", ".join(each.profile + f" (on {each.node})" * (each.node != decision.node) for each in telling),
        revision=decision.commit or decision.digest,
        reason=_NOTHING_CHANGED if label == Label.NOTHING_CHANGED else "; ".join(reasons)[:MAX_REASON_CHARS],
    )
    for each in opened_together:
        for check in each.checks:
            found.checks.append(check)
            if are_several and check.name != each.profile:
                found.checks[-1].name = f"{each.profile}/{check.name}"
    return found


def _label_of(decision: Decision, commit: str) -> Label:
    """A decision on another commit says nothing about this one."""
    label = _LABELS[decision.status]
    if label == Label.VERIFIED and commit != decision.commit:
        return Label.OUT_OF_DATE
    if label != Label.VERIFIED:
        return label
    if decision.question and not decision.approved_by:
        return Label.NEEDS_APPROVAL
    if decision.doubt:
        return Label.UNCHECKED
    if decision.tolerated:
        return Label.NO_NEW_FAILURES
    return Label.NOTHING_CHANGED if decision.nothing_changed else label


def _why(decision: Decision, label: Label) -> str:
    if label == Label.UNCHECKED:
        return decision.doubt
    return decision.question if label == Label.NEEDS_APPROVAL else decision.reason


def is_accepted(found: Verification) -> bool:
    """Also by a decision that can verify nothing."""
    return found.label in PASSING or (found.label == Label.UNCHECKED and bool(found.decision_id))


def skip(tx: Tx, row: Row, excuse: str, profile: str = "") -> None:
    """`profile` is the one that covers the task, if any does."""
    row.task.verification.CopyFrom(Verification(label=Label.UNCHECKED, profile=profile, reason=excuse))
    if profile:
        tx.after_commit(lambda: log.info("The check of %s is skipped: %s", row.task.task_id, excuse))


def unless_claimed(reported_outcome: str, latest: Sequence[Decision]) -> Verification | None:
    """The label of a covered task whose worker does not claim to have completed it."""
    if reported_outcome == Outcome.COMPLETED:
        return None
    if any(decision.status == Status.REJECTED for decision in latest):
        # Giving up must not wipe a rejection from the label.
        return verification_of(latest, latest[0].commit)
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
