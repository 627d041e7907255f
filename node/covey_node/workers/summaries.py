"""What a task's record keeps of a turn's answer."""

from collections.abc import Sequence
from typing import TypeVar

from covey.v1.task_pb2 import Evidence, Task
from covey.words import Outcome
from covey_node.tasks.digest import MAX_ENTRIES, MAX_SUMMARY_CHARS, Digest, clip
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn

T = TypeVar("T")

_AFTER, _BEFORE = "\n\nAfter it was sent back: ", "\n\nBefore it was sent back: "
# What the summary of the work leaves to repairs, however long it is.
_REPAIRS_CHARS = 600


def record_digest(row: Row, turn: ActiveTurn) -> None:
    task, digest = row.task, turn.output.reader.finish()
    if digest.empty:
        silence_is_fine = turn.settings.empty_ok or turn.assignment.spec.message
        task.reported_outcome = (task.reported_outcome or Outcome.COMPLETED) if silence_is_fine else ""
        return
    if turn.number > 1 and (turn.row.task.verification.decision_id or _follows_a_review(turn)):
        digest = _with_the_work(task, digest)
    task.reported_outcome, task.summary = digest.outcome, digest.summary
    if digest.evidence or digest.open_points or turn.number > 1:
        del task.evidence[:], task.open_points[:]
        task.evidence.extend(digest.evidence)
        task.open_points.extend(digest.open_points)
        task.more_evidence, task.more_open_points = digest.more_evidence, digest.more_open_points
    if digest.notice and digest.notice not in task.notices:
        task.notices.append(digest.notice)


def repaired(work: str, repair: str) -> str:
    """The summary of work that was sent back, and completed in another attempt."""
    if repair.startswith(work) or not repair:
        return repair or work
    tail = clip(_AFTER + repair, _REPAIRS_CHARS)
    return clip(work, MAX_SUMMARY_CHARS - len(tail)) + tail


def _follows_a_review(turn: ActiveTurn) -> bool:
    return bool(turn.assignment.review) and not turn.handoffs


def _with_the_work(task: Task, repair: Digest) -> Digest:
    """A worker that was sent back tells only of what it has done since."""
    # What is said again, such as a test that now passes, keeps its place and takes the later result.
    said = {(entry.kind, entry.text): entry.result for entry in (*task.evidence, *repair.evidence)}
    entries = [Evidence(kind=kind, text=text, result=result) for (kind, text), result in said.items()]
    points = list(dict.fromkeys((*task.open_points, *repair.open_points)))
    return repair._replace(
        summary=_summary(task.summary, repair),
        evidence=_first_and_last(entries),
        open_points=_first_and_last(points),
        more_evidence=task.more_evidence + repair.more_evidence + len(entries[MAX_ENTRIES:]),
        more_open_points=task.more_open_points + repair.more_open_points + len(points[MAX_ENTRIES:]),
    )


def _summary(so_far: str, repair: Digest) -> str:
    work, *repairs = so_far.split(_AFTER)
    if repair.summary.startswith(work):
        return repair.summary
    room = max(MAX_SUMMARY_CHARS - len(work), _REPAIRS_CHARS)
    latest = clip(repair.summary, room - len(_BEFORE))
    if repair.outcome != Outcome.COMPLETED:
        # A short handoff has only the start of a summary, and that must say why.
        return clip(latest + _BEFORE + so_far, MAX_SUMMARY_CHARS)
    added = [_AFTER + text for text in (*(text for text in repairs if text != latest), latest)]
    while sum(map(len, added)) > room:
        del added[0]
    tail = "".join(added)
    return clip(work, MAX_SUMMARY_CHARS - len(tail)) + tail


def _first_and_last(entries: Sequence[T]) -> tuple[T, ...]:
    """Where not all fit, those of the work and of the latest repair."""
    half = MAX_ENTRIES // 2
    return (*entries[:half], *entries[half:][-half:])
