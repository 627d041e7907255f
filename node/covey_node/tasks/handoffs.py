"""Makes the handoffs of ended tasks, and words a list of them within one size budget."""

import re
import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from covey import endings
from covey.v1.task_pb2 import Evidence, Handoff, Task
from covey.words import Outcome, State
from covey_node.tasks.digest import MAX_ENTRIES, MAX_SUMMARY_CHARS, clip

WHY_CHARS = 400
# A summary is not cut below this while evidence and open points can still give way.
SHORT_SUMMARY_CHARS = 120

_UNMET = frozenset({Outcome.PARTIAL, Outcome.BLOCKED, Outcome.FAILED})
_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_HOW_TO_READ = "Read a whole report with: covey task output ID"


def handoff_of(task: Task) -> Handoff:
    """The handoff of a task that has ended."""
    return Handoff(
        task_id=task.task_id,
        worker=task.worker,
        node=task.node,
        attempt=task.attempt,
        state=task.state,
        outcome=task.outcome,
        summary=task.summary,
        reason=task.reason,
        evidence=task.evidence,
        open_points=task.open_points,
        more_evidence=task.more_evidence,
        more_open_points=task.more_open_points,
        checks=_checks_line(task),
        review=endings.review_of(task),
        worktree=task.worktree if task.worktree.commit or task.worktree.omitted else None,
        report_chars=task.report_chars,
        notices=[*task.notices, *task.origin_notices],
    )


def _checks_line(task: Task) -> str:
    found, why = task.verification, endings.why_unchecked(task)
    if not found.decision_id:
        return endings.label_of(task) + (why and f" ({clip(why, WHY_CHARS)})")
    receipts = ", ".join(f"{check.name} {check.ending} {check.receipt[:12]}".strip() for check in found.checks)
    facts = (f"decision {found.decision_id} on {found.node}", f"revision {found.revision[:12] or 'none'}")
    return clip(f"{found.label} ({'; '.join(facts)}; receipts: {receipts or 'none'})", WHY_CHARS)


def missing(task_id: str) -> Handoff:
    """Stands in for a task of which there is no record."""
    return Handoff(task_id=task_id, outcome=Outcome.NO_RESULT, reason="There is no such task.", checks="unchecked")


def render(handoffs: Sequence[Handoff], budget_chars: int) -> str:
    """The fullest text that fits, with every task in the given order.

    It passes the budget only if what may never be dropped does: ids, outcomes, the start of why a task
    failed, notices, the verification and branch of code, and the way to read a report.
    """
    if not handoffs:
        return ""
    entries = [_Entry(handoff) for handoff in handoffs]

    def full(summary_chars: int, shown: int) -> str | None:
        return _join((entry.full(summary_chars, shown) for entry in entries), "\n\n", budget_chars)

    def lines(summary_chars: int) -> Iterator[str]:
        yield from (entry.line(summary_chars) for entry in entries)
        yield _HOW_TO_READ

    if len(shortest := "\n".join(lines(0))) > budget_chars:
        return shortest
    if text := _longest(range(MAX_SUMMARY_CHARS, SHORT_SUMMARY_CHARS - 1, -1), lambda n: full(n, MAX_ENTRIES)):
        return text
    if text := _longest(range(MAX_ENTRIES - 1, -1, -1), lambda n: full(SHORT_SUMMARY_CHARS, n)):
        return text
    text = _longest(range(SHORT_SUMMARY_CHARS, 0, -30), lambda n: _join(lines(n), "\n", budget_chars))
    return text or shortest


def _longest(sizes: range, attempt: Callable[[int], str | None]) -> str | None:
    """The text for the first of the falling sizes at which it fits."""
    if text := attempt(sizes[0]):
        return text
    if not attempt(sizes[-1]):
        return None
    return attempt(sizes[bisect_left(sizes, True, key=lambda size: attempt(size) is not None)])


def _join(parts: Iterable[str], separator: str, budget_chars: int) -> str | None:
    """Gives up as soon as the budget is passed, so a failed try costs no more than the budget."""
    kept = []
    chars = -len(separator)
    for part in parts:
        chars += len(separator) + len(part)
        if chars > budget_chars:
            return None
        kept.append(part)
    return separator.join(kept)


