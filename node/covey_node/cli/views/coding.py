"""How worktrees and checks look to people."""

from collections.abc import Iterable, Sequence

from covey import endings
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Check
from covey.v1.task_pb2 import Task
from covey.v1.worktree_pb2 import Checkout
from covey_node.cli.text import Cell, Line, Styled, bold, count, dim, duration, fields, moment, paragraph, table, word

_COMMENT_CHARS = 1000


def verification_lines(task: Task) -> list[Line]:
    found = task.verification
    by = f" by {found.profile} on {found.node}" if found.node else ""
    at = f", at {found.revision[:12]}" if found.revision else ""
    if why := endings.why_unchecked(task):
        return [[word(endings.UNCHECKED), f": {why}"]]
    reason = [found.reason] if found.reason not in task.reason else []
    return [[word(endings.label_of(task)), dim(by + at)], *reason, *check_lines(found.checks)]


def code_aside(task: Task, margin: str) -> list[Cell]:
    """What came of coding work, for its row in a list or a tree."""
    if not endings.left_code(task):
        return []
    work, why = task.worktree, endings.why_unchecked(task)
    branch = Styled(f"{work.branch} · " if work.commit else "", margin=margin)
    cells: list[Cell] = [branch, word(endings.label_of(task)), dim(why and f": {why}")]
    if task.review.reviewer:
        cells += [dim(" · "), word(task.review.status, endings.review_of(task))]
    if lacking := endings.left_out(task):
        cells += [dim(" · "), _omission(lacking)]
    return cells


def _omission(what: str) -> Styled:
    return Styled(endings.NOT_ON_THE_BRANCH + what, "yellow")


def result_lines(task: Task) -> list[Line]:
    """What came of coding work, for the end of a wait."""
    work, lines = task.worktree, list[Line]()
    if work.commit:
        where = "" if work.delivered else f"; get it with `covey task fetch {task.task_id}`"
        lines.append(["branch ", bold(work.branch), dim(f" at {work.commit[:12]}: {work.diffstat}{where}")])
    if work.omitted:
        lines.append(_omission(work.omitted))
    lines += candidate_lines(task)
    return lines + (verification_lines(task) + review_lines(task)[:1] if endings.left_code(task) else [])


def candidate_lines(task: Task) -> list[Line]:
    rows = [
        (
            each.task_id,
            word(each.verdict),
            endings.place_of(each),
            dim(endings.cost_of(each.usage)),
            Styled("; ".join(filter(None, [each.diffstat, each.reason])), elastic=True),
        )
        for each in task.candidates
    ]
    return table(rows, ("candidate", "verdict", "worker", "cost", "change")) if rows else []


def review_lines(task: Task) -> list[Line]:
    review = task.review
    if not review.reviewer:
        return []
    said: Line = [word(review.status, endings.review_of(task)), dim(review.task_id and f"  {review.task_id}")]
    return [said, *paragraph(review.comment[-_COMMENT_CHARS:], "| ")]


def decision_lines(decisions: Sequence[Decision]) -> list[Line]:
    lines: list[Line] = []
    for decision in decisions:
        turn = f"  attempt {decision.attempt}, turn {decision.turn}, on {decision.node}, {moment(decision.opened_at)}"
        approved = decision.approved_by and f"; approved by {decision.approved_by}"
        details: dict[str, Cell | Sequence[Line]] = {
            "reason": ": ".join(filter(None, [decision.reason_code, decision.reason])),
            "profile": f"{decision.profile} {decision.profile_version}",
            "commit": decision.commit,
            "digest": decision.digest,
            "checks": check_lines(decision.checks),
            "failed on the base": list(decision.failed_before),
            "no longer run": list(decision.lost),
            "old tests": decision.question and f"{decision.question}{approved}",
        }
        lines += [[word(decision.status), "  ", decision.id, dim(turn)], *fields(details)]
    return lines


def checkout_table(checkouts: Iterable[Checkout]) -> list[Line]:
    rows = [
        (c.name, word(c.state), f"{c.worker}@{c.node}", dim(c.commit[:12]), Styled(c.base.path, elastic=True))
        for c in checkouts
    ]
    return table(rows, ("name", "state", "worker", "commit", "repository"))


def check_lines(checks: Iterable[Check]) -> list[Line]:
    lines: list[Line] = []
    for check in checks:
        facts = [
            f"{count(check.tests_run, 'test')} run" if check.tests_run else "",
            f"{check.tests_failed:,} failed" if check.tests_failed else "",
            f"{check.tests_skipped:,} skipped" if check.tests_skipped else "",
            "kept from an earlier check" if check.kept else "",
            f"exit {check.exit_status}" if check.exit_status else "",
            f"{duration(check.duration_s)}, receipt {check.receipt[:12]}" if check.receipt else "",
        ]
        lines.append([f"{check.name}  ", word(check.ending), dim(f"  {', '.join(filter(None, facts))}")])
    return lines
