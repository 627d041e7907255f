"""The worker's turn in one step: a turn of its own, inside the one turn of the run's task."""

import asyncio
from dataclasses import replace

from covey.v1.mesh_pb2 import Assignment
from covey.words import CancelCause, Outcome
from covey_node.orders.document import Document, Step
from covey_node.tasks.digest import ReportReader
from covey_node.workers.turn import GO_ON_AFTER_SETBACK, ActiveTurn, Runner

TOOL = "run_step_command"
# In one step. It gets another only after a usage limit or a lost login.
MOST_TURNS = 20


def wording(document: Document, step: Step, command: str, place: str) -> str:
    parts = [
        f"Work order: {document.title} ({place})",
        f"Goal: {document.goal}",
        document.guidance,
        f"Step {step.number}: {step.name}\n{step.prompt}",
        step.note and f"Note: {step.note}",
        document.outputs and f"Files that the order must write: {', '.join(document.outputs)}",
        command
        and f"This step's command:\n{command}\nIt must run exactly once, so never run it in a shell. "
        f"Call the tool {TOOL} to run it now, or leave it, and it is run when you have answered.",
    ]
    return "\n\n".join(part for part in parts if part)


def turn_for(whole: ActiveTurn, text: str, *, first: bool, goes_on: bool = False) -> ActiveTurn:
    """It shares the task's session and report, and has its own prompt, token, budget and time limit."""
    assignment = Assignment()
    assignment.CopyFrom(whole.assignment)
    # What the task was to be told at its start is told once.
    notes = whole.briefing.text if first else ""
    if goes_on:
        notes = GO_ON_AFTER_SETBACK
    # A `command` worker may be a shell. It gets a briefing as comments, so that the step's text stays text.
    if whole.settings.runner == "command":
        assignment.spec.prompt, notes = "", f"{notes}\n\n{text}".lstrip()
    else:
        assignment.spec.prompt = text
    briefing = replace(whole.briefing, text=notes)
    turn = ActiveTurn(whole.host, whole.row, assignment, whole.settings, briefing, whole.output, whole.timeout_s)
    turn.checkout, turn.follows_a_setback = whole.checkout, goes_on
    return turn


async def take(turn: ActiveTurn, runner: Runner) -> str:
    """What went wrong, or nothing. It raises a shortage that kept the worker from starting.

    The worker's own words go only into the task's report.
    """
    turn.output.reader = ReportReader()
    # A task of its own, since a turn's time limit cancels the task that it runs in.
    taking = asyncio.create_task(turn.run(runner))
    try:
        await asyncio.wait([taking])
    finally:
        if not taking.done():
            turn.stop(CancelCause.ASKED)
            await asyncio.wait([taking])
    if turn.stop_cause:
        return f"the worker's turn passed its time limit of {turn.timeout_s:g} s"
    if turn.shortage and not turn.acted:
        raise turn.shortage
    if turn.failure:
        await turn.output.write(f"\n[The turn failed: {turn.failure.reason}]\n")
        return f"the worker's turn failed ({turn.failure.code})"
    outcome = turn.output.reader.finish().outcome
    return f"the worker reported {outcome}" if outcome in (Outcome.FAILED, Outcome.BLOCKED, Outcome.PARTIAL) else ""
