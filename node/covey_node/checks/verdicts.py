"""Stores decisions with their task's label, and says what follows for the task from those that were opened together."""

from collections.abc import Sequence
from typing import NamedTuple

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey_node.checks import decisions, labels
from covey_node.checks.decisions import OLD_TESTS_FAILED, TEST_CHANGE_DENIED, Finding, Status
from covey_node.checks.declared import FILE
from covey_node.checks.labels import Label
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result, SendBack

_TO_WORKER = " If those tests are wrong, say why and report again with your change to them: the user is then asked."
_TO_USER = ". If those tests were wrong, `covey task recheck` lets you approve the change"


class Judged(NamedTuple):
    decision: Decision
    finding: Finding
    # How many rejections its profile allows.
    attempts: int


def record(decision: Decision, tx: Tx, row: Row) -> None:
    decisions.save(tx, row, decision)
    is_current = (decision.attempt, decision.turn) == (row.task.attempt, row.task.turns)
    if is_current and not is_executors_objection(tx, row, row.task.verification):
        latest = decisions.latest(tx, row, decision.attempt)
        row.task.verification.CopyFrom(labels.verification_of(latest, row.task.worktree.commit))
        decisions.pass_on_notices(decision, row.task)


def is_executors_objection(db: Reader, row: Row, found: Verification) -> bool:
    """Beside a repository's checks, a profile of the executor's has its say. It is believed only against the work."""
    if found.node != row.executor or found.label not in (Label.FAILED, Label.BLOCKED):
        return False
    return row.assignment(db).origin_profile == FILE and not decisions.by_id(db, row.scope, found.decision_id)


def close(decision: Decision, finding: Finding, tx: Tx, row: Row) -> None:
    decisions.close(tx, decision, finding)
    record(decision, tx, row)


def answered(tx: Tx, row: Row, approved: bool) -> None:
    """The user has said whether the work may cost the old tests what its decisions ask."""
    for decision in decisions.latest(tx, row, row.task.attempt):
        if decision.question and not decision.approved_by:
            if approved:
                approve(decision, row.task.user)
            else:
                why = f"its user did not allow this: {decision.question}"
                decisions.conclude(decision, Finding(Status.REJECTED, TEST_CHANGE_DENIED, why), tx.now)
            record(decision, tx, row)


def approve(decision: Decision, user: str) -> None:
    decision.approved_by = user
    decision.notices.append(f"{user} approved a change to old tests: {decision.question}")


def decide(judged: Sequence[Judged], tx: Tx, row: Row) -> Result:
    for each in judged:
        close(each.decision, each.finding, tx, row)
    for decision, finding, _ in judged:
        if finding.status == Status.INTERRUPTED:
            return Interrupted(decision.reason_code, decision.reason)
    for decision, finding, _ in judged:
        if finding.status not in (Status.ACCEPTED, Status.REJECTED):
            return Fail(decision.reason_code, decision.reason, blocked=True)
    notes = []
    for decision, finding, attempts in judged:
        if finding.status == Status.REJECTED:
            if decision.recheck or (left := attempts - decisions.rejections(tx, row, decision)) <= 0:
                which = f" {decision.profile}" * (len(judged) > 1)
                remedy = _TO_USER * (decision.reason_code == OLD_TESTS_FAILED)
                return Fail(decision.reason_code, f"the check{which} rejected it: {decision.reason}{remedy}")
            notes.append(_note(decision, finding.excerpt, left))
    return SendBack("\n".join(notes)) if notes else Pass()


def _note(decision: Decision, excerpt: str, left: int) -> str:
    quoted = "".join(f"\n> {line}" for line in excerpt.splitlines())
    is_remembered = not decision.checks or decisions.has_finished(decision)
    remembered = " Only changed files get a new check." * is_remembered
    remembered += _TO_WORKER * (decision.reason_code == OLD_TESTS_FAILED)
    return (
        f"The acceptance check {decision.profile} rejected your work ({decision.reason_code}): {decision.reason}\n"
        f"Mend the cause and report again.{remembered} Checks left: {left}."
        + (quoted and f"\nThe end of its output:{quoted}")
    )
