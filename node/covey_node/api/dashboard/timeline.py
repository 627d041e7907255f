"""What happened to a task and its descendants, on whichever node, in order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from covey import endings
from covey.v1.check_pb2 import Decision
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Watcher

MAX_DESCENDANTS = 15


@dataclass(frozen=True, slots=True)
class Moment:
    at: float
    node: str
    what: str
    # The state that it led to.
    state: str
    # Set for a descendant's.
    task_id: str = ""


@dataclass(frozen=True, slots=True)
class Timeline:
    moments: list[Moment]
    left_out: int


def timeline(task: Task, tree: Sequence[Task], decisions: Sequence[Decision], watcher: Watcher | None) -> Timeline:
    children = defaultdict(list)
    for other in tree:
        children[other.parent_id].append(other)
    family = [task]
    for member in family:
        family += children.pop(member.task_id, [])
    moments = [*_of_task(task, "")]
    for descendant in family[1 : MAX_DESCENDANTS + 1]:
        moments += _of_task(descendant, descendant.task_id)
    for decision in decisions:
        moments.append(Moment(decision.opened_at, decision.node, "checks began", "checking"))
        moments.append(Moment(decision.closed_at, decision.node, f"checks ended: {decision.status}", decision.status))
    if watcher:
        moments.append(Moment(watcher.alerted_at, watcher.origin, "watcher alerted the sender", "alerted"))
        moments.append(Moment(watcher.escalated_at, watcher.origin, "watcher notified you", "escalated"))
        moments.append(Moment(watcher.closed_at, watcher.origin, f"watcher closed by {watcher.closed_by}", "closed"))
    happened = sorted((moment for moment in moments if moment.at), key=lambda moment: moment.at)
    return Timeline(happened, max(len(family) - 1 - MAX_DESCENDANTS, 0))


def _of_task(task: Task, named: str) -> Iterator[Moment]:
    yield Moment(task.created_at, task.origin, f"sent to {task.worker}", "queued", named)
    if not named:
        attempt = f"attempt {task.attempt} " if task.attempt > 1 else ""
        yield Moment(task.queued_at, task.node or task.origin, f"{attempt}ready to run", "queued")
    yield Moment(task.started_at, task.node, "started", "running", named)
    ending, node = endings.word_of(task), task.node if task.started_at else task.origin
    if endings.is_unproven(task):
        yield Moment(task.ended_at, node, f"{ending}, {endings.label_of(task)}", "unproven", named)
    else:
        yield Moment(task.ended_at, node, ending, ending, named)
