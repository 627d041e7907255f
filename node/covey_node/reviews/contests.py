"""The record of a task that asked for the best of several. It has no turn, and takes on the result of the winner."""

from covey import endings
from covey.errors import InvalidArgument, WrongState
from covey.words import CancelCause, CandidateVerdict, State
from covey_node.reviews import candidates, side_tasks
from covey_node.reviews.records import Records
from covey_node.reviews.throwaways import Throwaways
from covey_node.store.transaction import Tx
from covey_node.tasks import attempts, reports, rows
from covey_node.tasks.intake import Intake
from covey_node.tasks.kinds import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import SendBack
from covey_node.tasks.stages import Stages
from covey_node.workers import summaries


class Contests:
    def __init__(
        self, lifecycle: Lifecycle, intake: Intake, stages: Stages, kept: Records, throwaways: Throwaways
    ) -> None:
        self._records = kept
        self._lifecycle, self._intake, self._stages, self._throwaways = lifecycle, intake, stages, throwaways

    def accepted(self, tx: Tx, row: Row) -> None:
        if count := row.assignment(tx).spec.best_of:
            if row.sender:
                raise InvalidArgument(f"candidates are their origin's to start, and {row.sender} does not; upgrade it")
            self._intake.require_room(row.scope, count)

    def released(self, tx: Tx, row: Row) -> None:
        if row.assignment(tx).spec.best_of:
            row.task.started_at, row.task.turns = tx.now, 1
            self._stages.fan_out(tx, row)

    def reopened(self, tx: Tx, row: Row) -> None:
        """Candidates are kept only by an attempt that repeats the choice among all of them."""
        assignment, task = row.assignment(tx), row.task
        if task.kind == Kind.CANDIDATE:
            self._candidate_moved(tx, row)
        if not assignment.spec.best_of:
            return
        if assignment.recheck:
            raise WrongState(f"the files of {task.task_id} were judged as a candidate's", "Recheck that candidate.")
        own = (rows.require(tx, row.scope, entry.task_id) for entry in task.candidates)
        was_cut_short = any(side.task.cancel_cause == CancelCause.PARENT_STOPPED for side in own)
        if was_cut_short or not candidates.to_choose_from(task):
            del task.candidates[:]
        task.node, task.worktree.commit, task.worktree.diffstat = task.origin, "", ""
        self._lifecycle.credit(tx, row, assignment.worker)
        self._lifecycle.save(tx, row)

    def placed(self, tx: Tx, row: Row) -> None:
        if row.task.kind == Kind.CANDIDATE:
            self._candidate_moved(tx, row)

    def ended(self, tx: Tx, row: Row) -> None:
        if row.task.kind == Kind.CANDIDATE:
            self._candidate_moved(tx, row)
        elif row.task.candidates and not row.executor:
            for side in side_tasks.of(tx, row):
                self._tidy(tx, row, side)

    def send_back(self, tx: Tx, row: Row, side: Row, note: str) -> SendBack:
        """As another attempt of the candidate, in its session and checkout. The task's next turn chooses anew."""
        own, assignment = row.assignment(tx), side.assignment(tx)
        assignment.notes[:], assignment.recheck = [*own.notes, note], False
        assignment.timeout_s = own.timeout_s or assignment.timeout_s
        side.store_assignment(tx, assignment)
        self._intake.retry(tx, side, side.task.attempt + 1, grant=own.grant)
        row.task.turns += 1
        return SendBack(note)

    def adopt(self, tx: Tx, row: Row, winner: Row) -> None:
        """With the winner's checkout, so that follow-ups, and whatever builds on the task, find the work there."""
        task, won, assignment = row.task, winner.task, row.assignment(tx)
        candidates.judge(row, won.task_id, CandidateVerdict.CHOSEN)
        self._lifecycle.credit(tx, row, won.worker)
        task.node, task.session, task.usage.model = won.node, won.session, won.usage.model
        first = next(iter(attempts.since(tx, winner, 1)), won)
        task.summary, task.reported_outcome = summaries.repaired(first.summary, won.summary), won.reported_outcome
        task.more_evidence, task.more_open_points = won.more_evidence, won.more_open_points
        task.evidence.extend(won.evidence)
        task.open_points.extend(won.open_points)
        task.notices.extend([notice for notice in won.notices if notice not in task.notices])
        task.verification.CopyFrom(won.verification)
        task.worktree.CopyFrom(won.worktree)
        reports.copy(tx, winner, row)
        assignment.base.name = winner.assignment(tx).base.name
        row.store_assignment(tx, assignment)
        tx.run("UPDATE checkout_tasks SET name = ? WHERE task = ?", assignment.base.name, row.seq)

    def _candidate_moved(self, tx: Tx, side: Row) -> None:
        if not (row := side_tasks.served_by(tx, side)):
            return
        for entry in row.task.candidates:
            is_settled = row.ended or entry.verdict == CandidateVerdict.CHOSEN
            if entry.task_id == side.task.task_id and (entry.verdict == CandidateVerdict.PENDING or not is_settled):
                now = candidates.entry_for(side)
                side_tasks.add_usage(now.usage, entry.usage)
                entry.CopyFrom(now)
                side_tasks.add_usage(row.task.usage, side.task.usage)
                self._lifecycle.save(tx, row)
        if row.ended:
            self._tidy(tx, row, side)
        else:
            self._records.show(tx, row)

    def _tidy(self, tx: Tx, row: Row, side: Row) -> None:
        """Until one has won, a checkout stays if a retry may yet choose it, or it has work that is in no commit."""
        task = side.task
        if winner := endings.winner_of(row.task):
            stays = task.task_id == winner
        else:
            may_win = row.task.state == State.INTERRUPTED and candidates.has_passed(side)
            stays = may_win or task.state == State.INTERRUPTED or bool(task.worktree.omitted)
        if task.kind == Kind.CANDIDATE and side.ended and not stays:
            self._throwaways.discard(tx, side)