def _flat(text: str) -> str:
    """Text that cannot start a line cannot pose as an entry or a marker."""
    return text if text.isprintable() else _BREAKS.sub(" ", text)


def _evidence_text(evidence: Evidence) -> str:
    result = f" ({evidence.result})" if evidence.result else ""
    return _flat(f"{evidence.kind or 'note'}: {evidence.text}{result}")


def _listing(title: str, items: Sequence[str], more: int, shown: int) -> list[str]:
    kept = items[:shown]
    more += len(items) - len(kept)
    if not kept:
        return [f"{title}: {more} more in the report"] if more else []
    return [f"{title}:", *(f"  - {item}" for item in kept), *([f"  and {more} more"] if more else [])]


class _Entry:
    """One handoff, flattened once and worded at any size."""

    def __init__(self, handoff: Handoff) -> None:
        self._handoff = handoff
        self._id = shlex.quote(_flat(handoff.task_id))
        self._outcome = _flat(handoff.outcome)
        if handoff.state not in ("", State.COMPLETED, handoff.outcome):
            self._outcome += f" ({_flat(handoff.state)})"
        self._reason = _flat(handoff.reason)
        self._summary = _flat(handoff.summary)
        self._summary_says_why = handoff.outcome in _UNMET and (handoff.state == State.COMPLETED or not handoff.reason)
        self._notices = [f"Notice: {_flat(notice)}" for notice in handoff.notices]

    @cached_property
    def _evidence(self) -> list[str]:
        return [_evidence_text(evidence) for evidence in self._handoff.evidence]

    @cached_property
    def _open_points(self) -> list[str]:
        return [_flat(point) for point in self._handoff.open_points]

    def _prose(self, summary_chars: int) -> list[str]:
        why_chars = max(summary_chars, WHY_CHARS + 1)  # One more for the ellipsis.
        if self._summary_says_why:
            summary_chars = why_chars
        parts = [f"Why: {clip(self._reason, why_chars)}"] if self._reason else []
        if self._summary and summary_chars:
            parts.append(f"Summary: {clip(self._summary, summary_chars)}")
        return parts + self._notices

    def line(self, summary_chars: int) -> str:
        handoff = self._handoff
        is_code = handoff.worktree.commit or handoff.checks not in ("", endings.UNCHECKED)
        code = [
            *([_flat(f"Branch: {handoff.worktree.branch}")] if handoff.worktree.commit else []),
            *self._omission(SHORT_SUMMARY_CHARS),
            *([_flat(f"Checks: {handoff.checks.partition(' ')[0]}")] if is_code else []),
            *([_flat(f"Review: {handoff.review}")] if handoff.review else []),
        ]
        return " | ".join([f"Task {self._id}: {self._outcome}", *self._prose(summary_chars), *code])

    def _omission(self, chars: int) -> list[str]:
        omitted = self._handoff.worktree.omitted
        return [f"Not on the branch: {clip(_flat(omitted), chars)}"] if omitted else []

    def full(self, summary_chars: int, shown: int) -> str:
        handoff = self._handoff
        place = _flat("@".join(filter(None, (handoff.worker, handoff.node))))
        attempt = f", attempt {handoff.attempt}" if handoff.attempt > 1 else ""
        work = handoff.worktree
        end_of_options = "-- " if handoff.task_id.startswith("-") else ""
        return "\n  ".join(
            [
                f"Task {self._id}: {self._outcome}",
                *([f"Worker: {place}{attempt}"] if place else []),
                *self._prose(summary_chars),
                *_listing("Evidence", self._evidence, handoff.more_evidence, shown),
                *_listing("Open points", self._open_points, handoff.more_open_points, shown),
                *([_flat(f"Branch: {work.branch} at {work.commit[:12]} ({work.diffstat})")] if work.commit else []),
                *self._omission(WHY_CHARS),
                f"Checks: {_flat(handoff.checks) or 'unchecked'}",
                *([_flat(f"Review: {handoff.review}")] if handoff.review else []),
                f"Whole report: covey task output {end_of_options}{self._id}",
            ]
        )
