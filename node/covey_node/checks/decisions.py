"""The stored decisions: one for each time that a profile was to judge an answer."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from covey.v1.check_pb2 import Decision, Judgement
from covey.v1.task_pb2 import Task
from covey_node.store import aside
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row

log = logging.getLogger(__name__)

MAX_REASON_CHARS = 1800
OLD_TESTS_FAILED, TEST_CHANGE_DENIED = "old_tests_failed", "test_change_denied"
SETUP_FAILED = "setup_failed"
_OF_A_CHECKOUT = "task IN (SELECT task FROM checkout_tasks WHERE name = ?) AND +scope = ?"
_COLUMNS = "id, scope, attempt, turn, record"


class Status(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    BLOCKED = "blocked"
    OUT_OF_DATE = "out_of_date"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Ending(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not_run"


OPEN = (Status.WAITING, Status.RUNNING)

# A run that ended with one of these has come to its end, unless a signal ended it.
_OF_A_FINISHED_RUN = ("", "tests_failed", "no_tests", "too_few_tests", "exit_status")
FIRST_SIGNAL_STATUS = 128


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    code: str = ""
    reason: str = ""
    # The end of the output that explains a rejection.
    excerpt: str = ""


PROFILE_GONE = Finding(Status.BLOCKED, "check_cannot_run", "its profile was removed, or checks were turned off")


def not_checkable(why: object) -> Finding:
    return Finding(Status.BLOCKED, "not_checkable", f"the workspace cannot be copied exactly: {why}")


def cannot_run(why: object) -> Finding:
    return Finding(Status.BLOCKED, "check_cannot_run", f"the check could not run: {why}")


def close(tx: Tx, decision: Decision, finding: Finding) -> None:
    """The caller saves it."""
    conclude(decision, finding, tx.now)
    how = "was judged" if finding.status in (Status.ACCEPTED, Status.REJECTED) else "could not run"
    said = f"{finding.status} {decision.reason!r}" if decision.reason else finding.status
    tx.after_commit(lambda: log.info("The check of %s %s: %s", decision.task_id, how, said))


def conclude(decision: Decision, finding: Finding, now: float) -> None:
    decision.status, decision.reason_code, decision.closed_at = finding.status, finding.code, now
    decision.reason = finding.reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
    for check in decision.checks:
        if check.ending == Ending.RUNNING:
            check.ending = Ending.CANCELLED if finding.status == Status.CANCELLED else Ending.INTERRUPTED


def adopt(decision: Decision, answer: Judgement) -> Finding:
    """Takes over what another node has found."""
    made = answer.decision
    decision.digest, decision.tolerated = made.digest, made.tolerated
    decision.question, decision.test_change = made.question, made.test_change
    decision.doubt = decision.doubt or made.doubt
    for field in ("checks", "notices", "failed_before", "lost"):
        getattr(decision, field).extend(getattr(made, field))
    return Finding(Status(made.status), made.reason_code, made.reason, answer.excerpt)


def save(tx: Tx, row: Row, decision: Decision) -> None:
    tx.run(
        """INSERT INTO decisions VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
           ON CONFLICT (id) DO UPDATE SET status = ?6, digest = ?7, record = ?8""",
        *(decision.id, row.seq, row.scope, decision.attempt, decision.turn),
        *(decision.status, decision.digest, decision.SerializeToString()),
    )


def of_task(db: Reader, row: Row) -> list[Decision]:
    return list(_select(db, "task = ? AND attempt > 0 ORDER BY seq", row.seq))


def latest(db: Reader, row: Row, attempt: int) -> list[Decision]:
    """The last that were opened together. A task goes on from these, so no stand-in will do."""
    sql = """SELECT record FROM decisions WHERE task = ?1 AND attempt = ?2 AND turn = (
                 SELECT turn FROM decisions WHERE task = ?1 AND attempt = ?2 ORDER BY seq DESC LIMIT 1) ORDER BY seq"""
    found = [Decision.FromString(record) for record in db.column(sql, row.seq, attempt)]
    return [each for each in found if each.round == found[-1].round] if found and found[-1].round else found[-1:]


def nodes_profile(db: Reader, row: Row) -> str:
    """The profile of this node's that judged the task last, if any did."""
    return next((each.profile for each in reversed(of_task(db, row)) if not each.declared), "")


