"""How orders and runs look on a terminal."""

from collections.abc import Iterable

from covey.v1.order_pb2 import Order, Run, RunStep
from covey_node.cli.text import Cell, Line, Styled, bold, count, dim, duration, fields, moment, table, word
from covey_node.orders.bare_names import with_outputs
from covey_node.orders.document import Document

_BAR_CELLS = 12
_STATUS_LIKE = {"done": "completed", "written": "ok", "stale": "missing", "stopped": "cancelled"}


def status(said: str) -> Styled:
    return word(_STATUS_LIKE.get(said, said), said)


def document_view(document: Document) -> list[Line]:
    """With its commands as they will run."""
    facts: dict[str, Cell | list[Line]] = {
        "runs": f"{count(document.cycles, 'cycle')}, retry {document.retries}",
        "outputs": list(document.outputs),
    }
    for step in document.steps:
        commands = (with_outputs(command, document.outputs) for command in (step.execute, step.check) if command)
        facts[f"step {step.number}"] = [
            [step.name, dim(f"  on failure: {step.on_failure}")],
            *(line for command in commands for line in _command(command)),
        ]
    facts["verification"] = _command(with_outputs(document.verification, document.outputs))
    return [bold(document.title), *fields(facts)]


def _command(command: str) -> list[Line]:
    return [[dim("  " if at else "$ "), line] for at, line in enumerate(command.split("\n"))]


def order_view(order: Order, document: Document) -> list[Line]:
    facts = {
        "worker": f"{order.worker}@{order.node}" + (", commands only" if order.commands_only else ""),
        "file": ", ".join(filter(None, (order.file_name, order.version, order.author, order.date))),
        "added": f"{moment(order.added_at)} by {order.added_by}",
        "materials": count(order.materials, "file") if order.materials else "",
        "running": order.running,
    }
    return [bold(order.id), *fields(facts), "", *document_view(document)]


def order_table(orders: Iterable[Order]) -> list[Line]:
    rows = [
        (
            each.id,
            each.worker,
            status("running") if each.running else "",
            each.file_name,
            Styled(each.title, elastic=True),
        )
        for each in orders
    ]
    return table(rows, ("id", "worker", "now", "file", "title"))


def place(run: Run) -> str:
    if run.phase == "verification":
        return "Final Verification"
    if not run.cycle:
        return "waiting for its worker" if run.status == "running" else ""
    attempt = f", attempt {run.attempt}/{run.attempts}" if run.attempt > 1 else ""
    return f"cycle {run.cycle}/{run.cycles}{attempt}, step {run.step}/{run.steps} {run.step_name}"


def spending(run: Run) -> str:
    usage = run.usage
    if not (usage.model_calls or usage.tool_calls or usage.context_tokens):
        return ""
    context = f"{usage.context_tokens:,}" + (f" of {usage.context_limit:,}" if usage.context_limit else "")
    calls = f"{count(usage.model_calls, 'model call')}, {count(usage.tool_calls, 'tool call')}"
    return f"{count(usage.input_tokens + usage.output_tokens, 'token')}, context {context}, {calls}"


def progress_line(run: Run) -> list[Cell]:
    total = run.cycles * run.steps
    behind = total if run.phase == "verification" else max((run.cycle - 1) * run.steps + run.step - 1, 0)
    filled = _BAR_CELLS * behind // (total + 1)
    bar = [Styled("━" * filled, "cyan"), dim("─" * (_BAR_CELLS - filled))]
    doing = "" if run.phase == "verification" else run.phase
    return [*bar, "  ", Styled("  ".join(filter(None, (place(run), doing, spending(run)))), elastic=True)]


def step_row(step: RunStep) -> tuple[Cell, ...]:
    where = f"cycle {step.cycle}, attempt {step.attempt}, step {step.step}" if step.step else ""
    took = duration(step.ended_at - step.started_at) if step.ended_at else ""
    return str(step.number), status(step.status), dim(where), step.name, dim(took), step.reason


def run_view(run: Run) -> list[Line]:
    failures = f"{count(run.failed_steps, 'step')}, {count(run.failed_cycles, 'cycle')}" if run.failed_steps else ""
    facts: dict[str, Cell | list[Line]] = {
        "reason": run.reason,
        "order": f"{run.order_id} on {run.worker}" + (", commands only" if run.commands_only else ""),
        "started": f"{moment(run.started_at)} by {run.started_by}",
        "stopped by": run.stopped_by,
        "at": place(run),
        "failed": failures,
        "duration": duration(run.duration_s),
        "spent": spending(run),
        "task": run.task_id,
        "outputs": table((each.path, status(each.state)) for each in run.outputs),
        "steps": table(map(step_row, run.history)),
    }
    return [[bold(run.id), "  ", status(run.status), "  ", run.name], *fields(facts)]


def run_table(runs: Iterable[Run]) -> list[Line]:
    rows = [
        (
            run.id,
            status(run.status),
            run.worker,
            run.started_by,
            moment(run.started_at),
            duration(run.duration_s),
            Styled(run.name, elastic=True),
        )
        for run in runs
    ]
    return table(rows, ("id", "status", "worker", "started by", "started", "took", "name"))
