"""Finds the commit at which a turn is working."""

import asyncio

from covey_node.memory.entries import COMMIT
from covey_node.workers.surroundings import base_environment, confinement
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.processes import process_tree

_PATIENCE_S = 10


async def head_of(turn: ActiveTurn) -> str:
    """Empty where the workspace is no git checkout. The worker can write it, so git runs in the worker's sandbox."""
    try:
        if not (turn.workspace / ".git").exists():
            return ""
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        async with (
            asyncio.timeout(_PATIENCE_S),
            process_tree(command, cwd=turn.workspace, env=base_environment(), confinement=confinement(turn)) as git,
        ):
            head = (await git.stdout.read(100)).decode(errors="replace").strip()
    except (OSError, TurnFailed):
        return ""
    return head if COMMIT.fullmatch(head) else ""