def by_id(db: Reader, scope: str, decision_id: str) -> Decision | None:
    return next(_select(db, "id = ? AND scope = ?", decision_id, scope), None)


def is_anothers(db: Reader, row: Row, decision: Decision) -> bool:
    """Whether its id is taken by a decision of another task or attempt."""
    sql = "SELECT 1 FROM decisions WHERE id = ? AND (task, attempt) != (?, ?)"
    return bool(db.one(sql, decision.id, row.seq, decision.attempt))


def rejections(db: Reader, row: Row, like: Decision) -> int:
    """In this attempt, by the same check of the repository's, or by any profile of the node's."""
    rejected = _select(db, "task = ? AND attempt = ? AND status = 'rejected'", row.seq, row.task.attempt)
    rejected = (old for old in rejected if old.reason_code != TEST_CHANGE_DENIED)
    return sum(old.declared == like.declared and (old.profile == like.profile or not old.declared) for old in rejected)


def was_warned(db: Reader, row: Row, checkout: str, like: Decision) -> bool:
    """Whether this check has sent the checkout's work back for changing tests that failed."""
    earlier = _select(db, _OF_A_CHECKOUT, checkout, row.scope)
    return any((old.profile, old.reason_code) == (like.profile, OLD_TESTS_FAILED) for old in earlier)


def approver_of(db: Reader, scope: str, checkout: str, test_change: str) -> str:
    """Who has allowed the very same change to old tests, in any task of the checkout."""
    earlier = _select(db, _OF_A_CHECKOUT, checkout, scope)
    return next((old.approved_by for old in earlier if old.approved_by and old.test_change == test_change), "")


def rejection_of_commit(db: Reader, row: Row, like: Decision) -> Decision | None:
    """As `earlier_rejection`, for a check whose copy another node makes."""
    for old in () if like.recheck else _select(db, "task = ? ORDER BY seq DESC", row.seq):
        if (old.commit, old.profile_version) == (like.commit, like.profile_version) and has_finished(old):
            return old if old.status == Status.REJECTED else None
    return None


def earlier_rejection(db: Reader, scope: str, decision: Decision) -> Decision | None:
    """The last finished run of the same profile on the same files, for any task of the user's, if it rejected them."""
    where = "scope = ? AND digest = ? AND status IN ('accepted', 'rejected') ORDER BY seq DESC"
    for old in () if decision.recheck else _select(db, where, scope, decision.digest):
        if old.profile_version == decision.profile_version and has_finished(old):
            return old if old.status == Status.REJECTED else None
    return None


def has_finished(decision: Decision, found: Finding | None = None) -> bool:
    """`found` is for a decision that is not concluded yet."""
    statuses, code = [check.exit_status for check in decision.checks], found.code if found else decision.reason_code
    return code in _OF_A_FINISHED_RUN and bool(statuses) and max(statuses) < FIRST_SIGNAL_STATUS


def _select(db: Reader, where: str, *values: object) -> Iterator[Decision]:
    """One that cannot be read judges nothing."""
    for decision_id, scope, attempt, turn, record in db.all(f"SELECT {_COLUMNS} FROM decisions WHERE {where}", *values):
        found = aside.parsed(db, Decision, record, f"decision {decision_id}", scope)
        yield found or Decision(
            id=decision_id, attempt=attempt, turn=turn, status=Status.INTERRUPTED, reason=aside.LOST
        )


def pass_on_notices(decision: Decision, task: Task) -> None:
    task.notices.extend([notice for notice in decision.notices if notice not in task.notices])
