"""Requests for the `script` worker."""

import textwrap

OK = "return 'fine'"
FAIL = "raise ValueError('it broke')"
HANG = "await asyncio.Event().wait()"
FAIL_ONCE = "assert turn.attempt > 1, 'it broke'\nreturn 'mended'"


def planner(first_turn):
    """Does this on its first turn, and repeats what it is told on later ones."""
    body = textwrap.indent(textwrap.dedent(first_turn), "    ")
    return f"if turn.number == 1:\n{body}\n    return 'planned'\nreturn turn.prompt"
