"""Finds the commit at which a turn is working."""

from covey.errors import CoveyError
from covey.shortage import unless_shortage
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.worktrees.touched import Touched


async def head_of(turn: ActiveTurn) -> str:
    """Empty where the workspace is no git checkout."""
    with unless_shortage(CoveyError, OSError, TurnFailed):
        if (turn.workspace / ".git").exists():
            return await Touched(turn.workspace, confinement(turn)).head()
    return ""
