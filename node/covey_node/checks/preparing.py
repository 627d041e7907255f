"""Prepares a worker for its repository's checks: sets its checkout up as they would, and tells it of them."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import replace
from string import Template

from covey_node.checks import declared, excuses
from covey_node.checks.declared import FILE, Declared
from covey_node.checks.settings import REPORT_VARIABLE
from covey_node.tasks.briefing import OBSERVED
from covey_node.tasks.kinds import Kind
from covey_node.trees.reaching import provide
from covey_node.workers.reruns import Reruns
from covey_node.workers.surroundings import environment
from covey_node.workers.turn import ActiveTurn, Runner
from covey_node.workspaces.toolchains import overlay
from covey_node.worktrees import setting_up

_MAX_SHOWN_CHARS = 600


def around(turn: ActiveTurn, run: Runner) -> Awaitable[None]:
    if turn.number == 1 and (checks := _checks_of(turn)):
        _tell(turn, "\n".join(_described(checks)))
    return run(turn)


async def set_up(turn: ActiveTurn, reruns: Reruns) -> None:
    """A failure ends nothing, since to mend it may be the task. Nothing of this checkout ever reaches a check."""
    checks = [check for check in _checks_of(turn) if check.setup]
    if not checks or excuses.of_checkout(turn.host.catalog, turn.row.scope, turn.settings):
        return
    done, faults = [(turn.settings.setup, dict[str, str]())], []
    for check in checks:
        if (check.setup, check.env) not in done:
            done.append((check.setup, check.env))
            faults.append(await _fault_of(turn, check, reruns))
    for fault in filter(None, faults):
        _tell(turn, fault)


def _checks_of(turn: ActiveTurn) -> Sequence[Declared]:
    """None for a review: its checkout holds the candidate, whose install could change what the reviewer sees."""
    base = turn.assignment.base
    return declared.parse(base.checks) if base.checks and turn.row.task.kind != Kind.REVIEW else ()


async def _fault_of(turn: ActiveTurn, check: Declared, reruns: Reruns) -> str:
    what = f"In your checkout, the setup of the check {check.name}"
    try:
        with turn.clock_stopped():
            async with asyncio.timeout(check.timeout_secs):
                status, words = await setting_up.run(turn, check.setup, _environment(turn, check), reruns)
    except TimeoutError:
        return f"{what} did not end within {check.timeout_secs:,} s."
    lines = [f"{what} exited with status {status}.", *(f"> {line}" for line in words.splitlines())]
    return "\n".join(lines) if status else ""


def _environment(turn: ActiveTurn, check: Declared) -> dict[str, str]:
    """The worker's, since it is to use what is installed, but an install has no call to act for the user."""
    usual = environment(turn) | {"CI": "true", "NO_COLOR": "1"}
    del usual["COVEY_CREDENTIAL"]
    own = {"COVEY_CHECK_DIR": str(turn.workspace), "COVEY_CHECK_CACHE": str(provide(turn.session_dir / "check-cache"))}
    given = {name: Template(value).safe_substitute(usual | own) for name, value in check.env.items()}
    return overlay(usual, given, own)


def _described(checks: Sequence[Declared]) -> Iterator[str]:
    yield (
        f"When you have finished, the checks in {FILE} judge your work, each at the top of a fresh copy that has only "
        f"what git does not ignore. Work that changes {FILE} or a protected path is rejected."
    )
    for check in checks:
        facts = {
            "after the setup": check.setup,
            "with": " ".join(f"{name}={value}" for name, value in check.env.items()),
            "runs": " && ".join(check.commands.values()),
            "protected": ", ".join(check.protected),
            "put back as they were before it runs, so add tests and weaken none": ", ".join(check.base_tests),
        }
        yield f"The check {check.name}"
        yield from (f"  {name}: {_shown(fact)}" for name, fact in facts.items() if fact)
    if any(REPORT_VARIABLE in command for check in checks for command in check.commands.values()):
        yield f"To run a command yourself, first set {REPORT_VARIABLE} to a file outside your checkout."


def _shown(fact: str) -> str:
    cut = f" … (see {FILE})" * (len(fact) > _MAX_SHOWN_CHARS)
    return "\n    ".join(fact[:_MAX_SHOWN_CHARS].strip().splitlines()) + cut


def _tell(turn: ActiveTurn, note: str) -> None:
    turn.briefing = replace(turn.briefing, text=f"{turn.briefing.text or OBSERVED}\n\n{note}")
