"""Holds an agent to the `RESULT:` line that it was asked for. One that just stops has not said that it is done."""

from collections.abc import Awaitable, Callable

from covey_node.workers.turn import ActiveTurn

ASK_FOR_RESULT = (
    "From Covey: your answer has no `RESULT:` line. Nothing that you started goes on after this turn, so first wait "
    "for whatever you still need. Then end with `RESULT:` at the start of a line, and completed, partial, blocked or "
    "failed."
)
_NO_RESULT = "Counted as partial: the agent gave no RESULT: line, though it was asked again."


async def ask_for_result(turn: ActiveTurn, prompt: Callable[[str], Awaitable[None]]) -> None:
    """Call it when the agent has answered. `prompt` sends more text to the same session."""
    so_far = turn.output.reader.end_answer()
    if so_far.stated or (so_far.empty and turn.settings.empty_ok) or _owes_none(turn):
        return
    await prompt(ASK_FOR_RESULT)
    if not _owes_none(turn):
        turn.output.reader.unless_stated = _NO_RESULT


def _owes_none(turn: ActiveTurn) -> bool:
    return turn.assignment.spec.message or turn.host.goes_on(turn.row.seq)
