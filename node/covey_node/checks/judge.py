"""The stage that runs a task's profiles on what its worker left. Each run is a stored decision."""

import logging
from collections.abc import Callable
from functools import partial

from covey.errors import CoveyError
from covey.ids import new_id
from covey.shortage import raise_if_shortage
from covey.v1.check_pb2 import Decision
from covey_node.checks import borrowing, decisions, declared, seals, verdicts
from covey_node.checks.borrowing import Borrowing
from covey_node.checks.decisions import OPEN, Finding, Status
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.checks.seals import Seal
from covey_node.checks.settings import is_a_name
from covey_node.checks.trials import side_by_side
from covey_node.checks.venues import Venues
from covey_node.checks.verdicts import Judged
from covey_node.delegation.verdicts import is_judged_by_origin, is_only_a_message, is_to_be_judged
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Interrupted
from covey_node.tasks.stages import STOPPED, Finish, Stage, Work
from covey_node.worktrees.stores import NO_CHANGES
from covey_node.worktrees.transfers import Transfers

log = logging.getLogger(__name__)

_MOST_RUNS_TO_LAND = 5


class Judge(Stage):
    name = "check"
    # A check may be what took the node down.
    repeats = False

    def __init__(
        self,
        node: str,
        db: Reader,
        profiles: Profiles,
        examiner: Examiner,
        venues: Venues,
        transfers: Transfers,
        borrowed: Borrowing,
    ) -> None:
        self._node, self._db, self._profiles, self._venues = node, db, profiles, venues
        self._examiner, self._transfers, self._borrowed = examiner, transfers, borrowed
        self.is_to_land: Callable[[Reader, Row], bool] = lambda db, row: False

    def applies(self, db: Reader, row: Row) -> bool:
        return bool(_profiles_for(db, row)) and (bool(row.executor) or is_to_be_judged(db, row))

    def opened(self, tx: Tx, row: Row) -> str:
        task, seal, lender, together = row.task, _seal_of(tx, row), borrowing.lender_of(tx, row), new_id()
        assert seal
        profiles = _profiles_for(tx, row)
        for name, is_declared in profiles:
            decision = Decision(
                id=new_id(),
                task_id=task.task_id,
                attempt=task.attempt,
                turn=task.turns,
                node=lender.sender if lender else self._node,
                profile=name,
                declared=is_declared,
                round=together,
                commit=task.worktree.commit,
                workspace_digest=seal.digest,
                status=Status.WAITING,
                opened_at=tx.now,
                recheck=row.assignment(tx).recheck,
            )
            verdicts.record(decision, tx, row)
        names = "the profile" + "s" * (len(profiles) > 1) + " " + ", ".join(name for name, _ in profiles)
        tx.after_commit(lambda: log.info("The check of %s is bound to %s", task.task_id, names))
        return f"being checked by {names}" + (f" on {lender.sender}" if lender else "")

    async def run(self, work: Work) -> Finish:
        row, seal = work.row, _seal_of(self._db, work.row)
        assert seal
        opened = decisions.latest(self._db, row, row.task.attempt)
        judged = await side_by_side(self._judge(work, seal, decision) for decision in opened)
        if accepted := [each.decision for each in judged if each.finding.status == Status.ACCEPTED]:
            nothing_changed = await self._changed_nothing(row, seal)
            for decision in accepted:
                decision.nothing_changed = nothing_changed
                if decision.question:
                    checkout = row.assignment(self._db).base.name
                    if user := decisions.approver_of(self._db, row.scope, checkout, decision.test_change):
                        verdicts.approve(decision, user)
        return partial(verdicts.decide, judged)

    async def _judge(self, work: Work, seal: Seal, decision: Decision) -> Judged:
        row = work.row
        del decision.checks[:]
        if fault := seal.fault or row.task.worktree.omitted:
            return Judged(decision, decisions.not_checkable(fault), 0)
        if borrowing.lender_of(self._db, row) if decision.declared else decision.node != self._node:
            return Judged(decision, *await self._borrowed.ask(row, decision))
        if not (profile := self._profiles.of(decision, row.assignment(self._db).base)):
            return Judged(decision, decisions.PROFILE_GONE, 0)
        decision.profile_version = profile.version
        case, record = self._examiner.case(row, decision, profile), work.acting(partial(verdicts.record, decision))
        return Judged(decision, await self._venues.judge(case, record, work.say), profile.attempts)

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        for decision in decisions.of_task(tx, row):
            if decision.status in OPEN:
                finding = Finding(Status.CANCELLED if why == STOPPED else Status.INTERRUPTED, why.code, why.reason)
                verdicts.close(decision, finding, tx, row)

    def begins_again(self, db: Reader, row: Row) -> bool:
        """For an answer that is to land. Nobody is there to retry it, and its queue repeats the same tests."""
        answer = (row.task.attempt, row.task.turns)
        own = (each for each in decisions.of_task(db, row) if (each.attempt, each.turn) == answer)
        cut_off = {each.round for each in own if each.reason_code == "restart"}
        return len(cut_off) + 1 < _MOST_RUNS_TO_LAND and self.is_to_land(db, row)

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


def _profiles_for(db: Reader, row: Row) -> list[tuple[str, bool]]:
    """By name, and whether it is the repository's. Those are for the task's origin to have run."""
    if not (seal := _seal_of(db, row)) or not (is_a_name(seal.profile) or seal.profile == declared.FILE):
        return []
    own = () if row.sender else declared.parse(row.assignment(db).base.checks)
    return [*((check.name, True) for check in own), *[(seal.profile, False)] * is_a_name(seal.profile)]
