"""What a task's record keeps of a turn's answer."""

from covey.words import Outcome
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn


def record_digest(row: Row, turn: ActiveTurn) -> None:
    task, digest = row.task, turn.output.reader.finish()
    if digest.empty:
        silence_is_fine = turn.settings.empty_ok or turn.assignment.spec.message
        task.reported_outcome = (task.reported_outcome or Outcome.COMPLETED) if silence_is_fine else ""
        return
    task.reported_outcome, task.summary = digest.outcome, digest.summary
    if digest.evidence or digest.open_points or task.turns > 1:
        del task.evidence[:], task.open_points[:]
        task.evidence.extend(digest.evidence)
        task.open_points.extend(digest.open_points)
        task.more_evidence, task.more_open_points = digest.more_evidence, digest.more_open_points
    if digest.notice and digest.notice not in task.notices:
        task.notices.append(digest.notice)
