"""How tasks look to people. Finished, reported and verified are three facts, and are shown apart."""

from collections.abc import Iterable, Sequence

from covey import endings
from covey.limits import PAGE_CHARS
from covey.v1.task_pb2 import Attention, InboxEntry, Task
from covey.words import ENDINGS, CancelCause
from covey_node.cli.text import (
    Cell,
    Line,
    Styled,
    bold,
    count,
    dim,
    duration,
    fields,
    moment,
    notice_lines,
    paragraph,
    some,
    table,
    with_asides,
    word,
)
from covey_node.cli.views.attempts import earlier_lines, late_lines, total_usage_lines, usage_lines
from covey_node.cli.views.coding import candidate_lines, code_aside, result_lines, review_lines, verification_lines
from covey_node.cli.views.watcher import decision_text, waiting_text


def place(task: Task) -> str:
    return endings.place_of(task)


def standing(task: Task) -> list[Cell]:
    """The state, and whatever qualifies it."""
    counted = endings.word_of(task)
    cells: list[Cell] = [_toned(task, task.state if counted in ("", task.state) else f"{task.state}: {counted}")]
    if task.cancel_requested and task.state not in ENDINGS:
        cells.append(dim(", stopping"))
    return cells


def _toned(task: Task, text: str) -> Styled:
    """Green only for what counts as completed, and for code only once it is verified."""
    return word(endings.UNCHECKED if endings.is_unproven(task) else endings.word_of(task), text)


def took(task: Task) -> str:
    return duration(task.ended_at - task.started_at) if task.started_at and task.ended_at else ""


def headline(task: Task) -> list[Cell]:
    """One line on how a task stands, and why."""
    timing = f" in {took(task)}" if took(task) else ""
    reason = f" · {task.reason}" if task.reason else ""
    return [*standing(task), "  ", task.task_id, dim(f" {'on' if task.node else 'for'} {place(task)}{timing}"), reason]


def ending_lines(task: Task) -> list[Line]:
    """The headline and, once it has ended, what came of coding work."""
    return [headline(task), *(result_lines(task) if task.state in ENDINGS else [])]


def remarks(task: Task) -> list[Line]:
    """What its sender must not miss."""
    return notice_lines([*task.notices, *task.origin_notices]) + attention_lines(task.attention)


def attention_lines(entries: Iterable[Attention]) -> list[Line]:
    lines: list[Line] = []
    for entry in entries:
        # An agent wrote the further lines, such as a diff, so none of them may look like Covey's own.
        first, _, further = entry.text.partition("\n")
        lines += [[Styled("! ", "yellow"), first], *paragraph(further, "  | ")]
        lines += paragraph(Styled(entry.action, "cyan"), "  ")
    return lines


def task_table(tasks: Sequence[Task], *, indent: str = "", reasons: bool = False) -> list[Line]:
    rows = [
        (
            task.task_id,
            standing(task),
            place(task),
            dim(moment(task.created_at)),
            dim(took(task)),
            Styled((reasons and (task.reason or task.summary)) or task.title, elastic=True),
        )
        for task in tasks
    ]
    lines = table(rows, ("id", "state", "worker", "sent", "took", "note" if reasons else "title"), indent=indent)
    return with_asides(lines, [code_aside(task, f"{indent}  ") for task in tasks])


def task_details(task: Task, *, by_attempt: bool = False) -> list[Line]:
    """`by_attempt` says that the attempt was asked for by its number, and may not be the current one."""
    state: list[Cell] = [_toned(task, task.state)]
    if task.cancel_requested and task.state not in ENDINGS and task.cancel_cause in ("", CancelCause.ASKED):
        state.append(dim(" (a stop was asked for)"))
    elif task.cancel_cause:
        state.append(dim(f" ({task.cancel_cause})"))
    requirement: list[Cell] = [word(task.requirement.state)]
    if task.requirement.waived_by:
        requirement.append(f", waived by {task.requirement.waived_by}")
    evidence: list[Line] = [[dim(f"{entry.kind}  "), entry.text, "  ", word(entry.result)] for entry in task.evidence]
    queue = f"number {task.queue_position}, waiting for {place(task)}" if task.queue_position else ""
    whole = f"`covey task output {task.task_id}{f' --attempt {task.attempt}' * by_attempt}`"
    details: dict[str, Cell | Sequence[Line]] = {
        "state": [state],
        "outcome": task.outcome and _toned(task, task.outcome),
        "verification": verification_lines(task),
        "review": review_lines(task),
        "candidates": candidate_lines(task),
        "reason": task.reason,
        "queue": task.node and queue,
        "late result": late_lines(task),
        "caused by": task.caused_by,
        "summary": task.summary,
        "evidence": evidence + _more(task.more_evidence),
        "open points": [*task.open_points, *_more(task.more_open_points)],
        "requirement": [requirement] if task.requirement.state else "",
        "notices": [Styled(notice, "yellow") for notice in (*task.notices, *task.origin_notices)],
        "needs you": attention_lines(task.attention),
        "worker": place(task),
        "user": f"{task.user or 'nobody'}, from node {task.origin}",
        "priority": str(task.priority or ""),
        "type": task.type,
        "attempt": str(task.attempt) if task.attempt > 1 or by_attempt else "",
        "turns": str(task.turns) if task.turns > 1 else "",
        "usage": usage_lines(task.usage),
        "usage of reviews": usage_lines(task.review.usage),
        "earlier attempts": earlier_lines(task),
        "usage in all": total_usage_lines(task),
        "plan": task.plan_id,
        "parent": task.parent_id,
        "children": _children(task),
        "follows": task.follows,
        "after": some(task.after),
        "after any": some(task.after_any),
        "branch": task.worktree.branch,
        "base": task.worktree.base,
        "commit": task.worktree.commit,
        "diffstat": task.worktree.diffstat,
        "not on branch": Styled(task.worktree.omitted, "yellow"),
        "sent": moment(task.created_at),
        "due": moment(task.due_at),
        "waits for": waiting_text(task.waiting),
        "watch decision": decision_text(task.watch_decision),
        "started": moment(task.started_at),
        "ended": moment(task.ended_at) + (f", after {took(task)}" if took(task) else ""),
        "report": f"{_size(task.report_chars)}; read it with {whole}" if task.report_chars else "",
        "prompt": task.prompt,
    }
    return [[bold(task.task_id), "  ", Styled(task.title, elastic=True)], *fields(details)]


def _children(task: Task) -> str:
    outlived = ", and not all that they began has ended" if task.ended_at and task.open_descendants else ""
    return f"{task.children:,}{outlived}" if task.children else ""


def _more(number: int) -> list[Line]:
    return [dim(f"and {number:,} more")] if number else []


def _size(chars: int) -> str:
    pages = -(-chars // PAGE_CHARS)
    return count(chars, "character") + (f" in {pages:,} pages" if pages > 1 else "")


def inbox_table(entries: Sequence[InboxEntry]) -> list[Line]:
    rows = [
        (
            dim(moment(entry.created_at)),
            entry.kind,
            word(entry.state),
            entry.task_id,
            word(entry.handoff.outcome),
            word(entry.handoff.checks.partition(" ")[0]) if entry.handoff.worktree.commit else "",
            Styled(entry.text or entry.handoff.reason or entry.handoff.summary, elastic=True),
        )
        for entry in entries
    ]
    return table(rows, ("at", "kind", "state", "task", "outcome", "checks", "text"))
