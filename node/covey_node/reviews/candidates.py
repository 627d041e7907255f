"""The candidates of a task that asked for the best of several: what each is sent, and how it stands in that record."""

from covey import endings
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Candidate, Task, TaskSpec
from covey.words import CandidateVerdict
from covey_node.reviews import side_tasks
from covey_node.tasks.digest import clip
from covey_node.tasks.kinds import Kind
from covey_node.tasks.rows import Row
from covey_node.worktrees.stores import NO_CHANGES, ObjectStore

# The rest of a request, such as what it depends on and who reviews it, concerns the caller's task alone.
_OF_THE_WORK = frozenset(
    [
        "worker",
        "prompt",
        "title",
        "labels",
        "timeout_s",
        "type",
        "model",
        "reasoning_effort",
        "max_tokens",
        "max_calls",
        "channel",
        "worktree",
    ]
)
_REASON_CHARS = 400
_LINES_OF_A_BINARY_FILE = 1000


def assignment_for(row: Row, own: Assignment, number: int) -> Assignment:
    spec = TaskSpec(**{field.name: value for field, value in own.spec.ListFields() if field.name in _OF_THE_WORK})
    task_id = side_tasks.id_for(row, f"candidate-{row.task.attempt}.{number}")
    made = Assignment(task_id=task_id, kind=Kind.CANDIDATE, spec=spec, base=own.base, timeout_s=own.timeout_s)
    made.ancestors.extend(own.ancestors)
    made.handoffs.extend(own.handoffs)
    made.notes.extend(own.notes)
    made.base.name, made.base.deliver, made.base.uncommitted = "", False, False
    del made.base.notices[:]
    return made


def entry_for(row: Row) -> Candidate:
    task, work = row.task, row.task.worktree
    entry = Candidate(task_id=task.task_id, worker=task.worker, node=task.node, commit=work.commit, usage=task.usage)
    entry.diffstat, entry.label = work.diffstat, endings.label_of(task) if row.ended else ""
    if not row.ended:
        entry.verdict = CandidateVerdict.PENDING
    elif not (endings.succeeded(task) and work.commit) or work.omitted:
        why = task.reason or work.omitted or task.summary
        entry.verdict, entry.reason = CandidateVerdict.FAILED, clip(why or endings.word_of(task), _REASON_CHARS)
    else:
        entry.verdict = CandidateVerdict.UNCHANGED if work.diffstat == NO_CHANGES else CandidateVerdict.PASSED
    return entry


def has_passed(row: Row) -> bool:
    return entry_for(row).verdict == CandidateVerdict.PASSED


def to_choose_from(task: Task) -> dict[str, Candidate]:
    """By commit."""
    return {each.commit: each for each in task.candidates if each.verdict == CandidateVerdict.PASSED}


def judge(row: Row, task_id: str, verdict: CandidateVerdict, reason: str = "") -> None:
    for entry in row.task.candidates:
        if entry.task_id == task_id:
            entry.verdict, entry.reason = verdict, clip(" ".join(reason.split()), _REASON_CHARS)


async def rank(store: ObjectStore, task: Task) -> tuple[bool, int]:
    """Lower is better. Where only some nodes check the work, what is verified goes first."""
    counted = await store.run("diff", "--numstat", task.worktree.base, task.worktree.commit)
    counts = (line.split("\t")[:2] for line in counted.split("\n") if line)
    lines = sum(_LINES_OF_A_BINARY_FILE if added == "-" else max(int(added) + int(gone), 1) for added, gone in counts)
    return endings.label_of(task) != "verified", lines


def in_short(task: Task, max_chars: int) -> str:
    """How each has fared."""
    each_chars = max_chars // len(task.candidates)
    return "; ".join(
        clip(f"{number} on {entry.node}: {' '.join((entry.reason or entry.verdict).split())}", each_chars)
        for number, entry in enumerate(task.candidates, 1)
    )
