"""The record of a task that asked for the best of several. It has no turn, and takes on the result of the winner."""

from covey.errors import InvalidArgument, WrongState
from covey.words import CandidateVerdict
from covey_node.reviews import candidates, side_tasks
from covey_node.store.transaction import Tx
from covey_node.tasks import reports
from covey_node.tasks.intake import Intake
from covey_node.tasks.kinds import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.tasks.stages import Stages


class Contests:
    def __init__(self, lifecycle: Lifecycle, intake: Intake, stages: Stages) -> None:
        self._lifecycle, self._intake, self._stages = lifecycle, intake, stages

    def accepted(self, tx: Tx, row: Row) -> None:
        if count := row.assignment(tx).spec.best_of:
            if row.sender:
                raise InvalidArgument(f"candidates are their origin's to start, and {row.sender} does not; upgrade it")
            self._intake.require_room(row.scope, count)

    def released(self, tx: Tx, row: Row) -> None:
        if row.assignment(tx).spec.best_of:
            row.task.started_at = tx.now
            self._stages.fan_out(tx, row)

    def reopened(self, tx: Tx, row: Row) -> None:
        """Candidates that have passed are kept only by an attempt that repeats their review."""
        assignment, task = row.assignment(tx), row.task
        if not assignment.spec.best_of:
            return
        if assignment.recheck:
            raise WrongState(f"the files of {task.task_id} were judged as a candidate's", "Recheck that candidate.")
        if all(entry.verdict != CandidateVerdict.PASSED for entry in task.candidates):
            del task.candidates[:]
        task.node, task.worktree.commit, task.worktree.diffstat = task.origin, "", ""
        self._lifecycle.save(tx, row)

    def candidate_ended(self, tx: Tx, side: Row) -> None:
        if side.task.kind != Kind.CANDIDATE or not (row := side_tasks.served_by(tx, side)):
            return
        for entry in row.task.candidates:
            is_settled = row.ended or entry.verdict == CandidateVerdict.CHOSEN
            if entry.task_id == side.task.task_id and (entry.verdict == CandidateVerdict.PENDING or not is_settled):
                entry.CopyFrom(candidates.entry_for(side))
                side_tasks.add_usage(row.task.usage, side.task.usage)
                self._lifecycle.save(tx, row)

    def adopt(self, tx: Tx, row: Row, winner: Row) -> None:
        """With the winner's checkout, so that follow-ups, and whatever builds on the task, find the work there."""
        task, won, assignment = row.task, winner.task, row.assignment(tx)
        candidates.judge(row, won.task_id, CandidateVerdict.CHOSEN)
        self._lifecycle.reassign(tx, row, won.worker)
        task.node, task.session, task.usage.model = won.node, won.session, won.usage.model
        task.summary, task.reported_outcome = won.summary, won.reported_outcome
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
