"""How an ending is named, counted and explained: one definition for every command, page and tool."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from covey.v1.plan_pb2 import Plan, PlanRow
from covey.v1.task_pb2 import Task, Usage
from covey.words import ENDINGS, ME, REVIEW, CandidateVerdict, LandingState, Outcome, ReviewStatus, State

UNCHECKED = "unchecked"
# A notice that starts so names what was left out on purpose, and stops no check.
NOT_ON_THE_BRANCH = "not on the branch: "
_LEFT_OUT_CHARS = 200


class _Placed(Protocol):
    worker: str
    node: str


def word_of(task: Task) -> str:
    """What a task counts as. The state `completed` only says that its worker answered, so there the outcome counts."""
    return task.outcome if task.state == State.COMPLETED or task.outcome == Outcome.BLOCKED else task.state


def place_of(task: _Placed) -> str:
    """`WORKER@NODE`, or what it asks for while it has no place."""
    return f"{task.worker}@{task.node}" if task.node else task.worker or "any worker"


def succeeded(task: Task) -> bool:
    """Whatever waits for tasks exits with 0 only if this holds for all."""
    return task.outcome == Outcome.COMPLETED


def label_of(task: Task) -> str:
    return task.verification.label or UNCHECKED


def left_code(task: Task) -> bool:
    """Whether it is a coding task that has run and ended, whose ending is never shown without its verification."""
    is_coding = task.worktree.branch or task.verification.reason or label_of(task) != UNCHECKED
    return bool(is_coding and task.started_at and task.state in ENDINGS and task.kind != REVIEW)


def is_unproven(task: Task) -> bool:
    """Whether only its worker says that the code is good."""
    return succeeded(task) and left_code(task) and label_of(task) != "verified"


def why_unchecked(task: Task) -> str:
    if not left_code(task) or label_of(task) != UNCHECKED:
        return ""
    # A task that was cut off, or that an older node ran, has no reason of its own.
    unsaid = "no profile covered it" if task.state == State.COMPLETED else "it ended before any check"
    if task.candidates and not winner_of(task):
        unsaid = "it has chosen no candidate"
    return task.verification.reason or unsaid


def left_out(task: Task) -> str:
    """The start of all that is not on its branch, for where its notices are not shown."""
    noted = (notice.removeprefix(NOT_ON_THE_BRANCH) for notice in task.notices if notice.startswith(NOT_ON_THE_BRANCH))
    whole = "; ".join(filter(None, [task.worktree.omitted, *noted]))
    return whole[:_LEFT_OUT_CHARS] + "…" * (len(whole) > _LEFT_OUT_CHARS)


def winner_of(task: Task) -> str:
    """The id of its chosen candidate, if it has one."""
    return next((each.task_id for each in task.candidates if each.verdict == CandidateVerdict.CHOSEN), "")


def review_of(task: Task) -> str:
    """How it stands with its reviewer, if it has one."""
    review = task.review
    reviewer = "the user" if review.reviewer == ME else review.reviewer
    if not review.status:
        return reviewer and f"not reviewed{' yet' * (task.state not in ENDINGS)} by {reviewer}"
    said = {
        ReviewStatus.PENDING: "waiting for",
        ReviewStatus.APPROVED: "approved by",
        ReviewStatus.CHANGES: "changes asked for by",
        ReviewStatus.OUT_OF_DATE: "only another commit approved by",
    }.get(review.status, "no verdict from")  # type: ignore[call-overload]
    at, rounds = review.commit and f" at {review.commit[:12]}", f", review {review.rounds}" * (review.rounds > 1)
    return f"{said} {review.by or reviewer}{at}{rounds}"


def code_facts(task: Task) -> list[str]:
    """Its verification, its branch and what that lacks, for wherever there is room for only plain text."""
    if not left_code(task):
        return []
    why, work, lacking = why_unchecked(task), task.worktree, left_out(task)
    return [
        f"{UNCHECKED}: {why}" if why else f"verification: {label_of(task)}",
        *([review_of(task)] if task.review.reviewer else []),
        *([f"branch {work.branch}"] if work.commit else []),
        *([NOT_ON_THE_BRANCH + lacking] if lacking else []),
    ]


def tally(tasks: Sequence[Task]) -> str:
    """Such as `2 of 4 tasks completed (1 verified, 1 unchecked), 1 blocked, 1 running`."""
    good = [task for task in tasks if succeeded(task)]
    labels = _counted(label_of(task) for task in good if left_code(task))
    others = _counted(word_of(task) for task in tasks if not succeeded(task))
    completed = f"{len(good):,} of {len(tasks):,} task{'s' * (len(tasks) != 1)} completed"
    return completed + (labels and f" ({labels})") + (others and f", {others}")


def plan_tally(plan: Plan) -> str:
    """Like `tally`, from a plan's counts."""
    others, total = Counter(dict(sorted(plan.counts.items()))), sum(plan.counts.values())
    completed = f"{others.pop(Outcome.COMPLETED, 0):,} of {total:,} task{'s' * (total != 1)} completed"
    counted = ", ".join([completed, *(f"{number:,} {word}" for word, number in others.most_common())])
    landings = ", ".join(
        f"{plan.landings[state]:,} {state.replace('_', ' ')}" for state in LandingState if state in plan.landings
    )
    return counted + (landings and f"; {landings}")


def word_of_row(row: PlanRow) -> str:
    return row.landing if row.landing and row.state == Outcome.COMPLETED else row.state


def rounds_of(row: PlanRow) -> str:
    attempts = row.attempts if row.attempts > 1 else 0
    counts = {"turn": row.turns, "attempt": attempts, "review": row.reviews, "repair": row.repairs}
    return ", ".join(f"{number:,} {word}{'s' * (number > 1)}" for word, number in counts.items() if number)


def cost_of(usage: Usage) -> str:
    """In the best unit that the runner could tell, if any."""
    if tokens := usage.input_tokens + usage.output_tokens:
        return f"{tokens:,} tokens"
    return f"{usage.duration_s:,.1f}s awake" if usage.duration_s else ""


def _counted(words: Iterable[str]) -> str:
    return ", ".join(f"{number:,} {word}" for word, number in Counter(words).most_common())
