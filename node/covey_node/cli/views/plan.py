"""How plans look to people."""

from collections.abc import Sequence

from covey import endings
from covey.v1.plan_pb2 import Plan, PlanRow
from covey_node.cli.text import Cell, Line, Styled, bold, dim, moment, table, with_asides, word


def plan_lines(plan: Plan) -> list[Line]:
    """One row for each task. What needs the user has the next command beside it."""
    lines = table(map(_cells, plan.rows), ("id", "state", "checks", "commit", "rounds", "cost", "note"))
    commands = [[Styled(row.needs.action, "cyan", margin="  ")] if row.needs.action else [] for row in plan.rows]
    cut = [dim(f"The rest is left out: `covey task list --plan {plan.plan_id}` has it.")] * plan.truncated
    return [*with_asides(lines, commands), *cut, plan_headline(plan)]


def plan_headline(plan: Plan) -> list[Cell]:
    cost = endings.cost_of(plan.usage)
    needs = f" · {plan.needs_user:,} need{'s' * (plan.needs_user == 1)} you" if plan.needs_user else ""
    return ["Plan ", bold(plan.plan_id), f": {endings.plan_tally(plan)}", dim(cost and f" · {cost}"), needs]


def plan_table(plans: Sequence[Plan]) -> list[Line]:
    rows = [
        (
            plan.plan_id,
            word("completed" if plan.succeeded else "failed", "ended") if plan.ended else word("running", "open"),
            dim(moment(plan.created_at)),
            endings.cost_of(plan.usage),
            Styled(f"{plan.needs_user:,}" if plan.needs_user else "", "yellow"),
            Styled(endings.plan_tally(plan), elastic=True),
        )
        for plan in plans
    ]
    return table(rows, ("id", "state", "sent", "cost", "needs you", "tasks"))


def _cells(row: PlanRow) -> list[Line]:
    state = endings.word_of_row(row)
    is_unproven = row.state == "completed" and row.label not in ("", "verified")
    is_done = row.state == "completed" and row.landing != "passed"
    note = row.needs.text or (row.title if is_done else row.note) or row.note or row.title
    return [
        row.task_id,
        word(endings.UNCHECKED if is_unproven and not row.landing else state, state),
        word(row.label),
        dim(row.commit[:12]),
        endings.rounds_of(row),
        endings.cost_of(row.usage),
        Styled(note, "yellow" if row.HasField("needs") else "", elastic=True),
    ]
