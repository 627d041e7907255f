"""Finds the commit at which a turn is working."""

import contextlib

from covey.errors import CoveyError
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.worktrees.touched import Touched


async def head_of(turn: ActiveTurn) -> str:
    """Empty where the workspace is no git checkout."""
    with contextlib.suppress(CoveyError, OSError, TurnFailed):
        if (turn.workspace / ".git").exists():
            return await Touched(turn.workspace, confinement(turn)).head()
    return ""
