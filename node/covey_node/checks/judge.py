"""The stage that runs a task's profile on what its worker left. Each run is a stored decision."""

import logging
from functools import partial

from covey.errors import CoveyError
from covey.ids import new_id
from covey.shortage import raise_if_shortage
from covey.v1.check_pb2 import Decision
from covey_node.checks import borrowing, decisions, labels, seals
from covey_node.checks.borrowing import Borrowing
from covey_node.checks.decisions import OPEN, Finding, Status
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.checks.seals import Seal
from covey_node.delegation.verdicts import is_judged_by_origin, is_only_a_message, is_to_be_judged
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result, SendBack
from covey_node.tasks.stages import STOPPED, Finish, Stage, Work
from covey_node.worktrees.stores import NO_CHANGES
from covey_node.worktrees.transfers import Transfers

log = logging.getLogger(__name__)


class Judge(Stage):
    name = "check"
    # A check may be what took the node down.
    repeats = False

    def __init__(
        self, node: str, db: Reader, profiles: Profiles, examiner: Examiner, transfers: Transfers, borrowed: Borrowing
    ) -> None:
        self._node, self._db, self._profiles = node, db, profiles
        self._examiner, self._transfers, self._borrowed = examiner, transfers, borrowed

    def applies(self, db: Reader, row: Row) -> bool:
        return bool(_seal_of(db, row)) and (bool(row.executor) or is_to_be_judged(db, row))

    def opened(self, tx: Tx, row: Row) -> str:
        task, seal, lender = row.task, _seal_of(tx, row), borrowing.lender_of(tx, row)
        assert seal
        decision = Decision(
            id=new_id(),
            task_id=task.task_id,
            attempt=task.attempt,
            turn=task.turns,
            node=lender.sender if lender else self._node,
            profile=seal.profile,
            commit=task.worktree.commit,
            workspace_digest=seal.digest,
            status=Status.WAITING,
            opened_at=tx.now,
            recheck=row.assignment(tx).recheck,
        )
        _record(decision, tx, row)
        tx.after_commit(lambda: log.info("The check of %s is bound to the profile %s", task.task_id, seal.profile))
        return f"being checked by the profile {seal.profile}" + (f" on {lender.sender}" if lender else "")

    async def run(self, work: Work) -> Finish:
        row, seal = work.row, _seal_of(self._db, work.row)
        decision = decisions.latest(self._db, row, row.task.attempt)
        assert seal and decision
        del decision.checks[:]
        if fault := seal.fault or row.task.worktree.omitted:
            finding, attempts = decisions.not_checkable(fault), 0
        elif decision.node != self._node:
            finding, attempts = await self._borrowed.ask(row, decision)
        elif profile := self._profiles.named(decision.profile):
            decision.profile_version, attempts = profile.version, profile.attempts
            case = self._examiner.case(row, decision, profile)
            finding = await self._examiner.examine(case, work.acting(partial(_record, decision)), work.say)
        else:
            finding, attempts = decisions.PROFILE_GONE, 0
        if finding.status == Status.ACCEPTED:
            decision.nothing_changed = await self._changed_nothing(row, seal)
        return partial(_decide, decision, finding, attempts)

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        for decision in decisions.of_task(tx, row):
            if decision.status in OPEN:
                finding = Finding(Status.CANCELLED if why == STOPPED else Status.INTERRUPTED, why.code, why.reason)
                _close(decision, finding, tx, row)

    def forget(self, tx: Tx, row: Row) -> None:
        for decision_id in tx.column("SELECT id FROM decisions WHERE task = ?", row.seq):
            tx.after_commit(partial(self._examiner.trash.put, self._examiner.outputs(decision_id)))

    async def _changed_nothing(self, row: Row, seal: Seal) -> bool:
        work = row.task.worktree
        if not work.commit:
            return seal.digest == seals.start_of(self._db, row)
        try:
            store = await self._transfers.result_of(row, work.commit)
            return await store.diffstat(work.start or work.base, work.commit) == NO_CHANGES
        except CoveyError as error:
            # The commit that it began with is not in its history, so it has rewritten that.
            raise_if_shortage(error)
            return False


def _seal_of(db: Reader, row: Row) -> Seal | None:
    if not row.executor:
        return seals.of_answer(db, row)
    is_due = is_judged_by_origin(db, row) and not is_only_a_message(row.task, row.task.worktree)
    return Seal(row.assignment(db).origin_profile) if is_due else None


def _record(decision: Decision, tx: Tx, row: Row) -> None:
    decisions.save(tx, row, decision)
    if (decision.attempt, decision.turn) == (row.task.attempt, row.task.turns):
        row.task.verification.CopyFrom(labels.verification_of(decision, row.task.worktree.commit))
        decisions.pass_on_notices(decision, row.task)


def _close(decision: Decision, finding: Finding, tx: Tx, row: Row) -> None:
    decisions.close(tx, decision, finding)
    _record(decision, tx, row)


def _decide(decision: Decision, finding: Finding, attempts: int, tx: Tx, row: Row) -> Result:
    _close(decision, finding, tx, row)
    if finding.status == Status.ACCEPTED:
        return Pass()
    if finding.status == Status.INTERRUPTED:
        return Interrupted(decision.reason_code, decision.reason)
    if finding.status != Status.REJECTED:
        return Fail(decision.reason_code, decision.reason, blocked=True)
    if not decision.recheck and (left := attempts - decisions.rejections(tx, row)) > 0:
        return SendBack(_note(decision, finding.excerpt, left))
    return Fail(decision.reason_code, f"the check rejected it: {decision.reason}")


def _note(decision: Decision, excerpt: str, left: int) -> str:
    quoted = "".join(f"\n> {line}" for line in excerpt.splitlines())
    is_remembered = not decision.checks or decisions.has_finished(decision)
    remembered = " Only changed files get a new check." * is_remembered
    return (
        f"The acceptance check {decision.profile} rejected your work ({decision.reason_code}): {decision.reason}\n"
        f"Mend the cause and report again.{remembered} Checks left: {left}."
        + (quoted and f"\nThe end of its output:{quoted}")
    )
